"""Tiles whose last axis the CTAs of a cluster divide."""

from __future__ import annotations

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from stages import read_back

from warpwright import lang as T
from warpwright.lang import tile as Tx

# Each is given a tile, or a NumPy array.
FUNCTIONS = {
    "sum": lambda x: x - x.sum(),
    "rows": lambda x: x * x.max(-1, keepdims=True) + x.min(1)[:, None],
    "columns": lambda x: x + x.sum(0),
    "argmax": lambda x: x + x.argmax(1, keepdims=True) + x.argmin(),
    "cumsum": lambda x: x.cumsum(1) + x.cumsum(0),
    "transposed": lambda x: (x.T - x.T.sum(0)).T,
}


@T.jit
def mapped(
    X: T.Buffer(("m", "n"), dtype),
    Y: T.Buffer(("m", "n"), dtype),
    function: T.constexpr,
    ctas: T.constexpr,
    width: T.constexpr,
    dtype: T.constexpr = "float32",
):
    T.device_entry()
    first = T.cluster_id([X.shape[0] // 3]) * 3
    T.cta_id_in_cluster([ctas])
    T.thread_id([64])
    x = Tx.cluster.load(X[first : first + 3, 0:width])
    Tx.cluster.store(Y[first : first + 3, 0:width], function(x))


@pytest.mark.parametrize("name", FUNCTIONS)
@pytest.mark.parametrize(("ctas", "width", "dtype"), [(4, 512, "float32"), (3, 150, "int64")])
def test_a_cluster_computes_what_numpy_does(hopper, random, poisoned, name, ctas, width, dtype):
    x, y = random((6, width - 5), dtype), poisoned((6, width - 5), dtype)
    function = FUNCTIONS[name]
    hopper(mapped.specialize(function=function, ctas=ctas, width=width, dtype=dtype), x, y)
    padded = np.pad(x, ((0, 0), (0, 5)))
    assert_array_equal(y, np.vstack([function(padded[:3]), function(padded[3:])])[:, :-5])


@T.jit
def softmax(
    X: T.Buffer(("m", "n")), Y: T.Buffer(("m", "n")), tops: T.Buffer(("m",)), ctas: T.constexpr
):
    T.device_entry()
    T.cta_id_in_cluster([ctas])
    T.thread_id([128])
    for row in range(X.shape[0]):
        x = Tx.cluster.load(X[row, 0:2048], fill=-np.inf)
        top = x.max(keepdims=True)
        e = T.exp(x - top)
        Tx.cluster.store(Y[row, 0:2048], e / e.sum())
        Tx.cluster.atomic_add(tops[row : row + 1], top)


@pytest.mark.parametrize("ctas", [1, 2, 8])
def test_reductions_follow_each_other_round_a_loop(run, random, poisoned, ctas):
    x, y, tops = random((5, 1000), "float32"), poisoned((5, 1000), "float32"), np.ones(5, "float32")
    run(softmax.specialize(ctas=ctas), x, y, tops)
    assert_allclose(y, np.exp(x) / np.exp(x).sum(1, keepdims=True), rtol=1e-5)
    assert_array_equal(tops, x.max(1) + 1)


def test_indices_count_across_the_cluster_and_a_store_is_seen_by_all(hopper, poisoned):
    @T.prim_func
    def kernel(X: T.Buffer(256, "int32"), Y: T.Buffer(256, "int32")):
        T.device_entry()
        T.cta_id_in_cluster([4])
        T.thread_id([32])
        places = Tx.cluster.arange(256)
        Tx.cluster.store(X, places * places)
        Tx.cluster.store(Y, Tx.cluster.load(X[255 - places]))

    x, y = poisoned(256, "int32"), poisoned(256, "int32")
    hopper(kernel, x, y)
    assert_array_equal(y, np.arange(256)[::-1] ** 2)


@pytest.mark.parametrize("stage", ["fuse_tiles", "lay_out_tiles", "reduce_across_clusters"])
def test_the_stages_read_back(hopper, random, poisoned, stage):
    x, y, tops = random((3, 1000), "float32"), poisoned((3, 1000), "float32"), np.ones(3, "float32")
    hopper(read_back(softmax.specialize(ctas=2), hopper.target, stage), x, y, tops)
    assert_allclose(y, np.exp(x) / np.exp(x).sum(1, keepdims=True), rtol=1e-5)
