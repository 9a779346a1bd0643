"""A GEMM and an attention kernel for sm_100a, in the TIRx that both TVM and Warpwright read."""

# ruff: noqa: SIM102 - TVM's `and` does not keep an election out of the other warps

import tvm
from tvm.backend.cuda.lang.pipeline import MBarrier, PipelineState, TCGen05Bar, TMABar
from tvm.backend.cuda.lang.tile_scheduler import ClusterPersistentScheduler2D
from tvm.script import tirx as T
from tvm.script.tirx import tile as Tx

TILE = 128
DEPTH = 64
STAGES = 4
HALF = "float16"


@T.inline
def synchronise():
    T.ptx.tcgen05.fence.before_thread_sync()
    T.cuda.cta_sync()
    T.ptx.tcgen05.fence.after_thread_sync()


def gemm(M, N, K, ctas=2):
    """D = A @ B.T: persistent, with a loader, an MMA thread and two accumulators in turn."""

    @T.prim_func
    def kernel(A: T.Buffer((M, K), HALF), B: T.Buffer((N, K), HALF), D: T.Buffer((M, N), HALF)):
        T.device_entry()
        cta = T.cta_id([ctas])
        group = T.warpgroup_id([2])
        warp = T.warp_id_in_wg([4])
        lane = T.lane_id([32])
        pool = T.SMEMPool()
        address = pool.alloc((1,), "uint32")
        pool.move_base_to(8)
        loaded = TMABar(pool, STAGES)
        used = TCGen05Bar(pool, STAGES)
        summed = TCGen05Bar(pool, 2)
        stored = MBarrier(pool, 2)
        a = pool.alloc_tcgen05_mma_AB((STAGES, TILE, DEPTH), HALF)
        b = pool.alloc_tcgen05_mma_AB((STAGES, TILE, DEPTH), HALF)
        d = pool.alloc_tcgen05_mma_AB((TILE, TILE), HALF)
        pool.commit()
        tmem = T.TMEMPool(pool, tmem_addr=address)
        totals = tmem.alloc((TILE, 2 * TILE), "float32")
        tmem.commit()
        loaded.init(1)
        used.init(1)
        summed.init(1)
        stored.init(128)
        tiles = ClusterPersistentScheduler2D("tiles", M // TILE, N // TILE, ctas)
        tiles.init(cta)
        m = T.meta_var(tiles.m_idx * TILE)
        n = T.meta_var(tiles.n_idx * TILE)
        T.ptx.fence.mbarrier_init()
        synchronise()

        if group == 1 and warp == 0:
            slot = PipelineState(STAGES, 1)
            if T.ptx.elect_sync():
                while tiles.valid():
                    for step in range(K // DEPTH):
                        k = step * DEPTH
                        used.wait(slot.stage, slot.phase)
                        loaded.arrive(slot.stage, 4 * TILE * DEPTH)
                        tma = T.meta_var(
                            {"dispatch": "tma_auto", "mbar": loaded.ptr_to([slot.stage])}
                        )
                        Tx.copy_async(a[slot.stage, :, :], A[m : m + TILE, k : k + DEPTH], **tma)
                        Tx.copy_async(b[slot.stage, :, :], B[n : n + TILE, k : k + DEPTH], **tma)
                        slot.advance()
                    tiles.next_tile()
        elif group == 1 and warp == 1:
            slot = PipelineState(STAGES, 0)
            turn = PipelineState(2, 1)
            if T.ptx.elect_sync():
                while tiles.valid():
                    stored.wait(turn.stage, turn.phase)
                    for step in range(K // DEPTH):
                        loaded.wait(slot.stage, slot.phase)
                        T.ptx.tcgen05.fence.after_thread_sync()
                        Tx.gemm_async(
                            totals[:, turn.stage * TILE : turn.stage * TILE + TILE],
                            a[slot.stage, :, :],
                            b[slot.stage, :, :],
                            accum=step > 0,
                            dispatch="tcgen05",
                        )
                        used.arrive(slot.stage)
                        slot.advance()
                    summed.arrive(turn.stage)
                    turn.advance()
                    tiles.next_tile()
        elif group == 0:
            turn = PipelineState(2, 0)
            total = T.wg_reg_tile(TILE)
            rounded = T.wg_reg_tile(TILE, HALF)
            while tiles.valid():
                summed.wait(turn.stage, turn.phase)
                T.ptx.tcgen05.fence.after_thread_sync()
                Tx.wg.copy_async(
                    total[:, :], totals[:, turn.stage * TILE : turn.stage * TILE + TILE]
                )
                T.ptx.tcgen05.wait.ld()
                T.ptx.tcgen05.fence.before_thread_sync()
                stored.arrive(turn.stage)
                Tx.wg.cast(rounded[:, :], total[:, :])
                Tx.wg.copy(d[:, :], rounded[:, :])
                T.ptx.fence.proxy_async("shared::cta")
                T.cuda.warpgroup_sync(1)
                if warp == 0 and lane == 0:
                    Tx.copy_async(D[m : m + TILE, n : n + TILE], d[:, :], dispatch="tma_auto")
                    T.ptx.cp_async.bulk.commit_group()
                    T.ptx.cp_async.bulk.wait_group(0)
                T.cuda.warpgroup_sync(1)
                turn.advance()
                tiles.next_tile()
        synchronise()
        tmem.dealloc()

    return kernel


def attention(length):
    """Out = softmax(Q @ K.T) @ V for one head of 128, in base 2, with an online softmax."""
    Head = T.Buffer((length, TILE), HALF)

    @T.prim_func
    def kernel(Q: Head, K: Head, V: Head, Out: Head):
        T.device_entry()
        cta = T.cta_id([length // TILE])
        T.warpgroup_id([1])
        warp = T.warp_id_in_wg([4])
        T.lane_id([32])
        pool = T.SMEMPool()
        address = pool.alloc((1,), "uint32")
        pool.move_base_to(8)
        loaded = TMABar(pool, 1)
        scored = TCGen05Bar(pool, 1)
        weighed = TCGen05Bar(pool, 1)
        q = pool.alloc_tcgen05_mma_AB((TILE, TILE), HALF)
        k = pool.alloc_tcgen05_mma_AB((TILE, TILE), HALF)
        v = pool.alloc_tcgen05_mma_AB((TILE, TILE), HALF)
        p = pool.alloc_tcgen05_mma_AB((TILE, TILE), HALF)
        pool.commit()
        tmem = T.TMEMPool(pool, tmem_addr=address)
        product = tmem.alloc((TILE, TILE), "float32")
        tmem.commit()
        loaded.init(1)
        scored.init(1)
        weighed.init(1)
        Tx.cta.copy(q[:, :], Q[cta * TILE : cta * TILE + TILE, :])
        T.ptx.fence.proxy_async("shared::cta")
        T.ptx.fence.mbarrier_init()

        part = T.wg_reg_tile(TILE)
        total = T.wg_reg_tile(TILE)
        rounded = T.wg_reg_tile(TILE, HALF)
        row = part.local()
        sums = total.local()
        largest: T.float32 = -1e30
        weight: T.float32 = 0.0
        for i in T.unroll(TILE):
            sums[i] = T.float32(0)
        for step in range(length // TILE):
            synchronise()
            if warp == 0:
                if T.ptx.elect_sync():
                    loaded.arrive(0, 4 * TILE * TILE)
                    tma = T.meta_var({"dispatch": "tma_auto", "mbar": loaded.ptr_to([0])})
                    Tx.copy_async(k[:, :], K[step * TILE : step * TILE + TILE, :], **tma)
                    Tx.copy_async(v[:, :], V[step * TILE : step * TILE + TILE, :], **tma)
                    loaded.wait(0, step % 2)
                    Tx.gemm_async(product[:, :], q[:, :], k[:, :], dispatch="tcgen05")
                    scored.arrive(0)
            scored.wait(0, step % 2)
            T.ptx.tcgen05.fence.after_thread_sync()
            Tx.wg.copy_async(part[:, :], product[:, :])
            T.ptx.tcgen05.wait.ld()
            earlier = largest
            for i in T.unroll(TILE):
                largest = T.max(largest, row[i])
            decay = T.ptx.exp2(earlier - largest)
            weight = weight * decay
            for i in T.unroll(TILE):
                row[i] = T.ptx.exp2(row[i] - largest)
                weight = weight + row[i]
            Tx.wg.cast(rounded[:, :], part[:, :])
            Tx.wg.copy(p[:, :], rounded[:, :])
            T.ptx.fence.proxy_async("shared::cta")
            synchronise()
            if warp == 0:
                if T.ptx.elect_sync():
                    Tx.gemm_async(product[:, :], p[:, :], v[:, :], transB=True, dispatch="tcgen05")
                    weighed.arrive(0)
            weighed.wait(0, step % 2)
            T.ptx.tcgen05.fence.after_thread_sync()
            Tx.wg.copy_async(part[:, :], product[:, :])
            T.ptx.tcgen05.wait.ld()
            for i in T.unroll(TILE):
                sums[i] = sums[i] * decay + row[i]
        inverse = T.ptx.rcp(weight)
        for i in T.unroll(TILE):
            sums[i] = sums[i] * inverse
        Tx.wg.cast(rounded[:, :], total[:, :])
        Tx.wg.copy(Out[cta * TILE : cta * TILE + TILE, :], rounded[:, :])
        synchronise()
        tmem.dealloc()

    return kernel


def build(kernel):
    with tvm.target.Target({"kind": "cuda", "arch": "sm_100a"}) as target:
        return tvm.compile(tvm.IRModule({"main": kernel}), target=target, tir_pipeline="tirx")
