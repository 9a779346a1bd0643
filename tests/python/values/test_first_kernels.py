"""A norm and a product, as a user first writes them."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from stages import TILE_PASSES, read_back

import warpwright as ww
from warpwright import lang as T
from warpwright.lang import tile as Tx


@T.jit
def rms_norm(
    X: T.Buffer(("rows", "n"), "bfloat16"),
    W: T.Buffer(("n",), "bfloat16"),
    Y: T.Buffer(("rows", "n"), "bfloat16"),
    block: T.constexpr,
):
    rows, n = X.shape
    assert n <= block
    T.device_entry()
    row = T.cta_id([rows])
    T.thread_id([256])
    x = Tx.cta.load(X[row, 0:block], fill=0, dtype="float32")
    w = Tx.cta.load(W[0:block], fill=0, dtype="float32")
    Tx.cta.store(Y[row, 0:block], x * w * T.rsqrt((x * x).sum() / n + 1e-6))


@T.prim_func
def product(
    A: T.Buffer(("M", "K"), "float16"),
    B: T.Buffer(("K", "N"), "float16"),
    D: T.Buffer(("M", "N"), "float16"),
):
    T.device_entry()
    i, j = T.cta_id([T.ceildiv(A.shape[0], 128), T.ceildiv(B.shape[1], 128)])
    T.thread_id([256])
    total = Tx.cta.zeros((128, 128), "float32")
    for k in T.pipelined(T.ceildiv(A.shape[1], 64), stages=3):
        a = Tx.cta.load(A[i * 128 : i * 128 + 128, k * 64 : k * 64 + 64], fill=0)
        b = Tx.cta.load(B[k * 64 : k * 64 + 64, j * 128 : j * 128 + 128], fill=0)
        total += a @ b
    Tx.cta.store(D[i * 128 : i * 128 + 128, j * 128 : j * 128 + 128], total)


@pytest.mark.parametrize(("n", "block"), [(2048, 2048), (1001, 1024), (5, 3000)])
def test_the_norm(run, random, poisoned, n, block):
    x, w, y = random((3, n), "bfloat16"), random(n, "bfloat16"), poisoned((3, n), "bfloat16")
    run.as_called(rms_norm.specialize(block=block), x, w, y)
    x, w = x.astype(float), w.astype(float)
    expected = x * w / np.sqrt((x * x).mean(1, keepdims=True) + 1e-6)
    assert_allclose(y.astype(float), expected, rtol=2**-8)


@pytest.mark.parametrize(("m", "n", "k"), [(130, 72, 264), (7, 129, 65), (8, 8, 0)])
def test_the_product(any_target, random, poisoned, m, n, k):
    a, b, d = random((m, k), "float16"), random((k, n), "float16"), poisoned((m, n), "float16")
    any_target.as_called(product, a, b, d)
    assert_array_equal(d, a.astype("float32") @ b)


@pytest.mark.parametrize(
    ("target", "multiplies", "loads"),
    [
        ("sm_80", "mma.sync", "cp.async.cg"),
        ("sm_90a", "wgmma.mma_async", "cp.async.bulk.tensor"),
        ("sm_100a", "tcgen05.mma", "cp.async.bulk.tensor"),
        ("sm_120", "mma.sync", "cp.async.bulk.tensor"),
    ],
)
def test_the_product_takes_the_targets_own_units(random, target, multiplies, loads):
    compiled = ww.compile(product, target, like=[random((256, 256), "float16")] * 3)
    assert multiplies in compiled.ptx
    assert loads in compiled.ptx
    assert "ld.global" not in compiled.ptx
    assert compiled.resources.notices == ()


@pytest.mark.parametrize("stage", [*TILE_PASSES, "pipeline_loops", "cheapen_division"])
def test_a_printed_stage_is_a_kernel_that_works(run, random, poisoned, stage):
    a, b = random((70, 200), "float16"), random((200, 40), "float16")
    d = poisoned((70, 40), "float16")
    run(read_back(product, run.target, stage, like=(a, b, d)), a, b, d)
    assert_array_equal(d, a.astype("float32") @ b)
