"""The calls that each op declares as its samples, and holding their results to its reference."""

import re
import runpy
import tempfile
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

from warpwright._base.dtypes import numpy_dtype
from warpwright.ops._core.declaration import DECLARED

_GUIDE = Path(__file__).parents[3] / "docs" / "adding-an-op.md"
_example = tempfile.NamedTemporaryFile("w", suffix=".py")  # noqa: SIM115, as kernels read it later
print(re.search(r"(?s)```python\n(.*?)```", _GUIDE.read_text())[1], file=_example, flush=True)
runpy.run_path(_example.name)

OPS = [op for op in DECLARED if op.name[0] != "_"]  # the rest are gradients of these
ROWS = 22  # unlike any other size, or torch.compile would take them for one


class Random:
    """What a declaration's `samples` draws from."""

    def __init__(self, seed=0):
        self._generator = np.random.default_rng(seed)

    def __call__(self, shape, dtype):
        values = self._generator.standard_normal(shape)
        is_unsigned = dtype == "float8_e8m0fnu"
        return np.asarray(np.exp2(values) if is_unsigned else values).astype(numpy_dtype(dtype))

    def integers(self, values, dtype="int32"):
        return np.array(values, dtype)


def sample(op, index, n=ROWS):
    return op.sampled(Random(), n)[index]


SAMPLES = [(op, i) for op in OPS for i in range(len(op.sampled(Random(), ROWS)))]


def is_float(value):
    return "float" in str(getattr(value, "dtype", ""))


def each_array(change, value):
    if isinstance(value, dict):
        return {name: each_array(change, each) for name, each in value.items()}
    if isinstance(value, tuple):
        return tuple(each_array(change, each) for each in value)
    return change(value) if hasattr(value, "shape") else value


def leaves(value):
    return [x for each in value for x in leaves(each)] if isinstance(value, tuple) else [value]


def as_torch(value, device="cpu"):
    """Copies with the same strides, and as far from an aligned address."""
    import torch

    def copy(array):
        if not hasattr(torch, str(array.dtype)):
            pytest.skip(f"this torch has no {array.dtype}")
        size = array.itemsize
        strides, skipped = [step // size for step in array.strides], array.ctypes.data % 16 // size
        span = 1 + sum((n - 1) * step for n, step in zip(array.shape, strides, strict=True))
        words = np.lib.stride_tricks.as_strided(
            array.view(f"int{8 * size}"), (span if array.size else 0,), (size,)
        )
        storage = torch.empty(span + 144, dtype=getattr(torch, f"int{8 * size}"), device=device)
        skipped += -storage.data_ptr() % 128 // size
        storage[skipped:][: len(words)] = torch.from_numpy(words.copy())
        typed = storage.view(getattr(torch, str(array.dtype)))
        return typed.as_strided(array.shape, strides, skipped)

    return each_array(copy, value)


def as_numpy(value):
    def copy(array):
        if not hasattr(array, "detach"):
            return array.get() if hasattr(array, "get") else np.asarray(array)
        import torch

        name = str(array.dtype).removeprefix("torch.").replace("float4_e2m1fn_x2", "uint8")
        bits = array.detach().resolve_neg().view(getattr(torch, f"int{8 * array.itemsize}"))
        return bits.cpu().numpy().view(getattr(ml_dtypes, name, name))

    return each_array(copy, value)


def widened(value):
    return each_array(lambda x: x.astype("float64") if is_float(x) else x, as_numpy(value))


def tolerance_of(*arrays):
    """Of an error by norm: a few roundings to the coarsest of these that has 16 bits or more."""
    halves = {
        str(x.dtype).removeprefix("torch.") for x in arrays if is_float(x) and x.itemsize == 2
    }
    return 2 * max((float(ml_dtypes.finfo(numpy_dtype(x)).eps) for x in halves), default=2**-16)


def assert_near(found, expected, tolerance):
    assert found.shape == np.shape(expected)
    is_finite = np.isfinite(expected)
    np.testing.assert_array_equal(found[~is_finite], np.asarray(expected)[~is_finite])
    error = np.linalg.norm(found[is_finite] - np.asarray(expected)[is_finite])
    assert error <= tolerance * np.linalg.norm(np.asarray(expected)[is_finite])


def reference(op, call):
    return leaves(op.expected(op.defaults | widened(call)))


def assert_is_right(op, call, found):
    if "found" in op.expected.names:
        return assert_near(*op.expected(op.defaults | widened(call) | {"found": widened(found)}))
    found, expected = leaves(found), reference(op, call)
    tolerance = tolerance_of(*found, *(x for x in call.values() if is_float(x)))
    assert 0 < len(found) <= len(expected)  # a reference may also give what is kept
    for ours, theirs in zip(widened(tuple(found)), expected, strict=False):
        assert_near(ours, theirs, tolerance)


def assert_same_bits(found, expected):
    for ours, theirs in zip(leaves(as_numpy(found)), leaves(as_numpy(expected)), strict=True):
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
        assert ours.tobytes() == theirs.tobytes()
