"""What scripts measure their kernels with and against, neither of which a simulator has."""

import math
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any
from unittest import mock

import triton.testing
from triton._C.libtriton import nvidia


@contextmanager
def untimed() -> Iterator[None]:
    with (
        mock.patch.multiple(triton.testing, do_bench=run_once, do_bench_cudagraph=run_once),
        mock.patch.object(triton.testing.Mark, "run", _skip_report),
        mock.patch.object(nvidia.cublas, "CublasLt", _Cublas),
    ):
        yield


def run_once(
    fn: Callable[[], object], *args: object, quantiles: Sequence[float] = (), **named: object
) -> float | list[float]:
    fn()
    return [math.nan] * len(quantiles) if quantiles and len(quantiles) > 1 else math.nan


def _skip_report(mark: Any, *args: object, **named: object) -> None:
    print(f"skipping {mark.fn.__name__}: the simulator predicts no time", file=sys.stderr)


class _Cublas:
    """The real one needs a GPU to be made at all, and scripts make it as they start."""

    def __init__(self, workspace: object) -> None:
        pass

    def matmul(self, a: Any, b: Any, out: Any) -> None:
        out.copy_(a.float() @ b.float().T)

    def gemm(self, a: Any, b: Any, c: Any, out: Any, alpha: float, beta: float) -> None:
        out.copy_(alpha * (a.float() @ b.float().T) + beta * c.float())
