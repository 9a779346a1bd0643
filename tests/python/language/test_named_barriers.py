"""Named barriers are allocated, and keep clear of those that a kernel numbers itself."""

import re

import numpy as np
import pytest

import warpwright as ww
from warpwright import lang as T


@T.jit
def hand_over(out: T.Buffer((2, 128), "int32"), number: T.int32, own: T.constexpr):
    """The first two warps meet by `own`, while two warpgroups use allocated barriers."""
    T.device_entry()
    passed = T.alloc_shared((2, 128), "int32")
    with T.role("other", warps=2):
        own(number)
    with T.role("math", warps=8) as math:
        group, thread = math.warpgroup, math.thread % 128
        ready = T.cuda.alloc_barrier(2)
        passed[group, thread] = math.thread
        T.cuda.warpgroup_sync()
        out[group, thread] = passed[group, 127 - thread]
        T.ptx.bar.arrive(ready + group, 256)
        T.ptx.bar.sync(ready + 1 - group, 256)
        out[group, thread] += 1000 * passed[1 - group, thread]


OWN = {
    "constants": (lambda n: [T.ptx.bar.sync(i, 64) for i in (1, 3, 5)], 6),
    "a range": (lambda n: T.ptx.bar.sync(1 + n % 4, 64), 5),
    "inline": (lambda n: T.ptx.inline("bar.sync 1, 64; barrier.sync %0, 64;", n % 2 + 2), 4),
    "anything": (lambda n: T.ptx.bar.sync(n, 64), 9),
}


@pytest.mark.parametrize("name", OWN)
def test_allocated_barriers_avoid_the_kernels_own(hopper, name):
    own, first_free = OWN[name]
    kernel, out = hand_over.specialize(own=own), np.zeros((2, 128), "int32")
    hopper(kernel, out, 1)
    threads = np.arange(256).reshape(2, 128)
    np.testing.assert_array_equal(out, threads[:, ::-1] + 1000 * threads[::-1])
    numbered = dict(kernel._ir.stages("sm_90a"))["allocate_barriers"]
    # The role's warpgroups are the CTA's second and third.
    assert re.search(rf"warpgroup_sync\(.* // 4 \+ {first_free - 1}\)", numbered)


def test_a_run_time_number_that_is_an_allocated_one_traps():
    with pytest.raises(ww.KernelError, match="allocated for another use"):
        hand_over(np.zeros((2, 128), "int32"), 10, own=OWN["anything"][0])


def test_the_copies_of_an_unrolled_loop_share_a_barrier():
    @T.prim_func
    def kernel():
        T.device_entry()
        T.thread_id([64])
        for _ in T.unroll(20):
            T.ptx.bar.sync(T.cuda.alloc_barrier(), 64)

    assert len(set(re.findall(r"bar.sync .*", ww.compile(kernel, "sm_90a").ptx))) == 1


def test_running_out_of_barriers_is_an_error_at_the_request():
    @T.prim_func
    def kernel():
        T.device_entry()
        T.thread_id([64])
        T.ptx.bar.sync(T.cuda.alloc_barrier(12), 64)
        T.ptx.bar.sync(T.cuda.alloc_barrier(4), 64)

    with pytest.raises(ww.CompileError, match=r"(?s)4 more of a CTA's 16.*alloc_barrier\(4\)"):
        ww.compile(kernel, "sm_90a")
