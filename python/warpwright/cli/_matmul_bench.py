"""One matrix product, checked and then timed beside cuBLAS."""

from collections.abc import Callable
from dataclasses import dataclass

import torch

from warpwright import ops
from warpwright._errors import Error
from warpwright._timing import time_interleaved
from warpwright.cli._usage import UsageError


@dataclass(frozen=True)
class Figures:
    seconds: float  # the median
    spread: float
    error: float


@dataclass(frozen=True)
class Result:
    shape: tuple[int, ...]
    warpwright: Figures
    cublas: Figures
    speedup: float


def measure(shape: tuple[int, ...], dtype: str, layout: str, rounds: int) -> Result:
    m, n, k = shape
    try:
        a = _random_matrix(m, k, dtype, transposed=layout[0] == "t")
        b = _random_matrix(k, n, dtype, transposed=layout[1] == "t")
        out = a.new_empty(m, n)
        candidates: dict[str, Callable[[], object]] = {
            "warpwright": lambda: ops.matmul(a, b, out=out),
            "cublas": lambda: torch.matmul(a, b, out=out),
        }
        expected = a.double() @ b.double()
        errors = {name: _error_of(call, out, expected) for name, call in candidates.items()}
    except torch.OutOfMemoryError:
        raise UsageError(f"{m}x{n}x{k} and its reference do not fit on the GPU") from None

    # Rounding the output accounts for half of this. NaN, as in an unwritten element, fails.
    if not errors["warpwright"] <= (bound := torch.finfo(out.dtype).eps):
        raise Error(
            f"ops.matmul is wrong at {m}x{n}x{k}: "
            f"its error is {errors['warpwright']:.1e}, but should be at most {bound:.1e}"
        )
    timings = time_interleaved(candidates, rounds=rounds)
    ours, theirs = (Figures(t.median, t.spread, errors[name]) for name, t in timings.items())
    return Result(shape, ours, theirs, theirs.seconds / ours.seconds)


def _random_matrix(rows: int, columns: int, dtype: str, *, transposed: bool) -> torch.Tensor:
    if transposed:
        return _random_matrix(columns, rows, dtype, transposed=False).T
    return torch.randn(rows, columns, dtype=getattr(torch, dtype), device="cuda")


def _error_of(call: Callable[[], object], out: torch.Tensor, expected: torch.Tensor) -> float:
    """The worst of any element, relative to its own size plus that of a typical one."""
    out.fill_(torch.nan)
    call()
    size = expected.abs()
    return float(((out - expected).abs() / (size + size.mean())).max())
