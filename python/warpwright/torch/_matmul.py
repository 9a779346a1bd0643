"""`ops.matmul` as an operator, with its gradients and its shardings."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.distributed.tensor import Partial, Placement, Replicate, Shard
from torch.distributed.tensor.experimental import register_sharding
from torch.types import Number

from warpwright.ops import _matmul
from warpwright.torch import _common
from warpwright.torch._common import Sharding


def matmul(
    a: Tensor,
    b: Tensor,
    out: Tensor | None = None,
    target: str | None = None,
    *,
    out_dtype: object = None,
    epilogue: object = None,
    epilogue_columns: int = 64,
    **epilogue_arguments: Any,
) -> Tensor:
    tensors, *rest = _common.packed(epilogue_arguments)
    options = _common.handle_of(epilogue), epilogue_columns, _common.torch_dtype(out_dtype), target
    return _common.deliver("matmul", _operator(a, b, tensors, *options, *rest), out)


def _run(
    a: Tensor,
    b: Tensor,
    tensors: Sequence[Tensor],
    epilogue: int | None,
    epilogue_columns: int,
    out_dtype: torch.dtype | None,
    target: str | None,
    names: str,
    numbers: Sequence[Number],
) -> Tensor:
    return _matmul.matmul(
        a,
        b,
        target=target,
        out_dtype=out_dtype,
        epilogue=_common.function_of(epilogue),
        epilogue_columns=epilogue_columns,
        **_common.unpacked(tensors, names, numbers),
    )


def _fake(a: Tensor, b: Tensor, *options: Any) -> Tensor:
    _, _, _, out_dtype, *_ = options
    batch = torch.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    columns = b.shape[-1:] if b.ndim > 1 else ()
    return a.new_empty((*batch, *a.shape[-2:-1], *columns), dtype=out_dtype)


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    a, b, _, ctx.epilogue, _, _, ctx.target, *_ = inputs
    ctx.shapes = a.shape, b.shape
    ctx.save_for_backward(a if b.requires_grad else None, b if a.requires_grad else None)


def _backward(ctx: Any, grad: Tensor) -> tuple[Any, ...]:
    if ctx.epilogue is not None:
        _common.refuse_gradient("matmul with an epilogue")
    (a, b), (a_shape, b_shape) = ctx.saved_tensors, ctx.shapes
    grad = grad.to((b if a is None else a).dtype)
    # A vector is a matrix of one column on the right, and of one row on the left.
    grad = grad.unsqueeze(-1) if len(b_shape) == 1 else grad
    grad = grad.unsqueeze(-2) if len(a_shape) == 1 else grad

    grad_a = grad_b = None
    if b is not None:
        grad_a = matmul(grad, b.unsqueeze(0) if b.ndim == 1 else b.mT, target=ctx.target)
        grad_a = (grad_a.squeeze(-2) if len(a_shape) == 1 else grad_a).sum_to_size(a_shape)
    if a is not None:
        a = a.unsqueeze(0) if a.ndim == 1 else a
        if len(b_shape) <= 2:  # one product then sums over the batch too
            a, grad = a.flatten(0, -2), grad.flatten(0, -2)
        grad_b = matmul(a.mT, grad, target=ctx.target)
        grad_b = (grad_b.squeeze(-1) if len(b_shape) == 1 else grad_b).sum_to_size(b_shape)
    return grad_a, grad_b, [], *[None] * 5, []


_operator = _common.define("matmul", _run, _fake)
_operator.register_autograd(_backward, setup_context=_save)


@register_sharding(torch.ops.warpwright.matmul.default)
def _shardings(a: Any, b: Any, tensors: Any, epilogue: int | None, *_: Any) -> list[Sharding]:
    found = [_common.replicated(1, (a, b, *tensors))]
    if epilogue is not None:  # it would take a shard's coordinates for the whole result's
        return found
    batch = max(a.ndim, b.ndim, 2) - 2
    found.append(([Partial()], [Shard(a.ndim - 1), Shard(max(b.ndim - 2, 0))]))
    if a.ndim > 1:
        found.append(([Shard(batch)], [Shard(a.ndim - 2), Replicate()]))
    if b.ndim > 1:
        found.append(([Shard(batch + (a.ndim > 1))], [Replicate(), Shard(b.ndim - 1)]))

    def along(x: Any, dimension: int) -> Placement:
        own = dimension - batch + x.ndim - 2
        return Shard(own) if own >= 0 and x.shape[own] > 1 else Replicate()

    for dimension in range(batch):
        placements = [along(a, dimension), along(b, dimension)]
        if any(each.is_shard() for each in placements):
            found.append(([Shard(dimension)], placements))
    return found
