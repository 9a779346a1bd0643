"""Runs an op on NumPy arrays, on every machine, over many features at little cost."""

from itertools import combinations

import numpy as np
import pytest

import warpwright as ww

EPSILON = {"float16": 2.0**-10, "bfloat16": 2.0**-7}


def on_gpu(array):
    """A copy with the same strides. What is no array stays as it is."""
    import torch

    if not isinstance(array, np.ndarray):
        return array
    size = array.itemsize
    strides = [step // size for step in array.strides]
    span = 1 + sum((n - 1) * step for n, step in zip(array.shape, strides, strict=True))
    words = array.view(f"int{8 * size}")
    flat = np.lib.stride_tricks.as_strided(words, (span if array.size else 0,), (size,))
    storage = torch.from_numpy(flat.copy()).cuda().view(getattr(torch, str(array.dtype)))
    return storage.as_strided(array.shape, strides)


def on_every_machine(op):
    """A fixture that runs `op` in the simulator, where it must be clean, or on the GPU. It gives a
    tuple of the results."""

    @pytest.fixture(params=["sm_90a", "sm_100a", pytest.param("gpu", marks=pytest.mark.gpu)])
    def fixture(request):
        def simulated(*arrays, **options):
            with ww.record() as runs:
                results = op(*arrays, target=request.param, **options)
            assert [finding for run in runs for finding in run.findings] == []
            return results if type(results) is tuple else (results,)

        def launched(*arrays, **options):
            results = op(*map(on_gpu, arrays), **{k: on_gpu(v) for k, v in options.items()})
            results = results if type(results) is tuple else (results,)
            return tuple(each.float().cpu().numpy() for each in results)

        return launched if request.param == "gpu" else simulated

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
