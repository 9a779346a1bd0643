"""The rarer things that a launch does about a torch tensor, for bindings/runtime/torch.cpp."""

from __future__ import annotations

from typing import Any, NoReturn

import torch
from torch.autograd import forward_ad

from warpwright._base import torch_internals
from warpwright._base.errors import ArgumentError


def describe(tensor: torch.Tensor) -> tuple[Any, ...]:
    """For a torch from before DLPack's C interface, whose `__dlpack__` is slow and lacks fp8."""
    if not (tensor.is_cuda or tensor.is_cpu):
        raise BufferError(f"it is on {tensor.device}")
    dtype = str(tensor.dtype).removeprefix("torch.")
    return tensor.data_ptr(), dtype, tensor.get_device(), tensor.shape, tensor.stride()


def has_tangent(tensor: torch.Tensor) -> bool:
    return forward_ad.unpack_dual(tensor).tangent is not None


def end_history(tensor: torch.Tensor, kernel: str) -> None:
    """Makes a gradient raise that would pass through a tensor as if no kernel had written it."""
    base = torch_internals.base_of(tensor)
    if torch.is_grad_enabled() and not base.is_leaf:
        with torch_internals.one_level():
            _Overwritten.apply(base, kernel)


class _Overwritten(torch_internals.OneLevelFunction):  # type: ignore[misc]
    @staticmethod
    def forward(ctx: Any, tensor: torch.Tensor, kernel: str) -> torch.Tensor:
        ctx.mark_dirty(tensor)
        ctx.kernel = kernel
        return tensor

    @staticmethod
    def backward(ctx: Any, grad: torch.Tensor) -> NoReturn:
        raise ArgumentError(
            f"{ctx.kernel} has overwritten a tensor that the gradient passes through; give the "
            "kernel a gradient with ww.torch.operator, or hide the write with torch.no_grad()"
        )
