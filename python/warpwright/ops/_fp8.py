"""Products of fp8 matrices with float32 scales, for `ops.scaled_matmul`."""

from __future__ import annotations

from typing import Any

from warpwright.kernels.gemm import scaling
from warpwright.ops import _arrays
from warpwright.ops._tiling import Epilogue, choose_gemm


def multiply(
    a: Any,
    b: Any,
    out: Any,
    scale_a: Any,
    scale_b: Any,
    *,
    blocks: bool,
    fast_accum: bool,
    epilogue: Any,
    extras: tuple[Any, ...],
    target: str,
    sm_count: int,
) -> None:
    """out = (a * scale_a) @ (b * scale_b).T, for operands whose rows TMA can walk.

    Scales are one for each row or, with `blocks`, for each 1×128 of a and 128×128 of b.
    """
    own = None if epilogue is None else Epilogue(epilogue, 64)
    result = out if _arrays.is_plain(out) else _arrays.empty(out.shape, out)
    scales = _arrays.plain(scale_a), _arrays.plain(scale_b)
    if blocks:
        gemm = choose_gemm(a, b, result, target, sums="blocks", epilogue=own)
    else:
        are_uniform = all(len(each) == 1 or _arrays.byte_strides(each)[0] == 0 for each in scales)
        gemm = choose_gemm(
            a,
            b,
            result,
            target,
            sums="plain" if fast_accum else "promoted",
            scaling=scaling.by_tensor if are_uniform else scaling.by_row,
            epilogue=own,
        )
    gemm(a, b, result, *scales, *extras)
    if result is not out:
        out[...] = result
