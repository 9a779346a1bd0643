"""An fp8 GEMM for Hopper with a scale for each 1×128 block of A and each 128×128 block of B.

It is the dense GEMM with one more role. The scaler multiplies the two scales of every row and step,
ahead of time, and the math applies each product as it promotes that step's sum to float32.
"""

from __future__ import annotations

from functools import partial

from warpwright import lang as T
from warpwright.kernels.common.barriers import leave_together, start_together
from warpwright.kernels.common.operands import check_product, operand, pair, result
from warpwright.kernels.gemm.epilogue import Window
from warpwright.kernels.gemm.main_loop import HopperMainLoop
from warpwright.kernels.gemm.output import HopperOutput
from warpwright.kernels.gemm.tile_grid import TileGrid
from warpwright.lang import tile as Tx
from warpwright.pipeline import Ring, Warps

BLOCK = 128
SCALER_THREADS = 64
RUN = 4  # the steps whose scales are loaded together, to share one wait for memory
RUNS = 2


def scale_bytes(block_m: int, block_n: int) -> int:
    """The shared memory that the scaler fills."""
    return RUNS * RUN * T.ceildiv(block_n, BLOCK) * block_m * 4


def scales(rows: str) -> T.Buffer:
    strides = f"{rows}_scale_pitch: int64", f"{rows}_scale_step: int64"
    return T.Buffer((rows, "K_blocks"), "float32", strides=strides, align=4)


def _factor(factors: T.Tile, stage: T.Expr, at: Window) -> T.Tile:
    return at.per_row(factors[at.column // BLOCK])


@T.jit
def gemm(
    A: operand("M", pair(dtype)[0]),
    B: operand("N", pair(dtype)[1]),
    D: result(out_dtype, store),
    scale_a: scales("M"),
    scale_b: scales("N_blocks"),
    dtype: T.constexpr = "float8_e4m3fn",
    out_dtype: T.constexpr = "bfloat16",
    store: T.constexpr = "tma",
    epilogue: T.constexpr = None,
    epilogue_columns: T.constexpr = 64,
    block_m: T.constexpr = 128,
    block_n: T.constexpr = 128,
    stages: T.constexpr = 5,
    warpgroups: T.constexpr = 2,
    swap: T.constexpr = False,
    overhang: T.constexpr = (False, False),
    l2_promotion: T.constexpr = 128,
    cluster: T.constexpr = (2, 1),
    drain: T.constexpr = "chunks",
) -> None:
    """D = (A * scale_a) @ (B * scale_b).T, with an `epilogue` as the dense GEMM has."""
    check_product(A, B, D, store)
    M, steps = scale_a.shape
    n_blocks = scale_b.shape[0]
    assert steps == T.ceildiv(A.shape[1], BLOCK)
    assert n_blocks == T.ceildiv(B.shape[0], BLOCK)
    assert BLOCK % block_n == 0 or block_n == 2 * BLOCK, "a part must lie within a block of B"
    blocks: T.let = T.ceildiv(block_n, BLOCK)
    grid = TileGrid(D, (block_m, block_n), cluster)

    T.device_entry()
    rank = T.cta_id_in_cluster([max(cluster)])
    pool = T.SMEMPool()
    shape = block_m, block_n, BLOCK
    loop = HopperMainLoop(
        pool,
        shape,
        stages,
        dtype,
        warpgroups=warpgroups,
        cluster=cluster,
        swap=swap,
        l2_promotion=l2_promotion,
    )
    runs = Ring(pool, RUNS, filled_by=Warps(SCALER_THREADS // 32), drained_by=Warps(4 * warpgroups))
    output = HopperOutput(pool, D, loop, store, (epilogue,), columns=epilogue_columns, drain=drain)
    factors = pool.alloc((RUNS, RUN, blocks, block_m))
    pool.commit()
    tiles = grid.scheduler()
    start_together(max(cluster))

    with T.role("loader", warps=1, registers=loop.budgets()[0]):
        if T.ptx.elect_sync():
            for block in tiles:
                loop.load_tile(A, B, grid.corner(*block, rank), 0, steps, overhang)

    with T.role("scaler", warps=SCALER_THREADS // 32, registers=loop.budgets()[0]) as scaler:
        for block in tiles:
            row, column, _ = grid.corner(*block, rank)
            for first in range(0, steps, RUN):
                with runs.fill() as run:
                    for i in T.serial(scaler.thread, block_m, SCALER_THREADS, unroll=False):
                        # Past an edge, the last scale stands in. Nothing beyond is ever read.
                        of_a = scale_a[T.min(row + i, M - 1)]
                        products = T.alloc_local((RUN, blocks))
                        for s, j in T.static((s, j) for s in range(RUN) for j in range(blocks)):
                            step: T.let = T.min(first + s, steps - 1)
                            of_b: T.let = T.min(column // BLOCK + j, n_blocks - 1)
                            products[s, j] = of_a[step] * scale_b[of_b, step]
                        Tx.copy(factors[run.stage, :, :, i], products)

    with T.role("math", warps=4 * warpgroups, registers=loop.budgets()[1]) as math:
        for block in tiles:
            total = loop.accumulator()
            Tx.wg.zero(total)
            loop.take_ahead()
            for first in range(0, steps, RUN):
                with runs.drain() as run:
                    for step in T.unroll(RUN):
                        if step == 0 or first + step < steps:
                            scale = partial(_factor, factors[run.stage, step])
                            loop.promote(
                                total, math.warpgroup, scale, more=first + step + 1 < steps
                            )
                            output.advance(math.warpgroup)
            output.write_all(total, grid.corner(*block, rank), math.warpgroup)
        output.finish_all(math.warpgroup)

    leave_together(max(cluster))
