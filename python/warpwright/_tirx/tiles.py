"""`Tx`, with the operands that only TIRx's tile operations take."""

from __future__ import annotations

from collections.abc import Callable
from functools import wraps
from typing import Any

from warpwright._errors import CompileError


def operations(scope: object) -> dict[str, Any]:
    """The tile operations of `Tx.warp` or another scope, by name."""
    own: dict[str, Callable[..., None]] = vars(scope)

    @wraps(own["copy"])
    def copy(*args: object, vec_len: object = None, **options: object) -> None:
        own["copy"](*args, **options)  # the layouts decide the width

    @wraps(own["gemm_async"])
    def gemm_async(
        C: object,
        A: object,
        B: object,
        SFA: object = None,
        SFB: object = None,
        *args: object,
        **options: object,
    ) -> None:
        if SFA is not None or SFB is not None:
            raise CompileError(
                "Warpwright has no block-scaled MMA, so gemm_async cannot take SFA or SFB",
                fix="scale the accumulator after each block of K, in registers",
            )
        own["gemm_async"](C, A, B, *args, **options)

    return own | {"copy": copy, "gemm_async": gemm_async}
