"""Chooses the kernel for fp8 matrices with float32 scales, for `ops.scaled_matmul`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from warpwright.kernels.gemm import scaling
from warpwright.ops import _arrays
from warpwright.ops._gemm import Epilogue, choose_gemm
from warpwright.ops._specialized import Specialized


def choose(
    a: Any,
    b: Any,
    out: Any,
    scales: Sequence[Any],
    *,
    blocks: bool,
    fast_accum: bool,
    epilogue: Epilogue | None,
    target: str,
) -> Specialized:
    """For `out = a @ b.T`, where TMA can walk the rows of both.

    Their scales are one for each row or, with `blocks`, for each 1×128 of a and 128×128 of b.
    """
    if blocks:
        return choose_gemm(a, b, out, target, sums="blocks", epilogue=epilogue)
    are_uniform = all(len(each) == 1 or _arrays.byte_strides(each)[0] == 0 for each in scales)
    return choose_gemm(
        a,
        b,
        out,
        target,
        sums="plain" if fast_accum else "promoted",
        scaling=scaling.by_tensor if are_uniform else scaling.by_row,
        epilogue=epilogue,
    )
