"""A persistent, warp-specialised GEMM for Hopper.

One warp keeps a ring of shared-memory stages full by TMA. Warpgroups each multiply their share of
the tile's rows with wgmma, and then store them. The CTAs of a cluster take neighbouring tiles, so
each loads only its share of the operand that they have in common, and multicasts it to the rest.
Without a cluster, the last wave's tiles may have only `last_n` columns, and so keep more SMs busy.
"""

from __future__ import annotations

from warpwright import lang as T
from warpwright.kernels.common.barriers import leave_together, start_together
from warpwright.kernels.common.operands import check_product, operand, pair, result
from warpwright.kernels.gemm.main_loop import HopperMainLoop
from warpwright.kernels.gemm.output import HopperOutput
from warpwright.kernels.gemm.tile_grid import TaperedGrid, TileGrid
from warpwright.lang import tile as Tx


@T.jit
def gemm(
    A: operand("M", pair(dtype)[0], a_major, batch_dims),
    B: operand("N", pair(dtype)[1], b_major, batch_dims),
    D: result(out_dtype or dtype, store, batch_dims),
    dtype: T.constexpr = "float16",
    out_dtype: T.constexpr = None,
    a_major: T.constexpr = "K",
    b_major: T.constexpr = "K",
    store: T.constexpr = "tma",
    batch_dims: T.constexpr = 0,
    promote: T.constexpr = False,
    scaling: T.constexpr = None,
    epilogue: T.constexpr = None,
    epilogue_columns: T.constexpr = 64,
    block_m: T.constexpr = 128,
    block_n: T.constexpr = 256,
    block_k: T.constexpr = 64,
    stages: T.constexpr = 4,
    warpgroups: T.constexpr = 2,
    swap: T.constexpr = False,
    overhang: T.constexpr = (False, False),
    cache_hint: T.constexpr = None,
    l2_promotion: T.constexpr = 128,
    cluster: T.constexpr = (2, 1),
    drain: T.constexpr = "chunks",
    last_n: T.constexpr = None,
) -> None:
    """D = A @ B.T. Each float32 tile passes through `scaling` and `epilogue` before its store."""
    check_product(A, B, D, store)
    steps = T.ceildiv(A.shape[-1], block_k)
    assert last_n is None or (max(cluster) == 1 and not swap and drain != "whole")
    tile = block_m, block_n
    grid = TileGrid(D, tile, cluster) if last_n is None else TaperedGrid(D, tile, last_n)

    T.device_entry()
    rank = T.cta_id_in_cluster([max(cluster)])
    pool = T.SMEMPool()
    shape, majors = (block_m, block_n, block_k), (a_major, b_major)
    loop = HopperMainLoop(
        pool,
        shape,
        stages,
        dtype,
        majors,
        warpgroups=warpgroups,
        cluster=cluster,
        swap=swap,
        cache_hint=cache_hint,
        l2_promotion=l2_promotion,
    )
    output = HopperOutput(
        pool, D, loop, store, (scaling, epilogue), columns=epilogue_columns, drain=drain
    )
    pool.commit()
    start_together(max(cluster))

    with T.role("loader", warps=1, registers=loop.budgets()[0]):
        tiles = grid.scheduler()
        if T.ptx.elect_sync():
            for block in tiles:
                loop.load_tile(A, B, grid.corner(*block, rank), 0, steps, overhang)
            if last_n is not None:
                for corner in grid.narrow_corners(tiles):
                    loop.load_tile(A, B, corner, 0, steps, overhang)

    with T.role("math", warps=4 * warpgroups, registers=loop.budgets()[1]) as math:

        def product(columns=None):
            total = loop.accumulator(columns)
            if promote:
                Tx.wg.zero(total)
                for _ in range(steps):
                    loop.promote(total, math.warpgroup)
                    output.advance(math.warpgroup)
            else:
                for step in range(steps):
                    loop.multiply(total, math.warpgroup, accum=step > 0)
                    output.advance(math.warpgroup)
                loop.finish()
            return total

        tiles = grid.scheduler()
        for block in tiles:
            output.write_all(product(), grid.corner(*block, rank), math.warpgroup)
        if last_n is not None:
            for corner in grid.narrow_corners(tiles):
                output.write_narrow(product(last_n), corner, math.warpgroup)
        output.finish_all(math.warpgroup)

    leave_together(max(cluster))
