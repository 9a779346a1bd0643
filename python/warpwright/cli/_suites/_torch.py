"""What the suites on torch tensors share."""

from collections.abc import Callable

import torch


def error_of(call: Callable[[], object], out: torch.Tensor, expected: torch.Tensor) -> float:
    """The worst error in what `call` writes to `out`, or NaN if it leaves an element unwritten.

    An element's error is relative to its own size plus that of a typical one.
    """
    out.fill_(torch.nan)
    call()
    size = expected.abs()
    return float(((out.to(expected.dtype) - expected).abs() / (size + size.mean())).max())
