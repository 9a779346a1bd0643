"""Step 7: a warp for each job.

The tensor core sat idle while a tile was stored, and the ring ran dry between tiles. Now loading,
multiplying and storing are roles that run at once and meet only at rings, so the loader never
stops. A second accumulator lets one tile be multiplied while the last is stored. `Ring` is step 5's
barriers and laps, and `TileStore` is step 4's store, in chunks.
"""

from __future__ import annotations

from warpwright import lang as T
from warpwright.kernels.common.barriers import synchronise_cta
from warpwright.kernels.common.tile_store import TileStore
from warpwright.lang import tile as Tx
from warpwright.pipeline import Ring, TensorCore, Tma, Warps
from warpwright.scheduler import ClusterPersistentScheduler2D

BLOCK_M = 128  # one row for each lane of tensor memory
BLOCK_N = 128
BLOCK_K = 64  # 128 bytes, the widest row that can be swizzled
CHUNK = 64  # the columns that are rounded and stored at a time


@T.jit
def gemm(
    A: T.Buffer(("M", "K"), dtype),
    B: T.Buffer(("N", "K"), dtype),
    D: T.Buffer(("M", "N"), dtype),
    dtype: T.constexpr = "float16",
    stages: T.constexpr = 4,
) -> None:
    M, K = A.shape
    N = B.shape[0]
    assert K > 0, "the first MMA is what clears the accumulator"
    steps = T.ceildiv(K, BLOCK_K)
    m_tiles = T.ceildiv(M, BLOCK_M)
    n_tiles = T.ceildiv(N, BLOCK_N)
    ctas = T.min(m_tiles * n_tiles, T.sm_count())

    T.device_entry()
    pool = T.SMEMPool()
    a = pool.alloc_mma((stages, BLOCK_M, BLOCK_K), dtype)
    b = pool.alloc_mma((stages, BLOCK_N, BLOCK_K), dtype)
    output = TileStore(pool, 1, (BLOCK_M, CHUNK), dtype)
    loads = Tma(a[0].nbytes + b[0].nbytes)
    operands = Ring(pool, stages, filled_by=loads, drained_by=TensorCore())
    products = Ring(pool, 2, filled_by=TensorCore(), drained_by=Warps(4))
    tmem = T.TMEMPool(pool, 2 * BLOCK_N)
    totals = tmem.alloc((2, BLOCK_M, BLOCK_N))
    pool.commit()
    tmem.commit()
    tiles = ClusterPersistentScheduler2D("tiles", m_tiles, n_tiles, ctas)
    tiles.init(T.cta_id([ctas]))
    T.ptx.fence.mbarrier_init()
    synchronise_cta()

    with T.role("loader"):
        if T.ptx.elect_sync():
            for m, n in tiles:
                rows = slice(m * BLOCK_M, (m + 1) * BLOCK_M)
                columns = slice(n * BLOCK_N, (n + 1) * BLOCK_N)
                for step in range(steps):
                    k = slice(step * BLOCK_K, (step + 1) * BLOCK_K)
                    with operands.fill() as slot:
                        Tx.copy_async(a[slot.stage], A[rows, k], mbar=slot.full)
                        Tx.copy_async(b[slot.stage], B[columns, k], mbar=slot.full)

    with T.role("mma"):
        if T.ptx.elect_sync():
            for _ in tiles:
                with products.fill() as product:
                    total = totals[product.stage]
                    for step in range(steps):
                        with operands.drain() as slot:
                            left, right = a[slot.stage], b[slot.stage]
                            Tx.gemm_async(total, left, right, accum=step > 0)

    with T.role("epilogue", warps=4):
        for m, n in tiles:
            rows = slice(m * BLOCK_M, (m + 1) * BLOCK_M)
            with products.drain() as product:
                for j in T.unroll(0, BLOCK_N, CHUNK):
                    exact = T.wg_reg_tile(CHUNK)
                    rounded = T.wg_reg_tile(CHUNK, dtype)
                    Tx.wg.copy_async(exact, totals[product.stage, :, j : j + CHUNK])
                    T.ptx.tcgen05.wait.ld()
                    Tx.wg.cast(rounded, exact)
                    column = n * BLOCK_N + j
                    output.store(D[rows, column : column + CHUNK], rounded, 0)
        output.finish()

    synchronise_cta()
    tmem.dealloc()
