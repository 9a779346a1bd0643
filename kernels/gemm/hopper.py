"""A persistent, warp-specialised GEMM for Hopper.

One warp keeps a ring of shared-memory stages full by TMA. Two warpgroups each multiply half of the
tile's rows with wgmma, and then store them. The CTAs of a cluster take neighbouring tiles, so each
loads only its share of the operand that they have in common, and multicasts it to the rest.
"""

from __future__ import annotations

from warpwright import lang as T
from warpwright.kernels.common.operands import operand, pair, result
from warpwright.kernels.common.tile_store import TileStore
from warpwright.kernels.gemm.epilogue import Window, rounded
from warpwright.kernels.gemm.main_loop import HopperMainLoop, corners
from warpwright.lang import tile as Tx
from warpwright.scheduler import ClusterPersistentScheduler2D

WARPGROUPS = 2


@T.jit
def gemm(
    A: operand("M", pair(dtype)[0], a_major),
    B: operand("N", pair(dtype)[1], b_major),
    D: result(out_dtype or dtype),
    dtype: T.constexpr = "float16",
    out_dtype: T.constexpr = None,
    a_major: T.constexpr = "K",
    b_major: T.constexpr = "K",
    block_m: T.constexpr = 128,
    block_n: T.constexpr = 256,
    block_k: T.constexpr = 64,
    stages: T.constexpr = 4,
    cluster_m: T.constexpr = 2,
    cluster_n: T.constexpr = 1,
    band: T.constexpr = 8,
    promote: T.constexpr = False,
    epilogue: T.constexpr = None,
    epilogue_columns: T.constexpr = 64,
) -> None:
    """D = A @ B.T. `epilogue(tile, at)` may change each float32 tile before its store."""
    M, K = A.shape
    N = B.shape[0]
    assert K > 0, "the first MMA is what clears the accumulator"
    cluster = cluster_m * cluster_n
    steps = T.ceildiv(K, block_k)
    m_tiles = T.ceildiv(M, cluster_m * block_m)
    n_tiles = T.ceildiv(N, cluster_n * block_n)
    clusters = T.min(m_tiles * n_tiles, T.max(T.sm_count() // cluster, 1))

    T.device_entry()
    rank = T.cta_id_in_cluster([cluster])
    pool = T.SMEMPool()
    loop = HopperMainLoop(
        pool,
        (block_m, block_n, block_k),
        stages,
        dtype,
        (a_major, b_major),
        cluster=(cluster_m, cluster_n),
    )
    chunk = loop.chunk(epilogue_columns)
    output = TileStore(pool, WARPGROUPS, chunk, D.dtype)
    pool.commit()
    tiles = ClusterPersistentScheduler2D("tiles", m_tiles, n_tiles, clusters, band)
    tiles.init(T.cluster_id([clusters]))
    T.ptx.fence.mbarrier_init()
    T.cuda.cluster_sync()

    def corner(m, n):
        return (m * cluster_m + rank % cluster_m) * block_m, (
            n * cluster_n + rank % cluster_n
        ) * block_n

    with T.role("loader", warps=1, registers=40):
        if T.ptx.elect_sync():
            for m, n in tiles:
                row, column = corner(m, n)
                for step in range(steps):
                    k = slice(step * block_k, (step + 1) * block_k)
                    loop.load(A[row : row + block_m, k], B[column : column + block_n, k])

    with T.role("math", warps=4 * WARPGROUPS, registers=232) as math:
        for m, n in tiles:
            total = loop.accumulator()
            if promote:
                Tx.wg.zero(total)
                for _ in range(steps):
                    loop.promote(total, math.warpgroup)
            else:
                for step in range(steps):
                    loop.multiply(total, math.warpgroup, accum=step > 0)
                loop.finish()

            row, column = corner(m, n)
            for i, j in T.static(corners(total.shape, chunk)):
                tile = loop.read(total, i, j, chunk[1])
                at = Window(tile, row + math.warpgroup * loop.rows + i, column + j)
                if epilogue is not None:
                    epilogue(tile, at)
                output.store(at.of(D), rounded(tile, D.dtype), math.warpgroup)
        output.finish()

    # A peer may still be releasing slots into this CTA's barriers.
    T.cuda.cluster_sync()
