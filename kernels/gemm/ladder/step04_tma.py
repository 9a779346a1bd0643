"""Step 4: TMA moves the tiles.

One thread describes a copy, and the hardware computes its addresses, swizzles it and counts its
bytes into a barrier. No operand passes through registers, and the loop needs no CTA barrier. TMA
also reads zeros beyond a tensor's edge and writes nothing there, so tiles need not divide sizes.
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
    steps = T.ceildiv(K, BLOCK_K)
    m_tiles = T.ceildiv(M, BLOCK_M)
    n_tiles = T.ceildiv(N, BLOCK_N)

    T.device_entry()
    warp = T.warp_id([4])
    pool = T.SMEMPool()
    a = pool.alloc_mma((BLOCK_M, BLOCK_K), dtype)
    b = pool.alloc_mma((BLOCK_N, BLOCK_K), dtype)
    d = pool.alloc_mma((BLOCK_M, BLOCK_N), dtype)
    loaded = pool.alloc((1,), "uint64")
    multiplied = pool.alloc((1,), "uint64")
    tmem = T.TMEMPool(pool, BLOCK_N)
    total = tmem.alloc((BLOCK_M, BLOCK_N))
    pool.commit()
    tmem.commit()
    if warp == 0 and T.ptx.elect_sync():
        T.ptx.mbarrier.init(loaded.data, 1)
        T.ptx.mbarrier.init(multiplied.data, 1)
    T.ptx.fence.mbarrier_init()
    synchronise_cta()

    m, n = T.cta_id([m_tiles, n_tiles])
    rows = slice(m * BLOCK_M, (m + 1) * BLOCK_M)
    columns = slice(n * BLOCK_N, (n + 1) * BLOCK_N)
    if warp == 0 and T.ptx.elect_sync():
        for step in range(steps):
            k = slice(step * BLOCK_K, (step + 1) * BLOCK_K)
            T.ptx.mbarrier.arrive.expect_tx(loaded.data, a.nbytes + b.nbytes)
            Tx.copy_async(a, A[rows, k], mbar=loaded.data)
            Tx.copy_async(b, B[columns, k], mbar=loaded.data)
            T.ptx.mbarrier.try_wait(loaded.data, step % 2)
            T.ptx.tcgen05.fence.after_thread_sync()
            Tx.gemm_async(total, a, b, accum=step > 0)
            T.ptx.tcgen05.commit(multiplied.data)  # arrives when the MMA has finished
            T.ptx.mbarrier.try_wait(multiplied.data, step % 2)
    synchronise_cta()

    exact = T.wg_reg_tile(BLOCK_N)
    rounded = T.wg_reg_tile(BLOCK_N, dtype)
    Tx.wg.copy_async(exact, total)
    T.ptx.tcgen05.wait.ld()
    Tx.wg.cast(rounded, exact)
    Tx.wg.copy(d, rounded)
    T.ptx.fence.proxy_async("shared::cta")  # TMA reads by another path
    synchronise_cta()
    if warp == 0 and T.ptx.elect_sync():
        Tx.copy_async(D[rows, columns], d)
        T.ptx.cp_async.bulk.commit_group()
        T.ptx.cp_async.bulk.wait_group(0)  # `d` must last until it has been read

    synchronise_cta()
    tmem.dealloc()
