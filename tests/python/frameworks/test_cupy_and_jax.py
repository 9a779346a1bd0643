"""What is particular to the arrays of CuPy and JAX. test_conformance.py runs each op on them."""

import os

import pytest
from numpy.testing import assert_array_equal

import warpwright as ww
from warpwright import ops

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")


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
