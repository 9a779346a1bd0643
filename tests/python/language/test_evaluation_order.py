"""Operands are read from left to right, even when a later one changes an earlier one."""

import numpy as np

from warpwright import lang as T


@T.inline
def bumped(x):
    x[0] += 1
    now: T.let = x[0]
    return now


@T.inline
def pair_inline(a, b):
    return a * 100 + b


def pair(a, b):
    return a * 100 + b


def test_no_operand_sees_the_effects_of_a_later_one(hopper):
    @T.prim_func
    def kernel(x: T.Buffer((1,), "int32"), y: T.Buffer((6,), "int32")):
        T.device_entry()
        T.thread_id([1])
        y[0] = T.min(x[0], bumped(x))
        y[1] = min(x[0], bumped(x))
        y[2] = pair(x[0], b=bumped(x))
        first, second = x[0], bumped(x)
        y[3] = pair(first, second)
        y[4] = T.vector(x[0], T.ptx.atom("add", x.data, 1))[0]
        y[5] = pair_inline(x[0], bumped(x))

    x, y = np.ones(1, "int32"), np.zeros(6, "int32")
    hopper(kernel, x, y)
    assert y.tolist() == [1, 2, 304, 405, 5, 607]
