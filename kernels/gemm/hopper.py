"""A persistent, warp-specialised GEMM for Hopper.

One warp keeps a ring of shared-memory stages full by TMA. Two warpgroups each multiply half of the
tile's rows with wgmma, and then store them. The CTAs of a cluster work on tiles that lie one above
another, so each loads only its share of B and multicasts it to the rest.
"""

from __future__ import annotations

from warpwright import lang as T
from warpwright.kernels.common.operands import operand, result, share, staged
from warpwright.kernels.common.tile_store import TileStore
from warpwright.lang import tile as Tx
from warpwright.layout import wgmma_accumulator_layout
from warpwright.pipeline import Ring, Tma, Warps
from warpwright.scheduler import ClusterPersistentScheduler2D

WARPGROUPS = 2
CHUNK = (64, 64)  # what the epilogue converts and stores at a time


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
    cluster: T.constexpr = 2,
    band: T.constexpr = 8,
    epilogue: T.constexpr = None,
) -> None:
    """D = A @ B.T. `epilogue(tile, row, column)` may change each float32 tile before its store."""
    M, K = A.shape
    N = B.shape[0]
    assert K > 0, "the first MMA is what clears the accumulator"
    assert block_m % (WARPGROUPS * CHUNK[0]) == 0 and block_n % CHUNK[1] == 0
    rows: T.let = block_m // WARPGROUPS
    steps = T.ceildiv(K, block_k)
    m_tiles = T.ceildiv(M, cluster * block_m)
    n_tiles = T.ceildiv(N, block_n)
    clusters = T.min(m_tiles * n_tiles, T.max(T.sm_count() // cluster, 1))

    T.device_entry()
    rank = T.cta_id_in_cluster([cluster])
    pool = T.SMEMPool()
    a = staged(pool, (stages, block_m, block_k), dtype, a_major)
    b = staged(pool, (stages, block_n, block_k), dtype, b_major)
    output = TileStore(pool, WARPGROUPS, CHUNK, dtype)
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

    with T.role("loader", warps=1, registers=40):
        if T.ptx.elect_sync():
            for m, n in tiles:
                row = (m * cluster + rank) * block_m
                column = n * block_n
                for step in range(steps):
                    k = slice(step * block_k, (step + 1) * block_k)
                    with ring.fill() as slot:
                        Tx.copy_async(a[slot.stage], A[row : row + block_m, k], mbar=slot.full)
                        Tx.copy_async(
                            share(b[slot.stage], b_major, rank, cluster),
                            share(B[column : column + block_n, k], b_major, rank, cluster),
                            mbar=slot.full,
                            cta_mask=2**cluster - 1 if cluster > 1 else None,
                        )

    with T.role("math", warps=4 * WARPGROUPS, registers=232) as math:
        first: T.let = math.warpgroup * rows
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

            row = (m * cluster + rank) * block_m + first
            column = n * block_n
            if epilogue is not None:
                epilogue(total, row, column)
            destination = D[row : row + rows, column : column + block_n]
            for i in T.unroll(0, rows, CHUNK[0]):
                for j in T.unroll(0, block_n, CHUNK[1]):
                    chunk = T.meta_var((slice(i, i + CHUNK[0]), slice(j, j + CHUNK[1])))
                    rounded = T.alloc_local(CHUNK, dtype, layout=wgmma_accumulator_layout(CHUNK))
                    Tx.wg.cast(rounded, total[chunk])
                    output.store(destination[chunk], rounded, math.warpgroup)
        output.finish()

    # A peer may still be releasing slots into this CTA's barriers.
    T.cuda.cluster_sync()
