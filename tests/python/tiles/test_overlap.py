"""A result that overlaps a source is what NumPy's would be, or the call is refused."""

from __future__ import annotations

import numpy as np
import pytest

import warpwright as ww
from warpwright import lang as T
from warpwright.lang import tile as Tx


class NumPy:
    """The tile operations that these tests use."""

    def __init__(self):
        self.add, self.sub = (lambda d, a, b, f=f: f(a, b, out=d) for f in (np.add, np.subtract))

    def copy(self, dst, src):
        dst[...] = src.copy()

    def sum(self, dst, src, axes):
        dst[...] = src.sum(axes)


# Each is given the operations, a square, its transpose, a flat view, and the run-time number 1.
OPERATIONS = {
    "rows": lambda tx, x, t, flat, one: tx.copy(x[1:32], x[0:31]),
    "columns": lambda tx, x, t, flat, one: tx.add(x[:, 1:32], 1, x[:, 0:31]),
    "run-time": lambda tx, x, t, flat, one: tx.copy(x[one : one + 31], x[one - 1 : one + 30]),
    "transposed": lambda tx, x, t, flat, one: tx.add(x, x, t),
    "flat": lambda tx, x, t, flat, one: tx.copy(flat[3:35], x[0]),
    "broadcast": lambda tx, x, t, flat, one: tx.sub(x, x, x[:, 0:1]),
    "element": lambda tx, x, t, flat, one: tx.sub(x, x, x[0, 1]),
    "reduction": lambda tx, x, t, flat, one: tx.sum(x[31], x, axes=1),
}


@pytest.mark.parametrize(
    ("scope", "place"), [("thread", "global"), ("cta", "global"), ("wg", "pool")]
)
@pytest.mark.parametrize("name", OPERATIONS)
def test_all_is_read_before_anything_is_written(hopper, name, scope, place):
    @T.prim_func
    def kernel(X: T.Buffer((32, 32), "int32"), one: T.int32):
        T.device_entry()
        T.thread_id([1 if scope == "thread" else 128])
        if place == "global":
            OPERATIONS[name](getattr(Tx, scope), X, X.permute(1, 0), X.view(1024), one)
        else:
            pool = T.SMEMPool()
            x = pool.alloc((32, 32), "int32")
            pool.move_base_to(0)
            flat = pool.alloc(1024, "int32")
            Tx.cta.copy(x, X)
            T.cuda.cta_sync()
            OPERATIONS[name](getattr(Tx, scope), x, x.permute(1, 0), flat, one)
            T.cuda.cta_sync()
            Tx.cta.copy(X, x)

    found = np.arange(1024, dtype="int32").reshape(32, 32)
    x = found.copy()
    OPERATIONS[name](NumPy(), x, x.T, x.ravel(), 1)
    hopper(kernel, found, 1)
    np.testing.assert_array_equal(found, x)


def test_a_start_is_read_before_the_operation_changes_it(hopper):
    @T.prim_func
    def kernel(X: T.Buffer((256,), "int32")):
        T.device_entry()
        T.thread_id([64])
        Tx.cta.fill(X[X[0] : X[0] + 200], 9)

    x = np.zeros(256, "int32")
    hopper(kernel, x)
    assert x.tolist() == [9] * 200 + [0] * 56


def test_tiles_that_are_the_same_or_apart_need_no_barrier_between_loads_and_stores(hopper, random):
    @T.prim_func
    def kernel(X: T.Buffer(("n", 2, 256), "int32")):
        T.device_entry()
        row = T.cta_id([X.shape[0]])
        T.thread_id([64])
        Tx.cta.add(X[row, 0], X[row, 0], X[row, 1])

    x = random((3, 2, 256), "int32")
    expected = x.sum(1)
    assert hopper(kernel, x).ptx.count("bar.sync") == 1
    np.testing.assert_array_equal(x[:, 0], expected)


@T.jit
def on_two(
    X: T.Buffer(("m", 16), "int32", strides=("x_pitch", 1)),
    Y: T.Buffer(("n", 16), "int32", strides=("y_pitch", 1)),
    operation: T.constexpr,
):
    T.device_entry()
    T.thread_id([1])
    operation(X, Y)


def tile_in_step(X, Y):
    Tx.add(Y[0:4], X[0:4], 1)


@T.inline
def loop_in_step(X, Y):
    for row in range(4):
        for j in T.vectorized(16):
            Y[row, j] = X[row, j] + 1


def tile_shifted(X, Y):
    Tx.add(Y[1:4], X[0:3], 1)


@T.inline
def loop_rereading(X, Y):
    for j in T.vectorized(16):
        Y[0, j] = 1
        Y[1, j] = X[0, j]


@pytest.mark.parametrize("operation", [tile_in_step, loop_in_step], ids=["tile", "loop"])
def test_two_arguments_may_be_one_tensor_or_interleave_but_not_overlap_in_part(operation):
    kernel, parent = on_two.specialize(operation=operation), np.zeros((8, 32), "int32")
    kernel(parent[:4, :16], parent[:4, :16])
    kernel(parent[:4, :16], parent[:4, 16:])
    kernel(parent[0::2, 16:], parent[1::2, 16:])
    assert parent[:, ::16].T.tolist() == [[1, 1, 1, 1, 0, 0, 0, 0], [2, 3, 2, 3, 0, 1, 0, 1]]
    for y in (parent[:4, 12:28], parent[3:7, :16], parent[::2, :16]):
        with pytest.raises(ww.ArgumentError, match="Y overlaps X, but needs to be the very same"):
            kernel(parent[:4, :16], y)


@pytest.mark.parametrize("operation", [tile_shifted, loop_rereading], ids=["tile", "loop"])
def test_one_tensor_is_refused_for_two_arguments_where_that_would_be_wrong(operation, tmp_path):
    ww.compile(on_two.specialize(operation=operation), "sm_90a").save(tmp_path / "kernel.wwk")
    x = np.zeros((4, 16), "int32")
    with pytest.raises(ww.ArgumentError, match="Y overlaps X, but needs to lie apart"):
        ww.load(tmp_path / "kernel.wwk")(x, x)


def test_arguments_that_no_operation_joins_may_overlap():
    @T.inline
    def running(X, Y):
        for row in range(4):
            Y[row, 0] = X[row, 0] + 1

    x = np.zeros((5, 16), "int32")
    on_two(x[:4], x[1:], operation=running)
    assert x[:, 0].tolist() == [0, 1, 2, 3, 4]


def test_a_vectorized_loop_keeps_its_order_through_any_view(hopper):
    @T.inline
    def running(X, Y):
        row = T.decl_buffer((16,), "int32", X.data)
        for j in T.vectorized(8):
            X[0, j + 4] = row[j] + 1

    x = np.zeros((1, 16), "int32")
    hopper(on_two.specialize(operation=running), x, x.copy())
    assert x[0].tolist() == [0] * 4 + [1] * 4 + [2] * 4 + [0] * 4


def test_a_kernel_may_ask_for_disjoint_tensors_itself():
    @T.prim_func
    def kernel(X: T.Buffer((8,)), Y: T.Buffer((16,), "float16")):
        T.assert_disjoint(X, Y)
        T.device_entry()
        T.thread_id([1])

    x = np.zeros(16, "float32")
    kernel(x[:8], x[8:].view("float16"))
    with pytest.raises(ww.ArgumentError, match="X overlaps Y"):
        kernel(x[:8], x[4:12].view("float16"))


def test_a_product_in_tensor_memory_may_not_overwrite_its_operand():
    @T.prim_func
    def kernel():
        T.device_entry()
        T.thread_id([1])
        pool = T.SMEMPool()
        b, tmem = pool.alloc_mma((64, 64), "float16"), T.TMEMPool(pool)
        total = tmem.alloc((128, 64))
        tmem.move_base_to(48)
        a = tmem.alloc((128, 64), "float16")
        Tx.gemm_async(total, a, b)

    with pytest.raises(ww.CompileError, match="writes total while it reads a"):
        ww.compile(kernel, "sm_100a")
