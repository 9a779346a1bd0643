"""Plans a dense product: of the tilings that suit it, the one that should end first."""

from __future__ import annotations

from functools import partial
from math import prod
from typing import Any, Literal

from warpwright._base.devices import Gpu
from warpwright.kernels.gemm.hopper.slabs import LOADS, VECTOR, add_up
from warpwright.ops._core import HOPPER, Array, Plan, tuning
from warpwright.ops._core.arrays import L2_LINE_BYTES, has_tma_rows, has_whole_rows
from warpwright.ops._matmul.cost import B200, H100, Problem, Tiling, duration
from warpwright.ops._matmul.tilings import kernel_of, tilings

EPILOGUE_COLUMNS = (32, 64, 128)
_WORTH_TIMING = 12  # how many tilings `warpwright bench --tune` tries


def multiply(
    plan: Plan,
    a: Array,
    b: Array,
    d: Array,
    *scales: Array,
    sums: Literal["plain", "promoted", "blocks"] = "plain",
    scaling: Any = None,
    epilogue: Any = None,
    epilogue_columns: int = 64,
) -> None:
    """`d = a @ b.T`, where TMA can walk a and b by rows or by columns."""
    chip = H100 if plan.target in HOPPER else B200
    a_major, b_major = ("K" if has_tma_rows(each) else "MN" for each in (a, b))
    problem = Problem(
        m=-(-a.shape[-2] // 8) * 8,  # tiles are multiples of 8, so nearby sizes share a choice
        n=b.shape[-2],
        k=a.shape[-1],
        batch=prod(d.shape[:-2]),
        dtype=(a.dtype, b.dtype),
        out_dtype=d.dtype,
        majors=(a_major, b_major),
        straddles=(_straddles(a, a_major), _straddles(b, b_major)),
        store="tma" if has_whole_rows(d) else "threads",
        sums=sums if chip is H100 else "plain",
        epilogue_columns=epilogue and epilogue_columns,
        chip=chip._replace(sms=plan.sm_count) if plan.gpu else chip,
    )
    tiling = _tiling(problem, plan.gpu)
    kernel, constexprs = kernel_of(problem, tiling, d.ndim - 2)
    constexprs |= {name: f for name, f in (("scaling", scaling), ("epilogue", epilogue)) if f}
    if tiling.slabs == 1:
        return plan.launch(kernel, a, b, d, *scales, *plan.own, **constexprs)
    rows, columns = d.shape[-2:]
    a, b, d = (each[(0,) * (each.ndim - 2)] for each in (a, b, d))
    products = Array((tiling.slabs, rows, columns + -columns % VECTOR), "float32")
    plan.launch(kernel, a, b, products, **constexprs)
    plan.launch(add_up, d, products, dtype=d.dtype, lanes=1 if tiling.slabs <= 2 * LOADS else 8)


def zeros_for(plan: Plan, matrices: Array, dtype: str) -> Array:
    """What stands in for no columns, so that the sums are zero and an epilogue still runs."""
    return plan.copy(Array((*matrices.shape[:-1], 16), dtype), 0)


def _straddles(matrices: Array, major: str) -> bool:
    """Whether a row's 128 bytes may lie in two lines of L2, and so take two requests."""
    rows = -2 if major == "K" else -1
    pitch = matrices.strides[rows] * matrices.itemsize if matrices.shape[rows] > 1 else 0
    return (matrices.address | pitch) % L2_LINE_BYTES != 0


@tuning.cached
def _tiling(problem: Problem, gpu: Gpu | None) -> Tiling:
    best = sorted(tilings(problem), key=partial(duration, problem))[:_WORTH_TIMING]
    return tuning.choose("matmul", gpu, problem, best[0], lambda: best)
