"""Plans a dense product. Each weight has a short menu of tilings, and a call takes the quickest."""

from __future__ import annotations

from functools import lru_cache
from math import prod
from typing import Any

import numpy as np

from warpwright.kernels.gemm.hopper.slabs import VECTOR, add_up
from warpwright.kernels.gemm.storage import Storage
from warpwright.kernels.gemm.stream_k import workspace_size
from warpwright.ops._core import HOPPER, Array, Plan, tuning
from warpwright.ops._core.arrays import L2_LINE_BYTES, has_tma_rows, has_whole_rows
from warpwright.ops._core.plan import new_mark
from warpwright.ops._matmul.cost import B200, H100, Costs, slabs_for, stream_for
from warpwright.ops._matmul.tilings import Kind, Tiling, kernel_of, tilings

EPILOGUE_COLUMNS = (32, 64, 128)
MOST_KERNELS = 12  # for one weight, whatever the number of rows
_WORTH_TIMING = 12  # how many tilings `warpwright bench --tune` tries
# The row counts that a menu is made for. The last makes sure of a tiling for any number.
_COUNTS = (
    8,
    16,
    32,
    48,
    96,
    160,
    *range(64, 1025, 64),
    *range(1152, 4097, 256),
    2048,
    4096,
    6144,
    8192,
    2**22,
)
_ROWS = np.array(_COUNTS, "f4")[:, None]
_WEIGHTS = np.float32(1 + 2 * (np.log2(_ROWS) % 1 == 0))
_PAGE = 128
_kernel_of = lru_cache(maxsize=1024)(kernel_of)


def multiply(
    plan: Plan,
    a: Array,
    b: Array,
    d: Array,
    *scales: Array,
    sums: str = "plain",
    epilogue_columns: int = 64,
    **functions: Any,
) -> None:
    """`d = a @ b.T`, where TMA can walk a and b. `functions` are a `scaling` and an `epilogue`."""
    (m, k), n, batch = a.shape[-2:], b.shape[-2], prod(d.shape[:-2])
    majors = "K" if has_tma_rows(a) else "MN", "K" if has_tma_rows(b) else "MN"
    has_wgmma, depth = plan.target in HOPPER, k * a.itemsize
    kind = Kind(
        has_wgmma,
        (a.dtype, b.dtype),
        Storage(majors, d.ndim - 2, d.dtype, "tma" if has_whole_rows(d) else "threads"),
        (_straddles(a, majors[0]), _straddles(b, majors[1])),
        sums if has_wgmma else "plain",
        functions.get("epilogue") and epilogue_columns,
        lines_in(depth),
    )
    tiling = _choose(kind, m, n, depth, batch, plan)
    kernel, constexprs = _kernel_of(kind, tiling, n, plan.sm_count)
    constexprs = constexprs | {name: each for name, each in functions.items() if each}
    if tiling.design == "slabs":
        slabs, lanes = slabs_for(tiling, m, n, depth, plan.sm_count)
        products = Array((slabs, m, n + -n % VECTOR), "float32")
        plan.launch(kernel, a, b, products, **constexprs)
        return plan.launch(add_up, d, products, dtype=d.dtype, lanes=lanes)
    streaming: tuple[Any, ...] = ()
    if tiling.design == "streamed":
        ctas, *schedule = stream_for(tiling, batch * tiling.blocks(m, n), k, plan.sm_count)
        streaming = Array((workspace_size(ctas, tiling[:2]),), "float32"), new_mark, *schedule
    plan.launch(kernel, a, b, d, *streaming, *scales, *plan.own, **constexprs)


def lines_in(depth: int) -> int:
    return 16 if depth >= 2048 else 4 if depth >= 512 else 1


def zeros_for(plan: Plan, matrices: Array, dtype: str) -> Array:
    """What stands in for no columns, so that the sums are zero and an epilogue still runs."""
    return plan.copy(Array((*matrices.shape[:-1], 16), dtype), 0)


def _straddles(matrices: Array, major: str) -> bool:
    """Whether a row's 128 bytes may lie in two lines of L2, and so take two requests."""
    rows, along = (-2, -1) if major == "K" else (-1, -2)
    pitch = matrices.strides[rows] if matrices.shape[rows] > 1 else matrices.shape[along]
    return (matrices.address | pitch * matrices.itemsize) % L2_LINE_BYTES != 0


def _choose(kind: Kind, m: int, n: int, depth: int, batch: int, plan: Plan) -> Tiling:
    def likeliest() -> list[Tiling]:
        costs = all_costs(kind, plan.sm_count)
        return list(costs.tilings[costs(m, n, depth, batch).argsort()[:_WORTH_TIMING]])

    page, place = divmod((m - 1) // 8, _PAGE)
    by_rule = _choices(kind, *class_of(n, depth, batch), plan.sm_count, page)[place]
    return tuning.choose("matmul", plan.gpu, (kind, m, n, depth, batch), by_rule, likeliest)


def class_of(n: int, depth: int, batch: int) -> tuple[int, int, int]:
    """Sizes that stand for their neighbours. None has more tiles, or fewer steps."""
    n += -n % max(1 << n.bit_length() >> 6, 8)
    depth -= depth % max(1 << depth.bit_length() >> 3, 1)
    return n, depth, batch + -batch % max(1 << batch.bit_length() >> 3, 1)


@tuning.cached
def _choices(kind: Kind, n: int, depth: int, batch: int, sms: int, page: int) -> list[Tiling]:
    """For a page of row counts in steps of 8, since a whole page costs little more than one."""
    costs, rows = (
        menu(kind, n, depth, batch, sms),
        8 * (np.arange(_PAGE, dtype="f4") + (page * _PAGE + 1)),
    )
    return list(costs.tilings[costs(rows[:, None], n, depth, batch).argmin(1)])


@lru_cache(maxsize=64)
def all_costs(kind: Kind, sms: int) -> Costs:
    return Costs(kind, list(tilings(kind)), sms, H100 if kind.has_wgmma else B200)


@tuning.cached
def menu(kind: Kind, n: int, depth: int, batch: int, sms: int) -> Costs:
    """One by one, the tilings that most lessen the worst losses, over all row counts."""
    everything = all_costs(kind, sms)
    times = everything(_ROWS, n, depth, batch)
    losses = np.minimum(times / times.min(1, keepdims=True), 99) ** 8 * _WEIGHTS
    least, chosen = np.full_like(_ROWS, np.inf), list[int]()
    # Slabs bring the two kernels that add them up.
    while (room := MOST_KERNELS - len(chosen) - 2 * everything.has_slabs[chosen].any()) > 0:
        totals = np.minimum(losses, least).sum(0)
        if room < 3 and not everything.has_slabs[chosen].any():
            totals[everything.has_slabs] = np.inf
        if totals.min() > least.sum() - 0.1:
            break
        chosen.append(totals.argmin())
        least = np.minimum(least, losses[:, chosen[-1:]])
    return everything.only(chosen)
