"""A persistent, warp-specialised GEMM for Hopper.

One warp keeps a ring of shared-memory stages full by TMA. Two warpgroups each multiply half of the
tile's rows with wgmma, and then store them. The CTAs of a cluster take neighbouring tiles, so each
loads only its share of the operand that they have in common, and multicasts it to the rest.
"""

from __future__ import annotations

from math import gcd

from warpwright import lang as T
from warpwright.kernels.common.operands import load_shared, operand, result, staged
from warpwright.kernels.common.tile_store import TileStore
from warpwright.lang import tile as Tx
from warpwright.layout import wgmma_accumulator_layout
from warpwright.pipeline import Ring, Tma, Warps
from warpwright.scheduler import ClusterPersistentScheduler2D

WARPGROUPS = 2


@T.jit
def gemm(
    A: operand("M", dtype, a_major),
    B: operand("N", dtype, b_major),
    D: result(dtype),
    dtype: T.constexpr = "float16",
    a_major: T.constexpr = "K",
    b_major: T.constexpr = "K",
    block_m: T.constexpr = 128,
    block_n: T.constexpr = 256,
    block_k: T.constexpr = 64,
    stages: T.constexpr = 4,
    cluster_m: T.constexpr = 2,
    cluster_n: T.constexpr = 1,
    band: T.constexpr = 8,
    epilogue: T.constexpr = None,
) -> None:
    """D = A @ B.T. `epilogue(tile, row, column)` may change each float32 tile before its store."""
    M, K = A.shape
    N = B.shape[0]
    assert K > 0, "the first MMA is what clears the accumulator"
    assert min(cluster_m, cluster_n) == 1, "a cluster is one column of tiles, or one row"
    cluster = cluster_m * cluster_n
    rows = block_m // WARPGROUPS
    chunk = 64, gcd(block_n, 64)  # what the epilogue rounds and stores at a time
    steps = T.ceildiv(K, block_k)
    m_tiles = T.ceildiv(M, cluster_m * block_m)
    n_tiles = T.ceildiv(N, cluster_n * block_n)
    clusters = T.min(m_tiles * n_tiles, T.max(T.sm_count() // cluster, 1))

    T.device_entry()
    rank = T.cta_id_in_cluster([cluster])
    pool = T.SMEMPool()
    a = staged(pool, (stages, block_m, block_k), dtype, a_major)
    b = staged(pool, (stages, block_n, block_k), dtype, b_major)
    output = TileStore(pool, WARPGROUPS, chunk, dtype)
    ring = Ring(
        pool,
        stages,
        filled_by=Tma(a[0].nbytes + b[0].nbytes),
        drained_by=Warps(4 * WARPGROUPS),
        multicast=cluster,
    )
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
                    with ring.fill() as slot:
                        load_shared(a, A[row : row + block_m, k], slot, a_major, cluster_n)
                        load_shared(b, B[column : column + block_n, k], slot, b_major, cluster_m)

    with T.role("math", warps=4 * WARPGROUPS, registers=232) as math:
        first = math.warpgroup * rows
        for m, n in tiles:
            total = T.alloc_local((rows, block_n), layout=wgmma_accumulator_layout((rows, block_n)))
            for step in range(steps):
                stage = ring.take().stage
                T.ptx.wgmma.fence()
                Tx.wg.gemm_async(total, a[stage, first : first + rows], b[stage], accum=step > 0)
                T.ptx.wgmma.commit_group()
                # The tensor cores stay busy with this stage while the one before goes back.
                T.ptx.wgmma.wait_group(1)
                if step > 0:
                    ring.release()
            T.ptx.wgmma.wait_group(0)
            ring.release()

            row, column = corner(m, n)
            if epilogue is not None:
                epilogue(total, row + first, column)
            destination = D[row + first : row + first + rows, column : column + block_n]
            for i in T.unroll(0, rows, chunk[0]):
                for j in T.unroll(0, block_n, chunk[1]):
                    part = slice(i, i + chunk[0]), slice(j, j + chunk[1])
                    rounded = T.alloc_local(chunk, dtype, layout=wgmma_accumulator_layout(chunk))
                    Tx.wg.cast(rounded, total[part])
                    output.store(destination[part], rounded, math.warpgroup)
        output.finish()

    # A peer may still be releasing slots into this CTA's barriers.
    T.cuda.cluster_sync()
