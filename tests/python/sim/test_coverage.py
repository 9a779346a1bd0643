"""The simulator decodes every instruction that the language offers.

These kernels are only loaded, never run: they spell each instruction with each of its options.
"""

from __future__ import annotations

from pathlib import Path

import pytest

import warpwright as ww
from warpwright import _compiler, _simulator
from warpwright import lang as T

SCOPES = ("cta", "gpu", "sys")
DTYPES = ("int8", "uint16", "int32", "uint32", "int64", "float16", "bfloat16", "float32", "float64")


def rounded_each_way(value):
    product = T.ptx.mul(T.ptx.add(value, value, "rz"), T.ptx.sub(value, value, "rm"), "rp")
    return T.ptx.fma(product, value, value)


@T.inline
def on_any_target(x, words, shared, bar, tiles):
    value, lane = x[0], T.thread_id()
    for function in T.static((T.ptx.exp2, T.ptx.log2, T.ptx.rcp, T.ptx.rsqrt, T.ptx.tanh)):
        x[1] += function(value)
    x[2] = T.ptx.inline("mul.f32 %0, %1, %1;", value, return_type="float32")
    if T.ptx.elect_sync() or T.ptx.any_sync(-1, value > 0) or T.ptx.all_sync(-1, value > 1):
        words[0] = T.int32(T.ptx.ballot_sync(-1, value > 2))
    for mode in T.static(("idx", "bfly", "up", "down")):
        x[3] += T.ptx.shfl_sync(mode, value, 1)
    for scope in T.static(SCOPES):
        T.ptx.fence.acq_rel(scope)
        for op in T.static(("add", "min", "max")):
            words[1] = T.ptx.atom(op, words.ptr_to([2]), lane, sem="acq_rel", scope=scope)
    x[4] = T.ptx.atom("add", x.ptr_to([5]), value)
    for op in T.static(("and", "or", "xor", "exch")):
        words[1] = T.ptx.atom.bits(op, words.ptr_to([2]), lane)
    words[1] = T.ptx.atom.cas(words.ptr_to([2]), lane, lane + 1)
    x[8] = rounded_each_way(value)
    T.cuda.printf("%d %f\n", [lane, value])
    T.cuda.profile_event("erased")

    T.ptx.setmaxnreg(False, 40)
    T.ptx.griddepcontrol.wait()
    T.ptx.griddepcontrol.launch_dependents()
    T.cuda.cta_sync()
    T.cuda.warp_sync()
    T.cuda.warpgroup_sync(1)
    T.cuda.cluster_sync()
    T.ptx.bar.sync(2, 128)
    T.ptx.bar.arrive(3, 128)
    T.ptx.barrier.cluster.arrive("relaxed")
    T.ptx.barrier.cluster.wait()
    T.ptx.fence.proxy_async()
    T.ptx.fence.proxy_async("shared::cta")
    T.ptx.fence.mbarrier_init()
    T.ptx.fence.sync_restrict("release")
    T.ptx.fence.sync_restrict("acquire")

    T.ptx.mbarrier.init(bar, 1)
    T.ptx.mbarrier.try_wait(bar, 0)
    T.ptx.mbarrier.try_wait(bar, 1, sem="relaxed", scope="cluster")
    for target in T.static((bar, T.ptx.map_shared_rank(bar, 1))):
        T.ptx.mbarrier.arrive(target, 2)
        T.ptx.mbarrier.arrive.expect_tx(target, 16, sem="relaxed")

    fragment = T.alloc_local((4,), "uint32")
    total = T.alloc_local((4,), "float32")
    for trans in T.static((False, True)):
        T.ptx.ldmatrix(fragment, shared, trans)
        T.ptx.stmatrix(shared, fragment, trans)
    T.ptx.mma.m16n8k16(total, fragment, fragment[0:2], "bf16")
    T.ptx.pin(total)
    x[6] = total[0]
    T.ptx.cp_async(shared, x.ptr_to([0]), 16, lane)
    T.ptx.cp_async(shared, x.ptr_to([0]), 16, cache_policy=T.ptx.createpolicy("evict_last"))
    T.ptx.cp_async.mbarrier.arrive(bar)
    T.ptx.cp_async.commit_group()
    T.ptx.cp_async.wait_group(1)

    policy = T.ptx.createpolicy("evict_first")
    T.ptx.prefetch(x.ptr_to([0]))
    T.ptx.prefetch_tensormap(tiles)
    T.ptx.cp_async.bulk.tensor.load(shared, tiles, [0], bar, cta_mask=3, cache_policy=policy)
    T.ptx.cp_async.bulk.tensor.store(tiles, [0], shared, cache_policy=policy)
    T.ptx.cp_async.bulk.tensor.reduce(tiles, [0], shared, "add")
    T.ptx.cp_async.bulk.to_peer(
        T.ptx.map_shared_rank(shared, 1), shared, 16, T.ptx.map_shared_rank(bar, 1)
    )
    T.ptx.st_async(T.ptx.map_shared_rank(shared, 1), fragment, T.ptx.map_shared_rank(bar, 1))
    T.ptx.cp_async.bulk.commit_group()
    T.ptx.cp_async.bulk.wait_group(0, read=False)


@T.inline
def on_hopper(x, words, shared, bar, tiles):
    total = T.alloc_local((4,), "float32")
    fragment = T.alloc_local((4,), "uint32")
    descriptor = T.uint64(words[0])
    T.ptx.wgmma.fence()
    T.ptx.wgmma.mma_async(total, descriptor, descriptor, False, 8, "f16.f16", True, True)
    T.ptx.wgmma.mma_async(total, fragment, descriptor, words[1] > 0, 8, "bf16.bf16", False)
    T.ptx.wgmma.commit_group()
    T.ptx.wgmma.wait_group(0)
    x[7] = total[0]


@T.inline
def on_blackwell(x, words, shared, bar, tiles):
    cells = T.alloc_local((4,), "uint32")
    address, descriptor = T.uint32(words[0]), T.uint64(words[1])
    T.ptx.cp_async.bulk.tensor.load(shared, tiles, [0], bar, cta_group=2)
    x.vstore([10], rounded_each_way(x.vload([12], "float32x2")))
    T.ptx.tcgen05.alloc(shared, 32, 2)
    T.ptx.tcgen05.relinquish_alloc_permit(2)
    for kind in T.static(("f16", "tf32", "f8f6f4")):
        T.ptx.tcgen05.mma(address, descriptor, descriptor, address, True, kind, 2)
        T.ptx.tcgen05.mma.tmem_a(address, address, descriptor, address, words[2] > 0, kind, 2)
    for kind in T.static(("mxf8f6f4", "mxf4", "mxf4nvf4")):
        others = descriptor, address, address, address, True, kind, 2
        T.ptx.tcgen05.mma.block_scale(address, descriptor, *others)
        T.ptx.tcgen05.mma.block_scale.tmem_a(address, address, *others)
    for shape in T.static(("128x256b", "128x128b", "32x128b")):
        T.ptx.tcgen05.cp(address, descriptor, shape, 2)
    T.ptx.tcgen05.commit(bar, 2)
    T.ptx.tcgen05.commit(bar, 2, 3)
    for shape, repeats in T.static((("32x32b", 4), ("16x64b", 4), ("16x128b", 2), ("16x256b", 1))):
        T.ptx.tcgen05.ld(cells, address, shape, repeats)
        T.ptx.tcgen05.wait.ld()
        T.ptx.tcgen05.st(address, cells, shape, repeats)
        T.ptx.tcgen05.wait.st()
    T.ptx.tcgen05.fence.before_thread_sync()
    T.ptx.tcgen05.fence.after_thread_sync()
    T.ptx.tcgen05.dealloc(address, 32, 2)
    T.ptx.clusterlaunchcontrol.try_cancel(shared, bar, multicast=True)
    words[3] = T.ptx.clusterlaunchcontrol.query_cancel(shared)


def load(kernel, target):
    """Raises unless the simulator models all of the kernel's PTX."""
    return _simulator.Simulator(ww.compile(kernel, target=target)._artifact)


def test_every_instruction_of_the_language_is_spelled_here():
    text = Path(__file__).read_text()
    assert [name for name, *_ in _compiler.instructions() if f"T.{name}" not in text] == []


@pytest.mark.parametrize(("target", "own"), [("sm_90a", on_hopper), ("sm_100a", on_blackwell)])
def test_every_instruction_is_decoded(target, own):
    @T.prim_func
    def kernel(x: T.Buffer((64,), "float32"), words: T.Buffer((64,), "int32")):
        tiles = T.tensor_map(x, extents=(64,), byte_strides=(), box=(64,))
        T.device_entry()
        T.thread_id([128])
        T.cta_id_in_cluster([2])
        T.cta_id([2])
        shared = T.alloc_shared((1024,), "uint32", align=1024)
        barriers = T.alloc_shared((1,), "uint64")
        on_any_target(x, words, shared.ptr_to([0]), barriers.ptr_to([0]), tiles)
        own(x, words, shared.ptr_to([0]), barriers.ptr_to([0]), tiles)

    assert load(kernel, target) is not None


@pytest.mark.parametrize("target", ["sm_90a", "sm_100a"])
@pytest.mark.parametrize("dtype", DTYPES)
def test_what_llvm_makes_of_arithmetic_and_casts_is_decoded(target, dtype):
    @T.prim_func
    def kernel(x: T.Buffer((64,), dtype), out: T.Buffer((64,), "float32")):
        T.device_entry()
        T.thread_id([1])
        a, b = x[0], x[1]
        x[2], x[3], x[4] = a * b + a - b, T.min(a, b), T.max(T.abs(a), -b)
        x[5] = a if a < b else b
        out[63] = T.exp(T.float32(a)) + T.log(T.float32(b))
        if "float" in dtype:
            x[6], x[7], x[8] = a / b, T.sqrt(a), T.fma(a, b, a)
            x[9] = T.floor(a) + T.ceil(a) + T.round(a)
        else:
            x[6], x[7], x[8] = a // b, a % b, (a << b) ^ (a >> b) | ~a & b
        for i, other in T.static(enumerate((*DTYPES, "float8_e4m3fn", "float8_e5m2"))):
            out[i] = T.float32(T.cast(x[16 + i], other)) * T.float32(T.cast(b, other)) + out[32 + i]

    assert load(kernel, target) is not None
