"""A persistent, warp-specialised GEMM for sm_100a, with every barrier in view."""

import numpy as np

from warpwright import lang as T
from warpwright.kernels.common.barriers import synchronise_cta
from warpwright.lang import tile as Tx
from warpwright.pipeline import MBarrier, PipelineState, TCGen05Bar, TMABar
from warpwright.scheduler import ClusterPersistentScheduler2D

ROWS, COLUMNS, DEPTH = 128, 32, 32
TILES, STEPS, STAGES = 4, 5, 2


def inputs(rng):
    a = rng.integers(-2, 3, (TILES * ROWS, STEPS * DEPTH)).astype(np.float16)
    b = rng.integers(-2, 3, (COLUMNS, STEPS * DEPTH)).astype(np.float16)
    return a, b, np.full((TILES * ROWS, COLUMNS), np.nan, np.float32)


def expected(a, b, _):
    return a.astype(np.float64) @ b.T


@T.prim_func
def kernel(
    A: T.Buffer((TILES * ROWS, STEPS * DEPTH), "float16"),
    B: T.Buffer((COLUMNS, STEPS * DEPTH), "float16"),
    D: T.Buffer((TILES * ROWS, COLUMNS), "float32"),
):
    T.device_entry()
    pool = T.SMEMPool()
    a = pool.alloc_mma((STAGES, ROWS, DEPTH))
    b = pool.alloc_mma((STAGES, COLUMNS, DEPTH))
    staging = pool.alloc_mma((ROWS, COLUMNS), "float32")
    full = TMABar(pool, STAGES)
    empty = TCGen05Bar(pool, STAGES)
    multiplied = TCGen05Bar(pool, 1)
    unloaded = MBarrier(pool, 1)
    tmem = T.TMEMPool(pool, COLUMNS)
    total = tmem.alloc((ROWS, COLUMNS))
    pool.commit()
    tmem.commit()
    full.init(1)
    empty.init(1)
    multiplied.init(1)
    unloaded.init(128)
    tiles = ClusterPersistentScheduler2D("tiles", TILES, 1, 1)
    tiles.init(T.cta_id([1]))
    T.ptx.fence.mbarrier_init()
    synchronise_cta()

    with T.role("loader"):
        filling = PipelineState(STAGES, phase=1)
        if T.ptx.elect_sync():
            while tiles.valid():
                rows = slice(tiles.m_idx * ROWS, (tiles.m_idx + 1) * ROWS)
                for load in range(STEPS):
                    k = slice(load * DEPTH, (load + 1) * DEPTH)
                    empty.wait(filling.stage, filling.phase)
                    full.arrive(filling.stage, a[0].nbytes + b[0].nbytes)
                    Tx.copy_async(a[filling.stage], A[rows, k], mbar=full.ptr_to([filling.stage]))
                    Tx.copy_async(b[filling.stage], B[:, k], mbar=full.ptr_to([filling.stage]))
                    filling.advance()
                tiles.next_tile()

    with T.role("mma"):
        draining = PipelineState(STAGES, phase=0)
        issues = T.ptx.elect_sync()
        for m, _ in tiles:
            unloaded.wait(0, (m + 1) % 2)
            for step in range(STEPS):
                if issues:
                    full.wait(draining.stage, draining.phase)
                    T.ptx.tcgen05.fence.after_thread_sync()
                    Tx.gemm_async(total, a[draining.stage], b[draining.stage], accum=step > 0)
                    empty.arrive(draining.stage)
                draining.advance()
            T.cuda.warp_sync()
            if issues:
                multiplied.arrive(0)

    with T.role("math", warps=4) as math:
        for m, _ in tiles:
            multiplied.wait(0, m % 2)
            T.ptx.tcgen05.fence.after_thread_sync()
            row = T.wg_reg_tile(COLUMNS)
            Tx.wg.copy_async(row, total)
            T.ptx.tcgen05.wait.ld()
            T.ptx.tcgen05.fence.before_thread_sync()
            unloaded.arrive(0)

            Tx.wg.copy(staging, row)
            T.ptx.fence.proxy_async("shared::cta")
            T.cuda.warpgroup_sync(1)
            if math.thread == 0:
                Tx.copy_async(D[m * ROWS : (m + 1) * ROWS, :], staging)
                T.ptx.cp_async.bulk.commit_group()
                T.ptx.cp_async.bulk.wait_group(0)
            T.cuda.warpgroup_sync(2)

    synchronise_cta()
    tmem.dealloc()
