"""A persistent, warp-specialised GEMM for Blackwell, on pairs of CTAs.

Each CTA of a pair loads its own rows of A and half of B, and one thread of the even CTA issues the
MMAs for both. Tensor memory holds two accumulators, so that a warpgroup stores one tile while the
next is being multiplied.
"""

from __future__ import annotations

from warpwright import lang as T
from warpwright.kernels.common.barriers import synchronise_cluster
from warpwright.kernels.common.operands import operand, result, staged
from warpwright.kernels.common.tile_store import TileStore
from warpwright.lang import tile as Tx
from warpwright.pipeline import Ring, TensorCore, Tma, Warps
from warpwright.scheduler import ClusterPersistentScheduler2D

PAIR = 2
ROWS = 128  # of each CTA: one for each lane of tensor memory
CHUNK = 64  # the columns that the epilogue converts and stores at a time


@T.jit
def gemm(
    A: operand("M", dtype, a_major),
    B: operand("N", dtype, b_major),
    D: result(dtype),
    dtype: T.constexpr = "float16",
    a_major: T.constexpr = "K",
    b_major: T.constexpr = "K",
    block_n: T.constexpr = 256,
    block_k: T.constexpr = 64,
    stages: T.constexpr = 6,
    band: T.constexpr = 8,
    epilogue: T.constexpr = None,
) -> None:
    """D = A @ B.T. `epilogue(tile, row, column)` may change each float32 tile before its store."""
    M, K = A.shape
    N = B.shape[0]
    assert K > 0, "the first MMA is what clears the accumulator"
    assert block_n % CHUNK == 0
    half_n: T.let = block_n // PAIR
    steps = T.ceildiv(K, block_k)
    m_tiles = T.ceildiv(M, PAIR * ROWS)
    n_tiles = T.ceildiv(N, block_n)
    pairs = T.min(m_tiles * n_tiles, T.max(T.sm_count() // PAIR, 1))

    T.device_entry()
    rank = T.cta_id_in_cluster([PAIR])
    pool = T.SMEMPool()
    a = staged(pool, (stages, ROWS, block_k), dtype, a_major)
    b = staged(pool, (stages, half_n, block_k), dtype, b_major)
    output = TileStore(pool, 1, (ROWS, CHUNK), dtype)
    operands = Ring(
        pool,
        stages,
        filled_by=Tma(a[0].nbytes + b[0].nbytes),
        drained_by=TensorCore(),
        cta_group=PAIR,
    )
    products = Ring(pool, 2, filled_by=TensorCore(), drained_by=Warps(4), cta_group=PAIR)
    tmem = T.TMEMPool(pool, cta_group=PAIR)
    totals = tmem.alloc((products.stages, ROWS, block_n))
    pool.commit()
    tmem.commit()
    tiles = ClusterPersistentScheduler2D("tiles", m_tiles, n_tiles, pairs, band)
    tiles.init(T.cluster_id([pairs]))
    T.ptx.fence.mbarrier_init()
    synchronise_cluster()

    with T.role("loader"):
        if T.ptx.elect_sync():
            for m, n in tiles:
                row = (m * PAIR + rank) * ROWS
                column = n * block_n + rank * half_n
                for step in range(steps):
                    k = slice(step * block_k, (step + 1) * block_k)
                    with operands.fill() as slot:
                        to_even = T.meta_var({"mbar": slot.full, "cta_group": PAIR})
                        Tx.copy_async(a[slot.stage], A[row : row + ROWS, k], **to_even)
                        Tx.copy_async(b[slot.stage], B[column : column + half_n, k], **to_even)

    with T.role("mma"):
        if rank == 0 and T.ptx.elect_sync():
            for _ in tiles:
                with products.fill() as product:
                    for step in range(steps):
                        with operands.drain() as slot:
                            Tx.gemm_async(
                                totals[product.stage],
                                a[slot.stage],
                                b[slot.stage],
                                accum=step > 0,
                                cta_group=PAIR,
                            )

    with T.role("epilogue", warps=4):
        for m, n in tiles:
            row = (m * PAIR + rank) * ROWS
            with products.drain() as product:
                for j in T.unroll(0, block_n, CHUNK):
                    total = T.wg_reg_tile(CHUNK)
                    Tx.wg.copy_async(total, totals[product.stage, :, j : j + CHUNK])
                    T.ptx.tcgen05.wait.ld()
                    column = n * block_n + j
                    if epilogue is not None:
                        epilogue(total, row, column)
                    rounded = T.wg_reg_tile(CHUNK, dtype)
                    Tx.wg.cast(rounded, total)
                    output.store(D[row : row + ROWS, column : column + CHUNK], rounded, 0)
        output.finish()

    synchronise_cluster()
    tmem.dealloc()
