"""`tvm.testing`, whose GPU is the simulator."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np

from warpwright._base.dtypes import numpy_dtype
from warpwright._frontend.values import type_name

__all__ = [
    "assert_allclose", "env", "generate_random_array", "main", "np_dtype_from_str",
    "run_with_gpu_lock",
]  # fmt: skip


def _has_cuda_compute(major: int, minor: int = 0, exact: bool = False) -> bool:
    """The simulator runs PTX for every chip up to sm_100a."""
    return (major, minor) <= (10, 0)


env = SimpleNamespace(
    has_cuda=lambda: True,
    has_cuda_compute=_has_cuda_compute,
    has_gpu=lambda: True,
    has_nvcc_version=lambda *version: True,  # none is needed
    has_multi_gpu=lambda count=2: False,
)


def assert_allclose(
    actual: Any, desired: Any, rtol: float = 1e-7, atol: float = 1e-7, verbose: bool = True
) -> None:
    """As NumPy's, but the shapes must be equal."""
    np.testing.assert_equal(np.shape(actual), np.shape(desired))
    np.testing.assert_allclose(actual, desired, rtol=rtol, atol=atol, verbose=verbose)


def np_dtype_from_str(dtype: object) -> np.dtype[Any]:
    return np.dtype(numpy_dtype(type_name(dtype)))


def generate_random_array(dtype: object, shape: Sequence[int]) -> np.ndarray[Any, Any]:
    """Any finite bit patterns, from NumPy's global generator."""
    element = np_dtype_from_str(dtype)
    values = np.zeros(shape, element)
    is_wanted = np.ones(shape, bool)
    while count := int(np.count_nonzero(is_wanted)):
        values[is_wanted] = np.frombuffer(np.random.bytes(count * element.itemsize), element)
        with np.errstate(invalid="ignore"):
            is_wanted = ~np.isfinite(values)
    return values


def run_with_gpu_lock(function: Callable[..., Any], *args: Any, **options: Any) -> Any:
    return function(*args, **options)


def main() -> None:
    """Runs the tests of the file that calls it."""
    import pytest

    sys.exit(pytest.main([sys._getframe(1).f_code.co_filename, *sys.argv[1:]]))
