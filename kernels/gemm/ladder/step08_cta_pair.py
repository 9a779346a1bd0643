"""Step 8: two CTAs share each MMA.

A pair of CTAs multiplies a 256 × 256 tile. Each loads what it did before, 128 rows of A and 128 of
B, but the tensor cores read both halves of B, so every byte loaded does twice the work. The even
CTA issues the MMAs for both: all loads complete on its barriers, and its commits reach both CTAs.
"""

from __future__ import annotations

from warpwright import lang as T
from warpwright.kernels.common.barriers import synchronise_cluster
from warpwright.kernels.common.tile_store import TileStore
from warpwright.lang import tile as Tx
from warpwright.pipeline import Ring, TensorCore, Tma, Warps
from warpwright.scheduler import ClusterPersistentScheduler2D

PAIR = 2
BLOCK_M = 128  # in each CTA: one row for each lane of tensor memory
BLOCK_N = 256
HALF_N = BLOCK_N // PAIR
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
    m_tiles = T.ceildiv(M, PAIR * BLOCK_M)
    n_tiles = T.ceildiv(N, BLOCK_N)
    pairs = T.min(m_tiles * n_tiles, T.max(T.sm_count() // PAIR, 1))

    T.device_entry()
    rank = T.cta_id_in_cluster([PAIR])
    pool = T.SMEMPool()
    a = pool.alloc_mma((stages, BLOCK_M, BLOCK_K), dtype)
    b = pool.alloc_mma((stages, HALF_N, BLOCK_K), dtype)
    output = TileStore(pool, 1, (BLOCK_M, CHUNK), dtype)
    loads = Tma(a[0].nbytes + b[0].nbytes)
    operands = Ring(pool, stages, filled_by=loads, drained_by=TensorCore(), cta_group=PAIR)
    products = Ring(pool, 2, filled_by=TensorCore(), drained_by=Warps(4), cta_group=PAIR)
    tmem = T.TMEMPool(pool, 2 * BLOCK_N, cta_group=PAIR)
    totals = tmem.alloc((2, BLOCK_M, BLOCK_N))
    pool.commit()
    tmem.commit()
    tiles = ClusterPersistentScheduler2D("tiles", m_tiles, n_tiles, pairs)
    tiles.init(T.cluster_id([pairs]))
    T.ptx.fence.mbarrier_init()
    synchronise_cluster()

    def part(index: T.Expr, size: int) -> slice:
        """This CTA's half of the pair's block `index`."""
        return slice((index * PAIR + rank) * size, (index * PAIR + rank + 1) * size)

    with T.role("loader"):
        if T.ptx.elect_sync():
            for m, n in tiles:
                rows = part(m, BLOCK_M)
                columns = part(n, HALF_N)
                for step in range(steps):
                    k = slice(step * BLOCK_K, (step + 1) * BLOCK_K)
                    with operands.fill() as slot:
                        Tx.copy_async(a[slot.stage], A[rows, k], mbar=slot.full, cta_group=PAIR)
                        Tx.copy_async(b[slot.stage], B[columns, k], mbar=slot.full, cta_group=PAIR)

    with T.role("mma"):
        if rank == 0 and T.ptx.elect_sync():
            for _ in tiles:
                with products.fill() as product:
                    total = totals[product.stage]
                    for step in range(steps):
                        with operands.drain() as slot:
                            left, right = a[slot.stage], b[slot.stage]
                            Tx.gemm_async(total, left, right, accum=step > 0, cta_group=PAIR)

    with T.role("epilogue", warps=4):
        for m, n in tiles:
            rows = part(m, BLOCK_M)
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

    synchronise_cluster()
    tmem.dealloc()
