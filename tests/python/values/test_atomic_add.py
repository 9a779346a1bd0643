"""Tx.cta.atomic_add, in each dtype and the widest instructions that are safe."""

from __future__ import annotations

import re

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import warpwright as ww
from warpwright import lang as T
from warpwright.lang import tile as Tx


@T.jit
def total(X: T.Buffer((3, 16, 64), dtype), Y: T.Buffer(("m", "n"), dtype), dtype: T.constexpr):
    T.device_entry()
    part = T.cta_id([3])
    T.thread_id([64])
    Tx.cta.atomic_add(Y[0:16, 0:64], Tx.cta.load(X[part]))


@pytest.mark.parametrize("columns", [56, 61])
@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64", "int32", "int64"])
def test_ctas_add_into_one_tensor(ampere_and_hopper, random, dtype, columns):
    x, y = random((3, 16, 64), dtype), random((15, columns), dtype)
    expected = y.astype(int) + x.astype(int).sum(0)[:15, :columns]
    ampere_and_hopper(total.specialize(dtype=dtype), x, y)
    assert_array_equal(y.astype(int), expected)


@pytest.mark.parametrize(
    ("dtype", "columns", "target", "form"),
    [
        ("float32", 64, "sm_90a", "v4.f32"),
        ("float32", 62, "sm_90a", "v2.f32"),
        ("float32", 64, "sm_80", "f32"),
        ("bfloat16", 64, "sm_100a", "noftz.v4.bf16x2"),
        ("bfloat16", 61, "sm_90a", "noftz.bf16"),
        ("float16", 64, "sm_80", "noftz.f16x2"),
    ],
)
def test_the_widest_aligned_instruction_is_taken(random, dtype, columns, target, form):
    arguments = random((3, 16, 64), dtype), random((16, columns), dtype)
    compiled = ww.compile(total.specialize(dtype=dtype), target, like=arguments)
    assert set(re.findall(r"red\S*\.add\.(\S+)", compiled.ptx)) == {form}


@pytest.mark.parametrize("dtype", ["bfloat16", "int64"])
def test_indices_may_repeat_or_miss(ampere_and_hopper, random, dtype):
    @T.prim_func
    def kernel(
        X: T.Buffer((24, 8), dtype), rows: T.Buffer(24, "int32"), Y: T.Buffer((4, 8), dtype)
    ):
        T.device_entry()
        T.thread_id([64])
        Tx.cta.atomic_add(Y[Tx.cta.load(rows), 0:8], Tx.cta.load(X))

    x, rows, y = random((24, 8), dtype), random(24, "int32"), np.zeros((4, 8), dtype)
    ampere_and_hopper(kernel, x, rows, y)
    assert_array_equal(y.astype(int), [x[rows == i].astype(int).sum(0) for i in range(4)])


@pytest.mark.parametrize("n", [16, 13])
def test_warps_add_into_shared_memory(ampere_and_hopper, random, n):
    @T.prim_func
    def kernel(X: T.Buffer((4, 16, n), "bfloat16"), Y: T.Buffer((16, n), "bfloat16")):
        T.device_entry()
        warp = T.warp_id([4])
        sums = T.alloc_shared((16, n), "bfloat16")
        Tx.cta.store(sums, 0)
        Tx.warp.atomic_add(sums, Tx.warp.load(X[warp]))
        Tx.cta.store(Y, Tx.cta.load(sums))

    x, y = random((4, 16, n), "bfloat16"), random((16, n), "bfloat16")
    ampere_and_hopper(kernel, x, y)
    assert_array_equal(y.astype(int), x.astype(int).sum(0))


def test_a_product_is_split_along_its_depth(run, random):
    @T.prim_func
    def kernel(A: T.Buffer((64, 96), "float16"), D: T.Buffer((64, 64), "float16")):
        T.device_entry()
        k = T.cta_id([3]) * 32
        T.thread_id([128])
        a = Tx.cta.load(A[:, k : k + 32])
        Tx.cta.atomic_add(D, a @ a.T)

    a, d = random((64, 96), "float16"), np.zeros((64, 64), "float16")
    run(kernel, a, d)
    assert_array_equal(d, a @ a.T)


def test_a_pipeline_loads_what_was_added(run, random, poisoned):
    @T.prim_func
    def kernel(A: T.Buffer((64, 128), "float16"), D: T.Buffer((64, 64))):
        T.device_entry()
        T.thread_id([128])
        Tx.cta.atomic_add(A, 1)
        total = Tx.cta.zeros((64, 64))
        for k in T.pipelined(0, 128, 64):
            a = Tx.cta.load(A[:, k : k + 64])
            total += a @ a.T
        Tx.cta.store(D, total)

    a, d = random((64, 128), "float16"), poisoned((64, 64), "float32")
    expected = (a.astype("float32") + 1) @ (a.T + 1)
    run(kernel, a, d)
    assert_array_equal(d, expected)
