"""`Tx`, with the operands that only TIRx's tile operations take."""

from __future__ import annotations

from collections.abc import Callable
from functools import wraps
from typing import Any


def operations(scope: object) -> dict[str, Any]:
    """The tile operations of `Tx.warp` or another scope, by name."""
    own: dict[str, Callable[..., None]] = vars(scope)

    @wraps(own["copy"])
    def copy(*args: object, vec_len: object = None, **options: object) -> None:
        own["copy"](*args, **options)  # the layouts decide the width

    return own | {"copy": copy}
