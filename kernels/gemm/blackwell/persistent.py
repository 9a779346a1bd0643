"""A persistent, warp-specialised GEMM for Blackwell, on pairs of CTAs.

Each CTA of a pair loads its own rows of A and half of B, and one thread of the even CTA issues the
MMAs for both. Tensor memory holds two accumulators, so that a warpgroup stores one tile while the
next is being multiplied.
"""

from __future__ import annotations

from warpwright import lang as T
from warpwright.kernels.common.barriers import follow_previous_kernel, synchronise_cluster
from warpwright.kernels.common.operands import check_product, matrix
from warpwright.kernels.gemm.epilogue import Window
from warpwright.kernels.gemm.main_loop import TMEM_ROWS, BlackwellMainLoop, TmemAccumulators
from warpwright.kernels.gemm.output import Output
from warpwright.kernels.gemm.storage import Storage
from warpwright.kernels.gemm.tile_grid import TileGrid


@T.jit
def gemm(
    A: storage.a(dtype),
    B: storage.b(dtype),
    D: storage.d(dtype),
    dtype: T.constexpr = "float16",
    storage: T.constexpr = Storage(),
    scaling: T.constexpr = None,
    epilogue: T.constexpr = None,
    epilogue_columns: T.constexpr = 64,
    block_n: T.constexpr = 256,
    block_k: T.constexpr = 64,
    stages: T.constexpr = 6,
    cta_group: T.constexpr = 2,
) -> None:
    """D = A @ B.T. Each float32 tile passes through `scaling` and `epilogue` before its store."""
    check_product(A, B, D, storage.store)
    assert block_n % epilogue_columns == 0
    own_n = block_n // cta_group
    steps = T.ceildiv(A.shape[-1], block_k)
    grid = TileGrid(D, (TMEM_ROWS, block_n), (cta_group, 1))

    T.device_entry()
    rank = T.cta_id_in_cluster([cta_group])
    pool = T.SMEMPool()
    shape = TMEM_ROWS, block_n, block_k
    loop = BlackwellMainLoop(pool, shape, stages, dtype, storage.majors, cta_group=cta_group)
    tmem = T.TMEMPool(pool, cta_group=cta_group)
    totals = TmemAccumulators(pool, tmem, block_n, cta_group=cta_group)
    output = Output(pool, D, (TMEM_ROWS, epilogue_columns), 1, storage.store, (scaling, epilogue))
    pool.commit()
    tmem.commit()
    tiles = grid.scheduler()
    T.ptx.fence.mbarrier_init()
    synchronise_cluster()
    follow_previous_kernel()

    with T.role("loader"):
        if T.ptx.elect_sync():
            for block in tiles:
                row, column, batch = grid.corner(*block, rank)
                a = matrix(A, batch)[row : row + TMEM_ROWS]
                b = matrix(B, batch)[column + rank * own_n : column + (rank + 1) * own_n]
                for step in range(steps):
                    k = slice(step * block_k, (step + 1) * block_k)
                    loop.load(a[:, k], b[:, k])

    with T.role("mma"):
        if rank == 0 and T.ptx.elect_sync():
            for _ in tiles:
                with totals.fill() as total:
                    for step in range(steps):
                        loop.multiply(total, accum=step > 0)

    with T.role("epilogue", warps=4):
        for block in tiles:
            row, column, batch = grid.corner(*block, rank)
            with totals.drain() as total:
                for j in T.unroll(0, block_n, epilogue_columns):
                    tile = totals.read(total, j, epilogue_columns)
                    output.write(tile, Window(tile, row, column + j, batch), 0)
        output.finish()

    synchronise_cluster()
    tmem.dealloc()
