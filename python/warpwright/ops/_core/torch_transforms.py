"""Makes a `custom_op` take part in autograd, forward mode and torch.func, as torch's own do."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from typing import Any

import torch

from warpwright._base import torch_internals

_caller = threading.local()


def autograd_kernel(name: str, run: Callable[..., Any], **rules: Any) -> Callable[..., Any]:
    """`rules` are a Function's `setup_context`, `backward` and `jvp`. `run` calls the operator."""

    def forward(*inputs: Any) -> Any:
        # A Function turns both modes off, but the outer levels of torch.func have yet to see this.
        with (
            torch.set_grad_enabled(_caller.records),
            torch_internals.forward_ad_enabled(torch_internals.is_transformed()),
            torch_internals.below_autograd(),
        ):
            return run(*inputs)

    methods = {key: staticmethod(rule) for key, rule in {"forward": forward, **rules}.items()}
    function: Any = type(name, (torch_internals.OneLevelFunction,), methods)

    def apply(*inputs: Any) -> Any:
        _caller.records = torch.is_grad_enabled()
        with torch_internals.one_level():
            return function.apply(*inputs)

    return apply


def each_in_turn(
    run: Callable[..., Sequence[Any]], count: int, axes: Sequence[Any], inputs: Sequence[Any]
) -> list[torch.Tensor]:
    """vmap as a loop, whose results are stacked."""

    def sample(x: Any, axis: int | None, i: int) -> Any:
        if axis is None:
            return x
        return x.select(axis, i) if count else x.new_zeros(x.shape[:axis] + x.shape[axis + 1 :])

    runs = [run(*map(sample, inputs, axes, [i] * len(axes))) for i in range(max(count, 1))]
    return [_stacked(each)[:count] for each in zip(*runs, strict=True)]


def _stacked(tensors: Sequence[torch.Tensor]) -> torch.Tensor:
    if tensors[0].itemsize > 1:
        return torch.stack(tensors)
    return torch.stack([x.view(torch.uint8) for x in tensors]).view(tensors[0].dtype)
