"""Atomics, acquire loads and release stores."""

from __future__ import annotations

import numpy as np
import pytest
from exercising import exercises
from numpy.testing import assert_array_equal

import warpwright as ww
from warpwright import lang as T
from warpwright._base.dtypes import numpy_dtype


@T.jit
def combine(
    x: T.Buffer(64, dtype),
    cell: T.Buffer(1, dtype),
    op: T.constexpr,
    dtype: T.constexpr,
    sem: T.constexpr,
    scope: T.constexpr,
    space: T.constexpr,
):
    T.device_entry()
    thread = T.thread_id([64])
    place = cell if space == "global" else T.alloc_shared(1, dtype)
    if thread == 0:
        place[0] = cell[0]
    T.cuda.cta_sync()
    x[thread] = T.ptx.atom(op, place.data, x[thread], sem, scope)
    T.cuda.cta_sync()
    if thread == 0:
        cell[0] = place[0]


ATOMICS = [
    {"op": "add", "dtype": "float32", "sem": "relaxed", "scope": "gpu"},
    {"op": "min", "dtype": "int32", "sem": "acquire", "scope": "cta"},
    {"op": "max", "dtype": "uint32", "sem": "release", "scope": "sys"},
    {"op": "add", "dtype": "uint64", "sem": "acq_rel", "scope": "gpu"},
]


@T.jit
def reduce(
    x: T.Buffer(64, dtype),
    cell: T.Buffer(1, dtype),
    op: T.constexpr,
    dtype: T.constexpr,
    sem: T.constexpr,
    scope: T.constexpr,
    space: T.constexpr,
):
    T.device_entry()
    thread = T.thread_id([64])
    place = cell if space == "global" else T.alloc_shared(1, dtype)
    if thread == 0:
        place[0] = cell[0]
    T.cuda.cta_sync()
    T.ptx.red(op, place.data, x[thread], "release" if sem == "release" else "relaxed", scope)
    T.cuda.cta_sync()
    if thread == 0:
        cell[0] = place[0]


@exercises(reduce, cases=ATOMICS, space=["shared", "global"])
def test_a_reduction_loses_no_term(kernel):
    combined = {"add": np.add, "min": np.minimum, "max": np.maximum}[kernel.op]
    x = (np.random.default_rng(0).permutation(64) - 20).astype(kernel.dtype)
    for _, end in kernel.results(x, np.array([7], kernel.dtype)):
        assert end[0] == combined.reduce(x, initial=7)


@exercises(combine, cases=ATOMICS, space=["shared", "global"])
def test_atomics_take_turns_and_give_what_was_there(kernel):
    combined = {"add": np.add, "min": np.minimum, "max": np.maximum}[kernel.op]
    # The negative ones tell a signed comparison from an unsigned one.
    x = (np.random.default_rng(0).permutation(64) - 20).astype(kernel.dtype)
    start = np.array([7], kernel.dtype)
    for before, end in kernel.results(x, start):
        assert end[0] == combined.reduce([*start, *x])
        # Whatever the order, each value left behind is the next that is found.
        assert sorted([*before, *end]) == sorted([*start, *combined(before, x)])


@T.jit
def swap(
    x: T.Buffer(4, dtype),
    cell: T.Buffer(1, dtype),
    op: T.constexpr,
    dtype: T.constexpr,
    space: T.constexpr,
    sem: T.constexpr,
    scope: T.constexpr,
):
    T.device_entry()
    T.thread_id([1])
    place = cell if space == "global" else T.alloc_shared(1, dtype)
    place[0] = cell[0]
    x[0] = T.ptx.atom.cas(place.data, x[0], x[1], sem, scope)
    x[1] = T.ptx.atom.cas(place.data, x[0], x[2], sem, scope)
    x[2] = T.ptx.atom.bits(op, place.data, x[3], sem, scope)
    cell[0] = place[0]


BITWISE = [
    case | {"op": op} for case, op in zip(ATOMICS, ("exch", "and", "or", "xor"), strict=True)
]


@exercises(swap, cases=BITWISE, space=["shared", "global"])
def test_a_swap_happens_only_where_it_was_expected_and_bits_combine(kernel):
    combined = {"exch": 10, "and": 12 & 10, "or": 12 | 10, "xor": 12 ^ 10}[kernel.op]
    for x, cell in kernel.results(
        np.array([1, 2, 12, 10], kernel.dtype), np.array([7], kernel.dtype)
    ):
        assert [*x[:3], *cell] == [7, 7, 12, combined]


@T.jit
def add_runs(
    x: T.Buffer((4, 8), dtype.split("x")[0]),
    sums: T.Buffer((2, 8), dtype.split("x")[0]),
    dtype: T.constexpr,
    space: T.constexpr,
):
    T.device_entry()
    T.thread_id([1])
    place = sums if space == "global" else T.alloc_shared(sums.shape, sums.dtype)
    T.tile.copy(place, sums)
    for i in range(4):
        T.ptx.red("add", place.ptr_to([0, 0]), x.vload([i, 0], dtype))
        x.vstore([i, 0], T.ptx.atom("add", place.ptr_to([1, 0]), x.vload([i, 0], dtype)))
    T.tile.copy(sums, place)


WORDS = ["float64", "float16", "float16x2", "bfloat16", "bfloat16x2"]
VECTORS = ["float32x2", "float32x4", "float16x4", "float16x8", "bfloat16x4", "bfloat16x8"]
RUNS = [{"dtype": dtype, "space": "shared"} for dtype in WORDS]
RUNS += [{"dtype": dtype, "space": "global"} for dtype in WORDS + VECTORS]


@exercises(add_runs, cases=RUNS)
def test_each_lane_of_a_vector_is_added(kernel):
    dtype, _, lanes = kernel.dtype.partition("x")
    x = np.arange(32).reshape(4, 8)
    is_used = np.arange(8) < int(lanes or 1)
    for before, sums in kernel.results(x.astype(numpy_dtype(dtype)), np.ones((2, 8), dtype)):
        assert_array_equal(sums.astype(int), [1 + x.sum(0) * is_used] * 2)
        assert_array_equal(before.astype(int), np.where(is_used, 1 + x.cumsum(0) - x, x))


@pytest.mark.parametrize("dtype", VECTORS)
def test_vectors_are_added_alike_on_a_gpu(hopper, dtype):
    scalar, lanes = dtype.split("x")
    x, sums = np.ones((4, 8), scalar), np.zeros((2, 8), scalar)
    hopper(add_runs.specialize(dtype=dtype, space="global"), x, sums)
    assert_array_equal(sums[:, : int(lanes)].astype(int), 4)
    assert_array_equal(x[:, : int(lanes)].astype(int).T, [range(4)] * int(lanes))


@pytest.mark.parametrize("dtype", ["bfloat16", "float32x4"])
def test_the_wide_forms_need_hopper(dtype):
    with pytest.raises(ww.CompileError, match="red of these operands is not available"):
        ww.compile(add_runs.specialize(dtype=dtype, space="global"), "sm_80")


@T.jit
def hand_over(
    x: T.Buffer(2, "int32"),
    flag: T.Buffer(1, dtype),
    dtype: T.constexpr,
    scope: T.constexpr,
    space: T.constexpr,
    sems: T.constexpr = ("release", "acquire"),
    fences: T.constexpr = False,
):
    T.device_entry()
    thread = T.thread_id([64])
    place = flag if space == "global" else T.alloc_shared(1, dtype)
    if thread == 0:
        place[0] = 0
    T.cuda.cta_sync()
    if thread == 32:
        x[0] = 5
        T.ptx.fence.acq_rel(scope, pred=fences)
        T.ptx.st(place.data, T.cast(2, dtype), sems[0], scope)
    if thread == 0:
        seen = T.cast(0, dtype)
        while seen == 0:
            seen = T.ptx.ld(place.data, dtype, sems[1], scope)
        T.ptx.fence.acq_rel(scope, pred=fences)
        x[1] = x[0] + T.int32(seen)


FLAGS = [
    {"dtype": "int32", "scope": "cta"},
    {"dtype": "uint32", "scope": "gpu"},
    {"dtype": "float32", "scope": "sys"},
    {"dtype": "int64", "scope": "gpu"},
    {"dtype": "uint64", "scope": "gpu", "sems": ("relaxed", "relaxed"), "fences": True},
]


@exercises(hand_over, cases=FLAGS, space=["shared", "global"])
def test_an_acquire_sees_what_came_before_the_release(kernel):
    for x, _ in kernel.results(np.zeros(2, np.int32), np.zeros(1, kernel.dtype)):
        assert x.tolist() == [5, 7]


@pytest.mark.parametrize("space", ["shared", "global"])
def test_a_flag_is_awaited_alike_on_a_gpu(hopper, space):
    x = np.zeros(2, np.int32)
    hopper(hand_over.specialize(dtype="int64", scope="gpu", space=space), x, np.zeros(1, np.int64))
    assert x.tolist() == [5, 7]


@pytest.mark.parametrize("sems", [("relaxed", "acquire"), ("release", "relaxed")])
def test_a_relaxed_flag_orders_nothing(sems):
    kernel = hand_over.specialize(dtype="int32", scope="gpu", space="global", sems=sems)
    run = ww.compile(kernel, "sm_90a").simulate
    [race] = run(np.zeros(2, np.int32), np.zeros(1, np.int32), on_error="continue").findings
    assert "race on x[0]" in str(race)
