"""Step 1: one tile, along the path that every later step takes.

The threads copy A and B to shared memory. One of them asks the tensor core for the product, which
appears in tensor memory some time later, and an mbarrier says when. Each thread then reads one row
of it into registers, rounds it and stores it.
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
    A: T.Buffer((BLOCK_M, BLOCK_K), dtype),
    B: T.Buffer((BLOCK_N, BLOCK_K), dtype),
    D: T.Buffer((BLOCK_M, BLOCK_N), dtype),
    dtype: T.constexpr = "float16",
) -> None:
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

    Tx.cta.copy(a, A)
    Tx.cta.copy(b, B)
    T.ptx.fence.proxy_async("shared::cta")  # the tensor core reads by another path
    synchronise_cta()
    if warp == 0 and T.ptx.elect_sync():
        Tx.gemm_async(total, a, b)
        T.ptx.tcgen05.commit(multiplied.data)  # arrives when the MMA has finished
    T.ptx.mbarrier.try_wait(multiplied.data, 0)
    T.ptx.tcgen05.fence.after_thread_sync()

    exact = T.wg_reg_tile(BLOCK_N)
    rounded = T.wg_reg_tile(BLOCK_N, dtype)
    Tx.wg.copy_async(exact, total)
    T.ptx.tcgen05.wait.ld()
    Tx.wg.cast(rounded, exact)
    Tx.wg.copy(D, rounded)

    synchronise_cta()
    tmem.dealloc()
