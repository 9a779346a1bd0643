"""`ops.grouped_matmul` and `ops.moe` as operators, and the expert layer over many ranks."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.distributed.tensor import DTensor, Partial, Placement, Replicate, Shard
from torch.distributed.tensor.experimental import register_sharding
from torch.types import Number

from warpwright._base.errors import ArgumentError
from warpwright.ops import _grouped_matmul, _moe
from warpwright.torch import _common
from warpwright.torch._common import Sharding


def grouped_matmul(
    a: Tensor,
    b: Tensor,
    ends: Tensor,
    scale_a: Tensor | None = None,
    scale_b: Tensor | None = None,
    *,
    fast_accum: bool = False,
    out: Tensor | None = None,
    target: str | None = None,
    epilogue: object = None,
    epilogue_columns: int = 64,
    **epilogue_arguments: Any,
) -> Tensor:
    tensors, *rest = _common.packed(epilogue_arguments)
    options = _common.handle_of(epilogue), epilogue_columns, fast_accum, target, *rest
    result = _grouped_operator(a, b, ends, scale_a, scale_b, tensors, *options)
    return _common.deliver("grouped_matmul", result, out)


def _run_grouped(
    a: Tensor,
    b: Tensor,
    ends: Tensor,
    scale_a: Tensor | None,
    scale_b: Tensor | None,
    tensors: Sequence[Tensor],
    epilogue: int | None,
    epilogue_columns: int,
    fast_accum: bool,
    target: str | None,
    names: str,
    numbers: Sequence[Number],
) -> Tensor:
    return _grouped_matmul.grouped_matmul(
        *(a, b, ends, scale_a, scale_b),
        fast_accum=fast_accum,
        target=target,
        epilogue=_common.function_of(epilogue),
        epilogue_columns=epilogue_columns,
        **_common.unpacked(tensors, names, numbers),
    ).contiguous()


def _fake_grouped(a: Tensor, b: Tensor, *_: Any) -> Tensor:
    return a.new_empty((a.shape[0], b.shape[-1]), dtype=torch.bfloat16 if a.itemsize == 1 else None)


_grouped_operator = _common.define("grouped_matmul", _run_grouped, _fake_grouped)


@register_sharding(torch.ops.warpwright.grouped_matmul.default)
def _grouped_shardings(
    a: Any, b: Any, ends: Any, scale_a: Any, scale_b: Any, tensors: Any, epilogue: Any, *_: Any
) -> list[Sharding]:
    found = [_common.replicated(1, (a, b, ends, scale_a, scale_b, *tensors))]
    if epilogue is None:
        whole, is_scaled = Replicate(), scale_a is not None
        found.append(([Shard(1)], [whole, Shard(2), whole, *[whole, Shard(1)] * is_scaled]))
        found.append(([Partial()], [Shard(1), Shard(1), whole, *[whole, whole] * is_scaled]))
    return found


def moe(
    x: Tensor,
    scores: Tensor,
    gate: Tensor,
    up: Tensor,
    down: Tensor,
    top_k: int,
    *,
    renormalize: bool = True,
    experts: range | None = None,
    out: Tensor | None = None,
    target: str | None = None,
) -> Tensor:
    tensors = x, scores, gate, up, down
    if any(isinstance(each, DTensor) for each in tensors):
        if experts is not None or not all(isinstance(each, DTensor) for each in tensors):
            raise ArgumentError("moe: with one DTensor all five must be, and experts must be None")
        result = _over_mesh(tensors, top_k, renormalize, target)
    elif not (experts is None or isinstance(experts, range)):
        raise ArgumentError(f"moe: experts is {experts!r}, but must be a range")
    else:
        held = None if experts is None else [experts.start, experts.stop, experts.step]
        result = _moe_operator(*tensors, top_k, renormalize, held, target)
    return _common.deliver("moe", result, out)


def _run_moe(
    x: Tensor,
    scores: Tensor,
    gate: Tensor,
    up: Tensor,
    down: Tensor,
    top_k: int,
    renormalize: bool,
    experts: Sequence[int] | None,
    target: str | None,
) -> Tensor:
    held = None if experts is None else range(*experts)
    return _moe.moe(
        x, scores, gate, up, down, top_k, renormalize=renormalize, experts=held, target=target
    )


_moe_operator = _common.define("moe", _run_moe, lambda x, *_: x.new_empty(x.shape))

# Over one dimension of a mesh: the placements of x, scores, gate, up and down, and of the result.
_WHOLE = Replicate()
_BY_EXPERT = _WHOLE, _WHOLE, Shard(0), Shard(0), Shard(0), Partial()
_BY_INTERMEDIATE = _WHOLE, _WHOLE, Shard(1), Shard(1), Shard(2), Partial()
_BY_TOKEN = Shard(0), Shard(0), _WHOLE, _WHOLE, _WHOLE, Shard(0)


def _rule(x: Placement, gate: Placement) -> tuple[Placement, ...]:
    """The weights stay where they are, as they outweigh the tokens."""
    if gate.is_shard(0):
        return _BY_EXPERT
    if gate.is_shard(1):
        return _BY_INTERMEDIATE
    return _BY_TOKEN if x.is_shard(0) else (_WHOLE,) * 6


def _over_mesh(tensors: Sequence[Any], top_k: int, renormalize: bool, target: str | None) -> Tensor:
    """Each rank is told which experts it holds, which `register_sharding` has no way to do."""
    x, scores, gate, _, _ = tensors
    mesh = x.device_mesh
    if gate.shape[0] != scores.shape[-1]:
        raise ArgumentError(f"moe: scores has {scores.shape[-1]} experts, but gate has {len(gate)}")
    rules = [_rule(*pair) for pair in zip(x.placements, gate.placements, strict=True)]
    first, stop = 0, gate.shape[0]
    for dimension, rule in enumerate(rules):
        if rule[2].is_shard(0):  # cut as torch.chunk does
            size = -(-(stop - first) // mesh.size(dimension))
            first = min(first + size * mesh.get_local_rank(dimension), stop)
            stop = min(first + size, stop)
    *wanted, placements = zip(*rules, strict=True)
    own = [each.redistribute(mesh, to).to_local() for each, to in zip(tensors, wanted, strict=True)]
    result = _moe_operator(*own, top_k, renormalize, [first, stop, 1], target)
    return DTensor.from_local(result, mesh, placements, shape=x.shape, stride=(x.shape[1], 1))
