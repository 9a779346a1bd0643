"""Chooses the kernel for a dense product: of the tilings that suit it, what should end first."""

from __future__ import annotations

from functools import partial
from math import prod
from typing import Any, Literal, NamedTuple

from warpwright._base import devices
from warpwright._base.devices import Gpu
from warpwright.ops import _arrays, _tuning
from warpwright.ops._slabs import InSlabs
from warpwright.ops._specialized import Specialized
from warpwright.ops._tiling import kernel_of, tilings
from warpwright.ops._tiling_cost import B200, H100, Problem, duration

_WORTH_TIMING = 12  # how many tilings `warpwright bench --tune` tries


class Epilogue(NamedTuple):
    function: Any
    columns: int


def choose_gemm(
    a: Any,
    b: Any,
    out: Any,
    target: str,
    *,
    sums: Literal["plain", "promoted", "blocks"] = "plain",
    scaling: Any = None,
    epilogue: Epilogue | None = None,
) -> Specialized | InSlabs:
    """The kernel for `out = a @ b.T`, where TMA can walk a and b by rows or by columns."""
    gpu = devices.gpu_of((a,))
    chip = H100 if target == "sm_90a" else B200
    a_major, b_major = ("K" if _arrays.has_tma_rows(each) else "MN" for each in (a, b))
    problem = Problem(
        m=-(-a.shape[-2] // 8) * 8,  # tiles are multiples of 8, so nearby sizes share a choice
        n=b.shape[-2],
        k=a.shape[-1],
        batch=prod(out.shape[:-2]),
        dtype=(_arrays.dtype_of(a), _arrays.dtype_of(b)),
        out_dtype=_arrays.dtype_of(out),
        majors=(a_major, b_major),
        straddles=(_straddles(a, a_major), _straddles(b, b_major)),
        store="tma" if _arrays.has_whole_rows(out) else "threads",
        sums=sums if chip is H100 else "plain",
        epilogue_columns=epilogue.columns if epilogue else None,
        chip=chip._replace(sms=gpu.sm_count) if gpu else chip,
    )
    function = epilogue.function if epilogue else None
    gemm, slabs = _gemm(problem, gpu, target, len(out.shape) - 2, scaling, function)
    return gemm if slabs == 1 else InSlabs(gemm, slabs, out, target)


def _straddles(matrices: Any, major: str) -> bool:
    """Whether a row's 128 bytes may lie in two lines of L2, and so take two requests."""
    rows = -2 if major == "K" else -1
    pitch = _arrays.byte_strides(matrices)[rows] if matrices.shape[rows] > 1 else 0
    return (_arrays.address(matrices) | pitch) % _arrays.L2_LINE_BYTES != 0


@_tuning.cached
def _gemm(
    problem: Problem, gpu: Gpu | None, target: str, batch_dims: int, scaling: Any, epilogue: Any
) -> tuple[Specialized, int]:
    best = sorted(tilings(problem), key=partial(duration, problem))[:_WORTH_TIMING]
    tiling = _tuning.choose("matmul", gpu, problem, best[0], lambda: best)
    kernel, constexprs = kernel_of(
        problem, tiling, batch_dims=batch_dims, scaling=scaling, epilogue=epilogue
    )
    return Specialized(kernel, target, constexprs), tiling.slabs
