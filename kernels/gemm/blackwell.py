"""A persistent, warp-specialised GEMM for Blackwell, on pairs of CTAs.

Each CTA of a pair loads its own rows of A and half of B, and one thread of the even CTA issues the
MMAs for both. Tensor memory holds two accumulators, so that a warpgroup stores one tile while the
next is being multiplied.
"""

from __future__ import annotations

from warpwright import lang as T
from warpwright.kernels.common.barriers import synchronise_cluster
from warpwright.kernels.common.operands import operand, pair, result
from warpwright.kernels.common.tile_store import TileStore
from warpwright.kernels.gemm.epilogue import Window, rounded
from warpwright.kernels.gemm.main_loop import TMEM_ROWS, BlackwellMainLoop, TmemAccumulators
from warpwright.scheduler import ClusterPersistentScheduler2D


@T.jit
def gemm(
    A: operand("M", pair(dtype)[0], a_major),
    B: operand("N", pair(dtype)[1], b_major),
    D: result(out_dtype or dtype),
    dtype: T.constexpr = "float16",
    out_dtype: T.constexpr = None,
    a_major: T.constexpr = "K",
    b_major: T.constexpr = "K",
    block_n: T.constexpr = 256,
    block_k: T.constexpr = 64,
    stages: T.constexpr = 6,
    cta_group: T.constexpr = 2,
    band: T.constexpr = 8,
    epilogue: T.constexpr = None,
    epilogue_columns: T.constexpr = 64,
) -> None:
    """D = A @ B.T. `epilogue(tile, at)` may change each float32 tile before its store."""
    M, K = A.shape
    N = B.shape[0]
    assert K > 0, "the first MMA is what clears the accumulator"
    assert block_n % epilogue_columns == 0
    own_n = block_n // cta_group
    steps = T.ceildiv(K, block_k)
    m_tiles = T.ceildiv(M, cta_group * TMEM_ROWS)
    n_tiles = T.ceildiv(N, block_n)
    clusters = T.min(m_tiles * n_tiles, T.max(T.sm_count() // cta_group, 1))

    T.device_entry()
    rank = T.cta_id_in_cluster([cta_group])
    pool = T.SMEMPool()
    shape = TMEM_ROWS, block_n, block_k
    loop = BlackwellMainLoop(pool, shape, stages, dtype, (a_major, b_major), cta_group=cta_group)
    output = TileStore(pool, 1, (TMEM_ROWS, epilogue_columns), D.dtype)
    tmem = T.TMEMPool(pool, cta_group=cta_group)
    totals = TmemAccumulators(pool, tmem, block_n, cta_group=cta_group)
    pool.commit()
    tmem.commit()
    tiles = ClusterPersistentScheduler2D("tiles", m_tiles, n_tiles, clusters, band)
    tiles.init(T.cluster_id([clusters]))
    T.ptx.fence.mbarrier_init()
    synchronise_cluster()

    with T.role("loader"):
        if T.ptx.elect_sync():
            for m, n in tiles:
                row = (m * cta_group + rank) * TMEM_ROWS
                column = n * block_n + rank * own_n
                for step in range(steps):
                    k = slice(step * block_k, (step + 1) * block_k)
                    loop.load(A[row : row + TMEM_ROWS, k], B[column : column + own_n, k])

    with T.role("mma"):
        if rank == 0 and T.ptx.elect_sync():
            for _ in tiles:
                with totals.fill() as total:
                    for step in range(steps):
                        loop.multiply(total, accum=step > 0)

    with T.role("epilogue", warps=4):
        for m, n in tiles:
            with totals.drain() as total:
                for j in T.unroll(0, block_n, epilogue_columns):
                    tile = totals.read(total, j, epilogue_columns)
                    at = Window(tile, (m * cta_group + rank) * TMEM_ROWS, n * block_n + j)
                    if epilogue is not None:
                        epilogue(tile, at)
                    output.store(at.of(D), rounded(tile, D.dtype), 0)
        output.finish()

    synchronise_cluster()
    tmem.dealloc()
