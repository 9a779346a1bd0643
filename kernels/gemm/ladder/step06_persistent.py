"""Step 6: persistent CTAs.

One CTA on each SM takes tile after tile, so barriers and tensor memory are set up once. The order
of the tiles is now ours too: the scheduler goes through groups of rows, so that the tiles in flight
share their operands in L2. The ring does not restart: its laps run on from one tile to the next.
"""

from __future__ import annotations

from warpwright import lang as T
from warpwright.kernels.common.barriers import synchronise_cta
from warpwright.lang import tile as Tx
from warpwright.scheduler import ClusterPersistentScheduler2D

BLOCK_M = 128  # one row for each lane of tensor memory
BLOCK_N = 128
BLOCK_K = 64  # 128 bytes, the widest row that can be swizzled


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
    assert stages >= 2, "one stage loads while another is multiplied"
    steps = T.ceildiv(K, BLOCK_K)
    m_tiles = T.ceildiv(M, BLOCK_M)
    n_tiles = T.ceildiv(N, BLOCK_N)
    ctas = T.min(m_tiles * n_tiles, T.sm_count())

    T.device_entry()
    warp = T.warp_id([4])
    pool = T.SMEMPool()
    a = pool.alloc_mma((stages, BLOCK_M, BLOCK_K), dtype)
    b = pool.alloc_mma((stages, BLOCK_N, BLOCK_K), dtype)
    d = pool.alloc_mma((BLOCK_M, BLOCK_N), dtype)
    full = pool.alloc((stages,), "uint64")
    empty = pool.alloc((stages,), "uint64")
    multiplied = pool.alloc((1,), "uint64")
    tmem = T.TMEMPool(pool, BLOCK_N)
    total = tmem.alloc((BLOCK_M, BLOCK_N))
    pool.commit()
    tmem.commit()
    if warp == 0 and T.ptx.elect_sync():
        for stage in T.unroll(stages):
            T.ptx.mbarrier.init(full.ptr_to([stage]), 1)
            T.ptx.mbarrier.init(empty.ptr_to([stage]), 1)
        T.ptx.mbarrier.init(multiplied.data, 1)
    tiles = ClusterPersistentScheduler2D("tiles", m_tiles, n_tiles, ctas)
    tiles.init(T.cta_id([ctas]))
    T.ptx.fence.mbarrier_init()
    synchronise_cta()

    loads = 0
    multiplies = 0

    def load(rows: slice, columns: slice, step: T.Expr) -> None:
        nonlocal loads
        stage, lap = loads % stages, loads // stages
        k = slice(step * BLOCK_K, (step + 1) * BLOCK_K)
        # This waits for the lap before. A new barrier acts as though lap -1 were over.
        T.ptx.mbarrier.try_wait(empty.ptr_to([stage]), (lap - 1) % 2)
        T.ptx.mbarrier.arrive.expect_tx(full.ptr_to([stage]), a[0].nbytes + b[0].nbytes)
        Tx.copy_async(a[stage], A[rows, k], mbar=full.ptr_to([stage]))
        Tx.copy_async(b[stage], B[columns, k], mbar=full.ptr_to([stage]))
        loads += 1

    def multiply(step: T.Expr) -> None:
        nonlocal multiplies
        stage, lap = multiplies % stages, multiplies // stages
        T.ptx.mbarrier.try_wait(full.ptr_to([stage]), lap % 2)
        T.ptx.tcgen05.fence.after_thread_sync()
        Tx.gemm_async(total, a[stage], b[stage], accum=step > 0)
        T.ptx.tcgen05.commit(empty.ptr_to([stage]))
        multiplies += 1

    phase = 0
    for m, n in tiles:
        rows = slice(m * BLOCK_M, (m + 1) * BLOCK_M)
        columns = slice(n * BLOCK_N, (n + 1) * BLOCK_N)
        if warp == 0 and T.ptx.elect_sync():
            ahead: T.let = stages - 1  # so that a load never waits for the MMA just issued
            for step in range(T.min(ahead, steps)):
                load(rows, columns, step)
            for step in range(steps):
                multiply(step)
                if step + ahead < steps:
                    load(rows, columns, step + ahead)
            T.ptx.tcgen05.commit(multiplied.data)  # arrives when every MMA has finished
        T.ptx.mbarrier.try_wait(multiplied.data, phase)
        phase ^= 1
        T.ptx.tcgen05.fence.after_thread_sync()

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
        synchronise_cta()  # the next tile overwrites `d`

    tmem.dealloc()
