"""Runs an op on NumPy arrays, on every machine, over many features at little cost."""

from itertools import combinations

import ml_dtypes
import numpy as np
import pytest

import warpwright as ww

EPSILON = {"float16": 2.0**-10, "bfloat16": 2.0**-7}


def to_torch(array, device):
    """A copy with the same strides, also within a tuple. What is no array stays as it is."""
    import torch

    if not isinstance(array, np.ndarray):
        return tuple(to_torch(each, device) for each in array) if type(array) is tuple else array
    size = array.itemsize
    strides = [step // size for step in array.strides]
    span = 1 + sum((n - 1) * step for n, step in zip(array.shape, strides, strict=True))
    words = array.view(f"int{8 * size}")
    flat = np.lib.stride_tricks.as_strided(words, (span if array.size else 0,), (size,))
    storage = torch.from_numpy(flat.copy()).to(device).view(getattr(torch, str(array.dtype)))
    return storage.as_strided(array.shape, strides)


def on_gpu(array):
    return to_torch(array, "cuda")


def to_numpy(tensor):
    import torch

    if isinstance(tensor, tuple):
        return tuple(map(to_numpy, tensor))
    name = str(tensor.dtype).removeprefix("torch.").replace("float4_e2m1fn_x2", "uint8")
    bits = tensor.view(getattr(torch, f"int{8 * tensor.itemsize}")).cpu().numpy()
    return bits.view(getattr(ml_dtypes, name, name))


class Machine:
    """Calls an op on NumPy arrays: in the simulator, where it must be clean, or on the GPU."""

    def __init__(self, target, is_real=False):
        self.target, self.is_real = target, is_real

    def __call__(self, op, *args, **options):
        if self.is_real:
            options = {name: on_gpu(value) for name, value in options.items()}
            return to_numpy(op(*on_gpu(args), **options, target=self.target))
        with ww.record() as runs:
            result = op(*args, **options, target=self.target)
        assert [finding for run in runs for finding in run.findings] == []
        return result

    def __repr__(self):
        return f"{self.target or 'own'}-gpu" if self.is_real else self.target


def on_every_machine(op):
    """A fixture that runs `op`, and gives a tuple of its results."""

    simulated = map(Machine, ("sm_86", "sm_90a", "sm_100a"))
    real = [pytest.param(Machine(None, True), marks=pytest.mark.gpu)]
    real.append(pytest.param(Machine("sm_86", True), marks=pytest.mark.gpu("sm_86")))

    @pytest.fixture(params=[*simulated, *real], ids=repr)
    def fixture(request):
        def call(*arrays, **options):
            results = request.param(op, *arrays, **options)
            return results if type(results) is tuple else (results,)

        return call

    return fixture


def pairwise(**axes):
    """A few choices of a value from each axis, among which every pair of values occurs."""

    def pairs(choice):
        return set(combinations(enumerate(choice), 2))

    sizes = [len(values) for values in axes.values()]
    drawn = np.random.default_rng(0).integers(sizes, size=(400, len(sizes))).tolist()
    candidates = {tuple(choice): pairs(choice) for choice in drawn}
    missing = set().union(*candidates.values())
    assert len(missing) == sum(a * b for a, b in combinations(sizes, 2))
    while missing:
        best = max(candidates, key=lambda choice: len(candidates[choice] & missing))
        missing -= candidates[best]
        yield {name: axes[name][i] for name, i in zip(axes, best, strict=True)}
