"""`@pytest.mark.gpu` skips a test without a GPU; `gpu("sm_90a")` asks for one that suits."""

import os
import tempfile

import numpy as np
import pytest

import warpwright as ww
from warpwright._base.devices import current_gpu
from warpwright._base.dtypes import numpy_dtype


def pytest_configure(config):
    """Each process has an empty cache, from before collection, when modules already compile."""
    cache = tempfile.TemporaryDirectory(prefix="warpwright-tests-")
    config.add_cleanup(cache.cleanup)
    os.environ["WARPWRIGHT_CACHE_DIR"] = cache.name
    os.environ.pop("WARPWRIGHT_CACHE_MB", None)
    os.environ["WARPWRIGHT_VERIFY_PASSES"] = "1"


def pytest_runtest_setup(item):
    for marker in item.iter_markers("gpu"):
        gpu = current_gpu()
        if gpu is None:
            pytest.skip("needs a GPU, and this machine has none")
        for target in marker.args:
            if not gpu.runs(target):
                pytest.skip(f"needs a GPU that runs {target}, and this machine's is {gpu.target}")


class Machine:
    """Runs a kernel on NumPy arrays: in the simulator, where it must be clean, or on the GPU."""

    def __init__(self, target, gpu=None):
        self.target = target
        self.gpu = gpu

    def __call__(self, kernel, *args, like=None):
        compiled = ww.compile(kernel, self.target, like=like)
        if self.gpu:
            compiled._run_on_copies(self.gpu, *args)
        else:
            assert compiled.simulate(*args, sm_count=4).findings == []
        return compiled

    def as_called(self, kernel, *args):
        """Specialised to these arguments."""
        return self(kernel, *args, like=args)


def _machines(*targets):
    simulated = [pytest.param((target, False), id=target) for target in targets]
    real = [pytest.param((t, True), id=f"{t}-gpu", marks=pytest.mark.gpu(t)) for t in targets]

    @pytest.fixture(params=simulated + real)
    def machine(request):
        target, is_real = request.param
        return Machine(target, current_gpu() if is_real else None)

    return machine


run = _machines("sm_90a", "sm_100a")
hopper = _machines("sm_90a")
blackwell = _machines("sm_100a")
ampere_and_hopper = _machines("sm_80", "sm_90a")
any_target = _machines("sm_80", "sm_90a", "sm_100a", "sm_120")


@pytest.fixture(
    params=[
        ("cpu", "sm_89"),
        ("cpu", "sm_90a"),
        ("cpu", "sm_100a"),
        pytest.param(("cuda", None), marks=pytest.mark.gpu),
        pytest.param(("cuda", "sm_89"), marks=pytest.mark.gpu("sm_89")),
    ],
    ids=str,
)
def place(request):
    """Where an op runs: the device of its torch tensors, and its target."""
    return request.param


@pytest.fixture
def random():
    """Small integers, which every dtype holds and multiplies exactly."""
    generator = np.random.default_rng(0)
    return lambda shape, dtype: generator.integers(-4, 5, shape).astype(numpy_dtype(dtype))


@pytest.fixture
def poisoned():
    """An output in which every element that is not written shows."""
    return lambda shape, dtype: np.full(shape, 99 if "int" in dtype else np.nan, numpy_dtype(dtype))
