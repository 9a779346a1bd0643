"""Ops on the arrays of CuPy and JAX."""

import os

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import warpwright as ww
from warpwright import ops

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")


def calls(random):
    """For each op, some NumPy arrays and options."""
    q, k = random((2, 3, 4, 64), "bfloat16"), random((2, 300, 2, 64), "bfloat16")
    a, b = random((33, 20), "float16"), random((2, 20, 9), "float16")
    weights = random((3, 16, 20), "float16") / 8
    return [
        (ops.matmul, (a, b), {}),
        (ops.attention, (q, k, k), {"causal": True}),
        (ops.decode_attention, (q, k, k, np.array([300, 9], "int32")), {}),
        (ops.grouped_matmul, (a, b, np.array([5, 30], "int32")), {}),
        (
            ops.moe,
            (a, random((33, 3), "float32"), weights, weights, weights.mT.copy()),
            {"top_k": 2},
        ),
    ]


def assert_agrees(result, op, arrays, options):
    expected = op(*arrays, **options, target="sm_90a")
    assert result.dtype == expected.dtype
    np.testing.assert_allclose(result.astype(float), expected.astype(float), rtol=0.02, atol=0.02)


@pytest.mark.gpu
def test_ops_on_cupy_arrays_give_cupy_arrays(random):
    cupy = pytest.importorskip("cupy")
    for op, arrays, options in calls(random):
        result = op(*map(cupy.asarray, arrays), **options)
        assert type(result) is cupy.ndarray
        assert_agrees(result.get(), op, arrays, options)


@pytest.mark.gpu
def test_an_op_runs_in_its_turn_on_cupys_current_stream():
    cupy = pytest.importorskip("cupy")
    a, out = cupy.zeros((2, 256, 256), "float16")
    busy = cupy.ones(2**27, "float32")

    def queue(value):
        for _ in range(300):
            cupy.add(busy, 1, out=busy)
        a.fill(value)
        ops.matmul(a, a, out=out)

    queue(2)  # so that nothing compiles below, while the GPU runs ahead
    cupy.cuda.Device().synchronize()
    with cupy.cuda.Stream(non_blocking=True) as stream:
        queue(1)
        assert not stream.done
        assert_array_equal(out.get(), 256)


@pytest.fixture(params=["cpu", pytest.param("gpu", marks=pytest.mark.gpu)])
def jax(request):
    jax = pytest.importorskip("jax")
    with jax.default_device(jax.devices(request.param)[0]):
        yield jax


def test_ops_on_jax_arrays_give_jax_arrays(jax, random):
    for op, arrays, options in calls(random):
        given = list(map(jax.numpy.asarray, arrays))
        result = op(*given, **options)
        assert result.devices() == given[0].devices()
        assert_agrees(np.asarray(result), op, arrays, options)


def test_an_op_waits_for_jax_to_finish_its_arguments(jax):
    count = jax.jit(lambda x: jax.lax.fori_loop(0, 2000, lambda _, x: x + 1, x) / 1000)
    a = count(jax.numpy.zeros((64, 64), "float16"))
    assert_array_equal(ops.matmul(a, a), 256)


def test_what_jax_cannot_do_is_refused(jax):
    a = jax.numpy.ones((8, 8), "float16")
    with pytest.raises(ww.ArgumentError, match="JAX cannot trace it"):
        jax.jit(ops.matmul)(a, a)
    with pytest.raises(ww.ArgumentError, match="takes no out"):
        ops.matmul(a, a, a)
