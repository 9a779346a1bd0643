"""A persistent, warp-specialised GEMM for sm_90a, with every barrier in view."""

import numpy as np

from warpwright import lang as T
from warpwright.lang import tile as Tx
from warpwright.layout import wgmma_accumulator_layout
from warpwright.pipeline import MBarrier, PipelineState, TMABar
from warpwright.scheduler import ClusterPersistentScheduler2D

ROWS, COLUMNS, DEPTH = 64, 32, 32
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
    empty = MBarrier(pool, STAGES)
    pool.commit()
    full.init(1)
    empty.init(128)
    tiles = ClusterPersistentScheduler2D("tiles", TILES, 1, 1)
    tiles.init(T.cta_id([1]))
    T.ptx.fence.mbarrier_init()
    T.cuda.cta_sync()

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

    with T.role("math", warps=4) as math:
        draining = PipelineState(STAGES, phase=0)
        for m, _ in tiles:
            total = T.alloc_local((ROWS, COLUMNS), layout=wgmma_accumulator_layout((ROWS, COLUMNS)))
            for step in range(STEPS):
                full.wait(draining.stage, draining.phase)
                T.ptx.wgmma.fence()
                Tx.wg.gemm_async(total, a[draining.stage], b[draining.stage], accum=step > 0)
                T.ptx.wgmma.commit_group()
                T.ptx.wgmma.wait_group(0)
                empty.arrive(draining.stage)
                draining.advance()

            Tx.wg.copy(staging, total)
            T.ptx.fence.proxy_async("shared::cta")
            T.cuda.warpgroup_sync(1)
            if math.thread == 0:
                Tx.copy_async(D[m * ROWS : (m + 1) * ROWS, :], staging)
                T.ptx.cp_async.bulk.commit_group()
                T.ptx.cp_async.bulk.wait_group(0)
            T.cuda.warpgroup_sync(2)
