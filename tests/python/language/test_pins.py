"""Which pins stay round asynchronous registers."""

import re

import warpwright as ww
from warpwright import lang as T
from warpwright.lang import tile as Tx
from warpwright.layout import mma_shared_layout, wgmma_accumulator_layout


@T.jit
def products(out: T.Buffer((128,), "float32"), n: T.int32, body: T.constexpr):
    T.device_entry()
    thread = T.thread_id([128])
    a = T.alloc_shared((64, 16), "float16", layout=mma_shared_layout("float16", 0, (64, 16)))
    total = T.alloc_local((64, 8), layout=wgmma_accumulator_layout((64, 8)))

    def multiply(accum):
        T.ptx.wgmma.fence()
        Tx.wg.gemm_async(total, a, a[:8], accum=accum)
        T.ptx.wgmma.commit_group()

    for i in range(n):
        body(multiply, total.local(), i)
    T.ptx.wgmma.wait_group(0)
    out[thread] = total.local()[0]


def steps(body):
    text = dict(products.specialize(body=T.inline(body))._ir.stages("sm_90a"))["drop_idle_pins"]
    return " ".join(re.findall(r"T\.ptx\.(?:wgmma\.)?(pin|fence|wait_group)", text))


def test_registers_that_only_pass_from_wgmma_to_wgmma_are_pinned_once():
    def body(multiply, own, i):
        multiply(i > 0)
        T.ptx.wgmma.wait_group(1)

    assert steps(body) == "fence wait_group wait_group pin"


def test_a_write_is_held_above_the_fence_of_the_next_trip():
    def body(multiply, own, i):
        multiply(i > 0)
        T.ptx.wgmma.wait_group(0)
        if i == 3:
            own[1] *= 2

    assert steps(body) == "pin fence wait_group pin wait_group pin"


def test_a_write_that_the_next_wgmma_discards_is_not_held():
    def body(multiply, own, i):
        multiply(False)
        T.ptx.wgmma.wait_group(0)
        own[1] *= 2

    assert steps(body) == "fence wait_group pin wait_group pin"


def test_a_use_is_found_by_way_of_a_continue():
    def body(multiply, own, i):
        for j in range(i):
            own[0] = 1
            multiply(True)
            T.ptx.wgmma.wait_group(0)
            if j == 3:
                continue
            multiply(True)
            T.ptx.wgmma.wait_group(0)

    assert steps(body) == "pin fence wait_group pin fence wait_group pin wait_group pin"


def test_a_wait_does_not_pin_the_arrays_that_are_finished_with():
    @T.prim_func
    def kernel(out: T.Buffer((4, 128), "float32")):
        T.device_entry()
        thread = T.thread_id([128])
        a = T.alloc_shared((64, 16), "float16", layout=mma_shared_layout("float16", 0, (64, 16)))
        for i in T.static(range(4)):
            total = T.alloc_local((64, 8), layout=wgmma_accumulator_layout((64, 8)))
            Tx.wg.gemm_async(total, a, a[:8])
            T.ptx.wgmma.wait_group(0)
            out[i, thread] = total.local()[0]

    text = dict(kernel._ir.stages("sm_90a"))["pin_async_registers"]
    assert len(re.findall(r"wait_group.*\n.*T\.ptx\.pin.*\n(?!.*T\.ptx\.pin)", text)) == 4


def test_products_that_overwrite_one_array_have_the_same_registers():
    @T.inline
    def body(multiply, own, i):
        for _ in T.unroll(2):
            multiply(False)
            T.ptx.wgmma.wait_group(0)

    ptx = ww.compile(products.specialize(body=body), "sm_90a").ptx
    first, second = re.findall(r"wgmma\.mma_async\S* (\{.*?\})", ptx)
    assert first == second
