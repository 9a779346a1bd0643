"""One product of tiles that threads have written, for either tensor core."""

import numpy as np

from warpwright import lang as T
from warpwright.kernels.common.barriers import synchronise_cta
from warpwright.lang import tile as Tx
from warpwright.layout import wgmma_accumulator_layout

SIZE = 128


def inputs(rng):
    a, b = rng.integers(-2, 3, (2, SIZE, SIZE)).astype(np.float16)
    return a, b, np.full((SIZE, SIZE), np.nan, np.float32)


def expected(a, b, _):
    return a.astype(np.float64) @ b.T


@T.jit
def kernel(
    A: T.Buffer((SIZE, SIZE), "float16"),
    B: T.Buffer((SIZE, SIZE), "float16"),
    D: T.Buffer((SIZE, SIZE), "float32"),
    target: T.constexpr,
):
    T.device_entry()
    thread = T.thread_id([128])
    pool = T.SMEMPool()
    a = pool.alloc_mma((SIZE, SIZE))
    b = pool.alloc_mma((SIZE, SIZE))
    Tx.cta.copy(a, A)
    Tx.cta.copy(b, B)
    T.ptx.fence.proxy_async("shared::cta")

    if target == "sm_90a":
        result = T.alloc_local((SIZE, SIZE), layout=wgmma_accumulator_layout((SIZE, SIZE)))
        T.cuda.cta_sync()
        T.ptx.wgmma.fence()
        Tx.wg.gemm_async(result, a, b)
        T.ptx.wgmma.commit_group()
        T.ptx.wgmma.wait_group(0)
        Tx.wg.copy(D, result)
    else:
        multiplied = pool.alloc((1,), "uint64")
        tmem = T.TMEMPool(pool, SIZE)
        total = tmem.alloc((SIZE, SIZE))
        tmem.commit()
        if thread == 0:
            T.ptx.mbarrier.init(multiplied.data, 1)
        T.ptx.fence.mbarrier_init()
        synchronise_cta()
        if thread == 0:
            Tx.gemm_async(total, a, b)
            T.ptx.tcgen05.commit(multiplied.data)
        T.ptx.mbarrier.try_wait(multiplied.data, 0)
        T.ptx.tcgen05.fence.after_thread_sync()
        result = T.wg_reg_tile(SIZE)
        Tx.wg.copy_async(result, total)
        T.ptx.tcgen05.wait.ld()
        Tx.wg.copy(D, result)
        synchronise_cta()
        tmem.dealloc()
