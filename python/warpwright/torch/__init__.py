"""Kernels as PyTorch operators. Importing this imports torch, and fills `torch.ops.warpwright`."""

from warpwright.ops._core import torch_operators as _  # noqa: F401
from warpwright.torch._kernel_operator import operator

__all__ = ["operator"]
