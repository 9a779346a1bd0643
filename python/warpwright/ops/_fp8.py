"""Chooses the GEMM for fp8 with float32 scales, and copies whatever that cannot take as it lies."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from warpwright.kernels.gemm import scaling
from warpwright.ops import _arrays
from warpwright.ops._gemm import Epilogue, choose_gemm
from warpwright.ops._scaled_operands import Operand


def prepare(
    a: Operand, b: Operand, out: Any, epilogue: Epilogue | None, target: str, fast_accum: bool
) -> tuple[Callable[..., None], list[Any]]:
    """The kernel for `out = a @ b.T`, where no size is zero, and its operands and scales."""
    left, right = _arrays.with_tma_rows(a.data), _arrays.with_tma_rows(b.data)
    scales = [_arrays.plain(each.scale) for each in (a, b)]
    if a.form.columns is not None:  # a scale for each 1×128 of a, and each 128×128 of b
        gemm = choose_gemm(left, right, out, target, sums="blocks", epilogue=epilogue)
    else:
        are_uniform = all(len(each) == 1 or _arrays.byte_strides(each)[0] == 0 for each in scales)
        gemm = choose_gemm(
            *(left, right, out, target),
            sums="plain" if fast_accum else "promoted",
            scaling=scaling.by_tensor if are_uniform else scaling.by_row,
            epilogue=epilogue,
        )
    return gemm, [left, right, *scales]
