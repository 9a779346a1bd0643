"""Reductions and scans over a warp's lanes."""

from __future__ import annotations

import numpy as np
import pytest

from warpwright import lang as T


@T.jit
def combine(
    x: T.Buffer((64,), dtype), out: T.Buffer((3, 64), dtype), dtype: T.constexpr, op: T.constexpr
):
    T.device_entry()
    me = T.thread_id([64])
    out[0, me] = T.warp_scan(x[me], op)
    out[1, me] = T.warp_reduce(x[me], op)
    out[2, me] = T.warp_reduce(x[me], op, width=4)


@pytest.mark.parametrize(
    ("dtype", "op", "ufunc"),
    [("int32", "sum", np.add), ("int64", "max", np.maximum), ("float16", "min", np.minimum)],
)
def test_lanes_combine_as_numpy_does(hopper, random, poisoned, dtype, op, ufunc):
    x, out = random(64, dtype), poisoned((3, 64), dtype)
    hopper(combine.specialize(dtype=dtype, op=op), x, out)
    assert (out[0] == ufunc.accumulate(x.reshape(2, 32), axis=1).ravel()).all()
    for row, width in ((1, 32), (2, 4)):
        assert (out[row] == ufunc.reduce(x.reshape(-1, width), axis=1).repeat(width)).all()


def test_a_sum_of_narrow_floats_is_rounded_once(hopper, poisoned):
    x = np.array([2048] + [1] * 31 + [30_000, 30_000, -30_000, -30_000] * 8, "float16")
    out, rows = poisoned((3, 64), "float16"), x.astype("float32").reshape(2, 32)
    hopper(combine.specialize(dtype="float16", op="sum"), x, out)
    assert (out[0] == rows.cumsum(1).ravel().astype("float16")).all()
    assert (out[1] == rows.sum(1).repeat(32).astype("float16")).all()
