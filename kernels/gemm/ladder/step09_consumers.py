"""Step 9: two consumers share each tile of B.

The pair's tile grows to 512 × 256. A stage holds two blocks of A and one of B, so the same work
loads a quarter fewer bytes. Each consumer has its own MMA warp, accumulator and epilogue, and a
stage is free once both have read it. Tensor memory is now full, so neither has a spare accumulator.
"""

from __future__ import annotations

from warpwright import lang as T
from warpwright.kernels.common.barriers import synchronise_cluster
from warpwright.kernels.common.tile_store import TileStore
from warpwright.lang import tile as Tx
from warpwright.pipeline import Ring, TensorCore, Tma, Warps
from warpwright.scheduler import ClusterPersistentScheduler2D

PAIR = 2
CONSUMERS = 2
BLOCK_M = 128  # in each CTA: one row for each lane of tensor memory
BLOCK_N = 256
HALF_N = BLOCK_N // PAIR
BLOCK_K = 64  # 128 bytes, the widest row that can be swizzled
CHUNK = 32  # the columns stored at a time; the ring leaves no room for more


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
    m_tiles = T.ceildiv(M, CONSUMERS * PAIR * BLOCK_M)
    n_tiles = T.ceildiv(N, BLOCK_N)
    pairs = T.min(m_tiles * n_tiles, T.max(T.sm_count() // PAIR, 1))

    T.device_entry()
    rank = T.cta_id_in_cluster([PAIR])
    pool = T.SMEMPool()
    a = pool.alloc_mma((stages, CONSUMERS, BLOCK_M, BLOCK_K), dtype)
    b = pool.alloc_mma((stages, HALF_N, BLOCK_K), dtype)
    output = TileStore(pool, CONSUMERS, (BLOCK_M, CHUNK), dtype)
    loads = Tma(a[0].nbytes + b[0].nbytes)
    operands = Ring(pool, stages, filled_by=loads, drained_by=TensorCore(CONSUMERS), cta_group=PAIR)
    products = [
        Ring(pool, 1, filled_by=TensorCore(), drained_by=Warps(4), cta_group=PAIR)
        for _ in range(CONSUMERS)
    ]
    tmem = T.TMEMPool(pool, CONSUMERS * BLOCK_N, cta_group=PAIR)
    totals = tmem.alloc((CONSUMERS, BLOCK_M, BLOCK_N))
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
                columns = part(n, HALF_N)
                for step in range(steps):
                    k = slice(step * BLOCK_K, (step + 1) * BLOCK_K)
                    with operands.fill() as slot:
                        for c in T.unroll(CONSUMERS):
                            block = A[part(m * CONSUMERS + c, BLOCK_M), k]
                            Tx.copy_async(a[slot.stage, c], block, mbar=slot.full, cta_group=PAIR)
                        Tx.copy_async(b[slot.stage], B[columns, k], mbar=slot.full, cta_group=PAIR)

    for c in T.static(range(CONSUMERS)):
        with T.role(f"mma {c}"):
            if rank == 0 and T.ptx.elect_sync():
                for _ in tiles:
                    with products[c].fill():
                        total = totals[c]
                        for step in range(steps):
                            with operands.drain() as slot:
                                left, right = a[slot.stage, c], b[slot.stage]
                                Tx.gemm_async(total, left, right, accum=step > 0, cta_group=PAIR)

    for c in T.static(range(CONSUMERS)):
        with T.role(f"epilogue {c}", warps=4):
            for m, n in tiles:
                rows = part(m * CONSUMERS + c, BLOCK_M)
                with products[c].drain():
                    for j in T.unroll(0, BLOCK_N, CHUNK):
                        exact = T.wg_reg_tile(CHUNK)
                        rounded = T.wg_reg_tile(CHUNK, dtype)
                        Tx.wg.copy_async(exact, totals[c, :, j : j + CHUNK])
                        T.ptx.tcgen05.wait.ld()
                        Tx.wg.cast(rounded, exact)
                        column = n * BLOCK_N + j
                        output.store(D[rows, column : column + CHUNK], rounded, c)
            output.finish()

    synchronise_cluster()
    tmem.dealloc()
