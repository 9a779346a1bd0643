"""Elementwise operations and reductions agree with NumPy."""

from __future__ import annotations

import ml_dtypes
import numpy as np
import pytest

import warpwright as ww
from warpwright import lang as T
from warpwright._base.dtypes import numpy_dtype
from warpwright.lang import tile as Tx
from warpwright.layout import (
    R,
    S,
    TileLayout,
    laneid,
    wg_local_layout,
    wgmma_accumulator_layout,
    wid_in_wg,
)

SHAPE = 64, 32
FRAGMENT = wgmma_accumulator_layout(SHAPE)
ROWS = TileLayout(S[(4, 2, 8) : (1 @ wid_in_wg, 1, 4 @ laneid)] + R[4 : 1 @ laneid])

# Each with its meaning, and how many float32 ulps it may be from that.
OPERATIONS = {
    "zero": (lambda tx, d, a, b: tx.zero(d), lambda a, b: 0 * a, 0),
    "fill": (lambda tx, d, a, b: tx.fill(d, 2.5), lambda a, b: 0 * a + 2.5, 0),
    "add": (lambda tx, d, a, b: tx.add(d, a, b), np.add, 0),
    "sub": (lambda tx, d, a, b: tx.sub(d, 3, b), lambda a, b: 3 - b, 0),
    "mul": (lambda tx, d, a, b: tx.mul(d, a, 0.5), lambda a, b: a / 2, 0),
    "fdiv": (lambda tx, d, a, b: tx.fdiv(d, a, b), np.divide, 0),
    "maximum": (lambda tx, d, a, b: tx.maximum(d, a, b), np.maximum, 0),
    "minimum": (lambda tx, d, a, b: tx.minimum(d, a, 0), lambda a, b: np.minimum(a, 0), 0),
    "fma": (lambda tx, d, a, b: tx.fma(d, a, b, a), lambda a, b: a * b + a, 0),
    "reciprocal": (lambda tx, d, a, b: tx.reciprocal(d, b), lambda a, b: 1 / b, 0),
    "sqrt": (lambda tx, d, a, b: tx.sqrt(d, b), lambda a, b: np.sqrt(b), 0),
    "exp": (lambda tx, d, a, b: tx.exp(d, a), lambda a, b: np.exp(a), 3),
    "exp2": (lambda tx, d, a, b: tx.exp2(d, a, scale=2.0), lambda a, b: np.exp2(2 * a), 2),
    "log2": (lambda tx, d, a, b: tx.log2(d, b), lambda a, b: np.log2(b), 3),
    "silu": (lambda tx, d, a, b: tx.silu(d, a), lambda a, b: a / (1 + np.exp(-a)), 4),
}


@pytest.mark.parametrize("place", ["local", "shared"])
@pytest.mark.parametrize("name", OPERATIONS)
def test_an_operation_has_its_meaning(run, name, place, poisoned):
    operation, meaning, ulps = OPERATIONS[name]
    layout = FRAGMENT if place == "local" else None

    @T.prim_func
    def kernel(A: T.Buffer(SHAPE), B: T.Buffer(SHAPE), out: T.Buffer(SHAPE)):
        T.device_entry()
        T.warpgroup_id([1])
        a, b, d = [T.alloc_buffer(SHAPE, scope=place, layout=layout) for _ in range(3)]
        Tx.wg.copy(a, A)
        Tx.wg.copy(b, B)
        T.cuda.cta_sync()
        operation(Tx.wg, d, a, b)
        Tx.wg.copy(out, d)

    generator = np.random.default_rng(0)
    a = generator.normal(0, 4, SHAPE).astype("float32")
    b = generator.uniform(0.1, 3, SHAPE).astype("float32")
    out = poisoned(SHAPE, "float32")
    run(kernel, a, b, out)
    np.testing.assert_array_max_ulp(
        out, meaning(a.astype("float64"), b.astype("float64")).astype("float32"), ulps
    )


NARROW = ["float16", "bfloat16", "float8_e4m3fn", "float8_e5m2", "int8"]


@pytest.mark.parametrize("dtype", NARROW)
def test_casts_round_as_numpy_does_in_both_directions(run, dtype, poisoned):
    @T.prim_func
    def kernel(A: T.Buffer((128, 8)), narrow: T.Buffer((128, 8), dtype), wide: T.Buffer((128, 8))):
        T.device_entry()
        T.warpgroup_id([1])
        a, rounded, back = T.wg_reg_tile(8), T.wg_reg_tile(8, dtype), T.wg_reg_tile(8)
        Tx.wg.copy(a, A)
        Tx.wg.cast(rounded, a)
        Tx.wg.cast(back, rounded)
        Tx.wg.copy(narrow, rounded)
        Tx.wg.copy(wide, back)

    a = np.random.default_rng(0).normal(0, 20, (128, 8)).astype("float32")
    narrow, wide = poisoned((128, 8), dtype), poisoned((128, 8), "float32")
    run(kernel, a, narrow, wide)
    np.testing.assert_array_equal(narrow, a.astype(numpy_dtype(dtype)))
    np.testing.assert_array_equal(wide, narrow.astype("float32"))


def test_fp4_is_packed_two_to_a_byte(run, poisoned):
    @T.prim_func
    def kernel(A: T.Buffer((32, 8)), packed: T.Buffer((32, 4), "uint8"), wide: T.Buffer((32, 8))):
        T.device_entry()
        lane = T.thread_id([32])
        rounded = T.alloc_local((8,), "float4_e2m1fn")
        back = T.alloc_local((8,))
        Tx.cast(rounded, A[lane])
        Tx.cast(back, rounded)
        Tx.copy(packed[lane], rounded.view("uint8"))
        Tx.copy(wide[lane], back)

    a = np.random.default_rng(0).uniform(-6, 6, (32, 8)).astype("float32")
    packed, wide = poisoned((32, 4), "uint8"), poisoned((32, 8), "float32")
    assert run(kernel, a, packed, wide).resources.spill_bytes == 0
    codes = a.astype(ml_dtypes.float4_e2m1fn)
    np.testing.assert_array_equal(wide, codes.astype("float32"))
    np.testing.assert_array_equal(
        packed, codes.view("uint8")[:, ::2] | codes.view("uint8")[:, 1::2] << 4
    )


def test_rows_are_reduced_across_lanes_and_broadcast_back(run, random, poisoned):
    @T.prim_func
    def kernel(
        A: T.Buffer(SHAPE), bias: T.Buffer((32,)), out: T.Buffer(SHAPE), sums: T.Buffer((64, 1))
    ):
        T.device_entry()
        T.warpgroup_id([1])
        a = T.alloc_local(SHAPE, layout=FRAGMENT)
        row = T.alloc_local((64, 1), layout=ROWS)
        Tx.wg.copy(a, A)
        Tx.wg.max(row, a)
        Tx.wg.sub(a, a, row)
        Tx.wg.add(a, a, bias)
        Tx.wg.sum(row, a, accum=True)
        Tx.wg.copy(out, a)
        Tx.wg.copy(sums, row)

    a = np.random.default_rng(0).integers(-99, 99, SHAPE).astype("float32")
    bias, out, sums = (
        random(32, "float32"),
        poisoned(SHAPE, "float32"),
        poisoned((64, 1), "float32"),
    )
    run(kernel, a, bias, out, sums)
    largest = a.max(1, keepdims=True)
    np.testing.assert_array_equal(out, a - largest + bias)
    np.testing.assert_array_equal(sums, largest + out.sum(1, keepdims=True))


@pytest.mark.parametrize("dtype", ["float32", "int64"])
@pytest.mark.parametrize("axes", [(0,), (1,), (2,), (0, 2), (0, 1, 2)], ids=str)
@pytest.mark.parametrize(("scope", "name"), [("cta", "sum"), ("wg", "max"), ("warp", "min")])
def test_shared_tiles_are_reduced_along_any_axes(hopper, scope, name, axes, dtype):
    a = np.random.default_rng(0).integers(-999, 999, (3, 5, 37)).astype(dtype)
    expected = getattr(np, name)(a, axes, keepdims=True)

    @T.prim_func
    def kernel(A: T.Buffer(a.shape, dtype), out: T.Buffer(expected.shape, dtype)):
        T.device_entry()
        T.thread_id([32 if scope == "warp" else 128])
        tile, result = T.alloc_shared(a.shape, dtype), T.alloc_shared(expected.shape, dtype)
        Tx.cta.copy(tile, A)
        T.cuda.cta_sync()
        getattr(getattr(Tx, scope), name)(result, tile, axes=axes)
        Tx.cta.copy(out, result)

    out = np.zeros_like(expected)
    hopper(kernel, a, out)
    np.testing.assert_array_equal(out, expected)


@pytest.mark.parametrize("axes", [0, 1, -1])
def test_axes_count_the_tiles_own_dimensions(hopper, random, axes):
    @T.prim_func
    def kernel(A: T.Buffer((2, 8, 8, 3), "int32"), out: T.Buffer((8,), "int32")):
        T.device_entry()
        T.thread_id([32])
        Tx.warp.sum(out, A[1, :, :, 2], axes)

    a, out = random((2, 8, 8, 3), "int32"), np.zeros(8, "int32")
    hopper(kernel, a, out)
    np.testing.assert_array_equal(out, a[1, :, :, 2].sum(axes))


def test_booleans_are_reduced_to_booleans(hopper):
    @T.prim_func
    def kernel(A: T.Buffer((3, 2), "bool"), out: T.Buffer((3,), "bool")):
        T.device_entry()
        T.thread_id([1])
        a, rows = T.alloc_local((3, 2), "bool"), T.alloc_local((3,), "bool")
        Tx.copy(a, A)
        Tx.max(rows, a)
        Tx.copy(out, rows)

    out = np.ones(3, bool)
    hopper(kernel, np.array([[0, 1], [0, 0], [1, 1]], bool), out)
    assert out.tolist() == [True, False, True]


@pytest.mark.parametrize(
    ("operation", "a", "dtype", "result_dtype", "expected"),
    [
        (lambda d, a: Tx.mul(d, a, 0.1), 1, "float64", "float64", 0.1),
        (lambda d, a: Tx.mul(d, a, 3.0), 2**24 + 1, "int32", "int32", 3 * 2**24 + 3),
        (lambda d, a: Tx.fill(d, 1e9 + 1), 0, "int32", "int32", 10**9 + 1),
        (lambda d, a: Tx.maximum(d, a, 0), -5, "int32", "uint32", 0),
        (lambda d, a: Tx.sub(d, a, a), 70000, "int32", "float16", 0),
        (lambda d, a: Tx.mul(d, a, 0.5), 5, "int32", "float32", 2.5),
        (lambda d, a: Tx.cast(d, a), -2.75, "float32", "int32", -2),
        (lambda d, a: Tx.add(d, a, 1), True, "bool", "float16", 2),
    ],
)
def test_mixed_types_lose_nothing_on_the_way(hopper, operation, a, dtype, result_dtype, expected):
    @T.prim_func
    def kernel(A: T.Buffer((16,), dtype), out: T.Buffer((16,), result_dtype)):
        T.device_entry()
        T.thread_id([1])
        operation(out, A)

    out = np.ones(16, result_dtype)
    hopper(kernel, np.full(16, a, dtype), out)
    assert out.tolist() == [expected] * 16


def test_a_rounding_mode_is_honoured(run):
    @T.prim_func
    def kernel(A: T.Buffer((4,))):
        T.device_entry()
        T.thread_id([1])
        a = T.alloc_local((4,))
        Tx.add(a, A, 2.0**23, rounding_mode="rm")
        Tx.sub(a, a, 2.0**23)
        Tx.copy(A, a)

    a = np.array([0.9, 1.5, 2.5, 7.99], "float32")
    run(kernel, a)
    assert a.tolist() == [0, 1, 2, 7]


def test_overlapping_registers_are_all_read_before_any_is_written(run):
    @T.prim_func
    def kernel(A: T.Buffer((8,), "int32")):
        T.device_entry()
        T.thread_id([1])
        a = T.alloc_local((8,), "int32")
        Tx.copy(a, A)
        Tx.add(a[1:8], a[0:7], 10)
        Tx.copy(A, a)

    a = np.arange(8, dtype="int32")
    run(kernel, a)
    assert a.tolist() == [0, 10, 11, 12, 13, 14, 15, 16]


def test_operands_in_different_threads_are_refused():
    @T.prim_func
    def kernel():
        T.device_entry()
        T.warpgroup_id([1])
        fragment = T.alloc_local((128, 32), layout=wgmma_accumulator_layout((128, 32)))
        rows = T.alloc_local((128, 32), layout=wg_local_layout(32))
        Tx.wg.cast(rows, fragment)

    with pytest.raises(
        ww.CompileError, match="fragment and rows put an element in different threads"
    ):
        ww.compile(kernel, "sm_90a")
