"""Step 3: a CTA for each tile of D.

Tiles are independent, so the grid spreads them over every SM. Each CTA takes only the columns of
tensor memory that it needs, which lets several share an SM and fill each other's waits.
"""

from __future__ import annotations

from warpwright import lang as T
from warpwright.kernels.common.barriers import synchronise_cta
from warpwright.lang import tile as Tx

BLOCK_M = 128  # one row for each lane of tensor memory
BLOCK_N = 128
BLOCK_K = 64  # 128 bytes, the widest row that can be swizzled


@T.jit
def gemm(
    A: T.Buffer(("M", "K"), dtype),
    B: T.Buffer(("N", "K"), dtype),
    D: T.Buffer(("M", "N"), dtype),
    dtype: T.constexpr = "float16",
) -> None:
    M, K = A.shape
    N = B.shape[0]
    assert K > 0, "the first MMA is what clears the accumulator"
    assert M % BLOCK_M == 0, "threads copy whole tiles"
    assert N % BLOCK_N == 0, "threads copy whole tiles"
    assert K % BLOCK_K == 0, "threads copy whole tiles"
    steps = K // BLOCK_K
    m_tiles = M // BLOCK_M
    n_tiles = N // BLOCK_N

    T.device_entry()
    warp = T.warp_id([4])
    pool = T.SMEMPool()
    a = pool.alloc_mma((BLOCK_M, BLOCK_K), dtype)
    b = pool.alloc_mma((BLOCK_N, BLOCK_K), dtype)
    multiplied = pool.alloc((1,), "uint64")
    tmem = T.TMEMPool(pool, BLOCK_N)
    total = tmem.alloc((BLOCK_M, BLOCK_N))
    pool.commit()
    tmem.commit()
    if warp == 0 and T.ptx.elect_sync():
        T.ptx.mbarrier.init(multiplied.data, 1)
    T.ptx.fence.mbarrier_init()
    synchronise_cta()

    m, n = T.cta_id([m_tiles, n_tiles])
    rows = slice(m * BLOCK_M, (m + 1) * BLOCK_M)
    columns = slice(n * BLOCK_N, (n + 1) * BLOCK_N)
    for step in range(steps):
        k = slice(step * BLOCK_K, (step + 1) * BLOCK_K)
        Tx.cta.copy(a, A[rows, k])
        Tx.cta.copy(b, B[columns, k])
        T.ptx.fence.proxy_async("shared::cta")  # the tensor core reads by another path
        synchronise_cta()
        if warp == 0 and T.ptx.elect_sync():
            Tx.gemm_async(total, a, b, accum=step > 0)
            T.ptx.tcgen05.commit(multiplied.data)  # arrives when the MMA has finished
        T.ptx.mbarrier.try_wait(multiplied.data, step % 2)
    T.ptx.tcgen05.fence.after_thread_sync()

    exact = T.wg_reg_tile(BLOCK_N)
    rounded = T.wg_reg_tile(BLOCK_N, dtype)
    Tx.wg.copy_async(exact, total)
    T.ptx.tcgen05.wait.ld()
    Tx.wg.cast(rounded, exact)
    Tx.wg.copy(D[rows, columns], rounded)

    synchronise_cta()
    tmem.dealloc()
