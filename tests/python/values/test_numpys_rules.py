"""What the random programs leave out: types, fractions, NaN, three dimensions, and variables."""

from __future__ import annotations

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from warpwright import lang as T
from warpwright.lang import tile as Tx


@T.jit
def mapped(
    X: T.Buffer(shape, dtype),
    Y: T.Buffer(result, "float64"),
    function: T.constexpr,
    shape: T.constexpr,
    dtype: T.constexpr,
    result: T.constexpr,
):
    T.device_entry()
    T.thread_id([64])
    Tx.cta.store(Y, function(Tx.cta.load(X)))


def applied(run, function, x, result):
    y = np.full(result or 1, 99.0)
    run(
        mapped.specialize(function=function, shape=x.shape, dtype=x.dtype.name, result=y.shape),
        x,
        y,
    )
    return y


SHAPED = {
    "middle": lambda x: x.sum(1),
    "two axes": lambda x: x.max((0, 2), keepdims=True),
    "mean": lambda x: x - x.mean(1, keepdims=True),
    "reversed": lambda x: x.T.cumsum(1),
    "new axes": lambda x: x.sum(0)[None, ..., None] * x.sum((0, 1))[:, None],
    "flat argmax": lambda x: x.T.argmax(),
    "booleans": lambda x: ((x > 0) & ~(x == 3)).sum(-1),
    "powers": lambda x: x**2 - abs(x),
    "vector product": lambda x: x.sum(0) @ x.sum((0, 1)),
}


@pytest.mark.parametrize("name", SHAPED)
def test_three_dimensions(hopper, random, name):
    x = random((3, 4, 10), "float32")
    expected = SHAPED[name](x)
    assert_array_equal(applied(hopper, SHAPED[name], x, expected.shape), expected)


@pytest.mark.parametrize(
    ("dtype", "function", "result"),
    [
        ("float16", lambda x: x * 0.5, "float16"),
        ("float16", lambda x: x.sum(0), "float32"),
        ("bfloat16", lambda x: x.max(0), "bfloat16"),
        ("int8", lambda x: x.cumsum(0), "int32"),
        ("int8", lambda x: x @ x, "int32"),
        ("int32", lambda x: x * 0.5, "float32"),
        ("int32", lambda x: x.mean(0), "float32"),
        ("float16", lambda x: x @ x, "float32"),
        ("float64", lambda x: x @ x, "float64"),
        ("float32", lambda x: x > 0, "bool"),
    ],
)
def test_types_combine_as_scalars_do(dtype, function, result):
    found = []

    @T.prim_func
    def kernel(X: T.Buffer((16, 16), dtype)):
        T.device_entry()
        T.thread_id([32])
        found.append(function(Tx.cta.load(X)).dtype)

    assert found == [result]


def test_a_product_of_float32_is_exact_unless_tf32_is_asked_for(run):
    x = np.eye(64, dtype="float32") * (1 + 2**-11 - 2**-12)
    assert_array_equal(applied(run, lambda x: x @ x, x, x.shape), x @ x)
    assert_array_equal(applied(run, lambda x: Tx.dot(x, x, tf32=True), x, x.shape), np.eye(64))


def test_scalar_functions_take_tiles(hopper):
    x = np.linspace(0.1, 3, 70, dtype="float32")

    def function(x):
        return T.tanh(x) + T.sin(x) * T.rsqrt(x) + T.fma(x, x, T.log(x)) + T.ptx.exp2(x)

    expected = np.tanh(x) + np.sin(x) / x**0.5 + x * x + np.log(x) + 2**x
    assert_allclose(applied(hopper, function, x, x.shape), expected, atol=1e-5)


def test_padding_and_nan_never_win(hopper):
    x = np.array([[-3, np.nan, -2, -2, -5], [np.nan] * 5, [-np.inf] * 5], "float32")
    assert_array_equal(applied(hopper, lambda x: x.max(1), x, 3), [-2, np.nan, -np.inf])
    assert_array_equal(applied(hopper, lambda x: x.argmax(1), x, 3), [2, 0, 0])


def test_tiles_are_assigned_as_scalars_are(run, random):
    @T.prim_func
    def kernel(X: T.Buffer((2, 8, 8)), n: T.int32):
        T.device_entry()
        T.thread_id([32])
        old, new = Tx.cta.load(X[0]), Tx.cta.load(X[1])
        first, total = old, 0
        for i in range(n):
            old, new = new, old + new.T
            total = total + (old if i % 2 == 0 else first)
        Tx.cta.store(X[0], total + first)
        Tx.cta.store(X[1], new)

    x = random((2, 8, 8), "float32")
    (old, new), total = x.copy(), 0
    first = old
    for i in range(5):
        old, new = new, old + new.T
        total = total + (old if i % 2 == 0 else first)
    run(kernel, x, 5)
    assert_array_equal(x, [total + first, new])


def test_tiles_of_indices_pick_as_numpys_do(hopper, random, poisoned):
    @T.prim_func
    def kernel(
        X: T.Buffer((6, 7, 8)), rows: T.Buffer(5, "int32"), Y: T.Buffer((5, 7)), Z: T.Buffer((6, 8))
    ):
        T.device_entry()
        T.thread_id([32])
        i = Tx.cta.load(rows)
        Tx.cta.store(Y, Tx.cta.load(X[i, :, i + 1]))
        Tx.cta.store(Z[i[:, None], 7 - Tx.cta.arange(8)], Tx.cta.load(X[0:5, 0, :]))

    x, rows = random((6, 7, 8), "float32"), np.array([4, 0, 5, 2, 1], "int32")
    y, z = poisoned((5, 7), "float32"), np.zeros((6, 8), "float32")
    hopper(kernel, x, rows, y, z)
    assert_array_equal(y, x[rows, :, rows + 1])
    assert_array_equal(z[rows, ::-1], x[:5, 0])
    assert not z[3].any()
