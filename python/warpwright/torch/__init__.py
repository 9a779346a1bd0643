"""Kernels as PyTorch operators. Importing this imports torch, and fills `torch.ops.warpwright`."""

from collections.abc import Callable
from typing import Any

from warpwright.torch import _attention, _experts, _matmul, _scaled
from warpwright.torch._kernel_operator import operator

__all__ = ["operator"]

# For each op, a function with its signature that calls its operator.
_CALLS: dict[str, Callable[..., Any]] = {
    "attention": _attention.attention,
    "decode_attention": _attention.decode_attention,
    "grouped_matmul": _experts.grouped_matmul,
    "matmul": _matmul.matmul,
    "moe": _experts.moe,
    "quantize": _scaled.quantize,
    "scaled_matmul": _scaled.scaled_matmul,
    "to_blocked": _scaled.to_blocked,
}
