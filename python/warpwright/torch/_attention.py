"""The attention ops as operators, which shard by sequence or by head."""

from collections.abc import Sequence
from math import prod
from typing import Any

import torch
from torch import Tensor
from torch.distributed.tensor import Replicate, Shard
from torch.distributed.tensor.experimental import register_sharding
from torch.types import Number

from warpwright.ops import _attention, _decode_attention
from warpwright.torch import _common
from warpwright.torch._common import Sharding


def _fake(q: Tensor, *_: Any) -> tuple[Tensor, Tensor]:
    lse = q.new_empty((*q.shape[:-3], q.shape[-2], q.shape[-3]), dtype=torch.float32)
    return q.new_empty(q.shape), lse


def _by_head(q: Any, k: Any, v: Any, *tables: Any) -> list[Sharding]:
    """Each rank must get whole groups of heads, however many of the mesh's dimensions cut them."""
    heads = q.ndim - 2
    stays = [{Replicate()}, {Shard(0)} if q.ndim == 4 else {}]
    cuts = zip(q.mesh.shape, q.placements, k.placements, v.placements, strict=True)
    ways = prod(size for size, *placements in cuts if set(placements) not in stays)
    if k.shape[heads] > 1 and k.shape[heads] % ways != 0:
        return []
    cache = Shard(heads) if k.shape[heads] > 1 else Replicate()
    rest = [Replicate() for table in tables if table is not None]
    return [([Shard(heads), Shard(heads - 1)], [Shard(heads), cache, cache, *rest])]


def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    causal: bool = False,
    scale: float | None = None,
    return_lse: bool = False,
    *,
    window: int | tuple[int | None, int | None] | None = None,
    query_starts: Tensor | None = None,
    key_starts: Tensor | None = None,
    score: object = None,
    mask: object = None,
    out: Tensor | None = None,
    target: str | None = None,
    **arguments: Any,
) -> Any:
    tensors, *rest = _common.packed(arguments)
    functions = _common.handle_of(score), _common.handle_of(mask)
    options = *functions, *_attention.reach(causal, window), scale, target, *rest
    result, lse = _operator(q, k, v, query_starts, key_starts, tensors, *options)
    result = _common.deliver("attention", result, out)
    return (result, lse) if return_lse else result


def _run(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    query_starts: Tensor | None,
    key_starts: Tensor | None,
    tensors: Sequence[Tensor],
    score: int | None,
    mask: int | None,
    before: int,
    after: int,
    scale: float | None,
    target: str | None,
    names: str,
    numbers: Sequence[Number],
) -> tuple[Tensor, Tensor]:
    out, lse = _attention.attention(
        *(q, k, v),
        scale=scale,
        return_lse=True,
        window=(before, after),
        query_starts=query_starts,
        key_starts=key_starts,
        score=_common.function_of(score),
        mask=_common.function_of(mask),
        target=target,
        **_common.unpacked(tensors, names, numbers),
    )
    return out, lse


_operator = _common.define("attention", _run, _fake)


@register_sharding(torch.ops.warpwright.attention.default)
def _shardings(
    q: Any, k: Any, v: Any, query_starts: Any, key_starts: Any, tensors: Any, *options: Any
) -> list[Sharding]:
    score, mask, *_ = options
    found = [_common.replicated(2, (q, k, v, query_starts, key_starts, *tensors))]
    if score is None and mask is None:  # they would take a shard's indices for the whole's
        if query_starts is None:
            found.append(([Shard(0)] * 2, [Shard(0)] * 3))
        found += _by_head(q, k, v, query_starts, key_starts)
    return found


def decode_attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    lengths: Tensor | None = None,
    page_table: Tensor | None = None,
    *,
    scale: float | None = None,
    window: int | None = None,
    return_lse: bool = False,
    out: Tensor | None = None,
    target: str | None = None,
) -> Any:
    result, lse = _decode_operator(q, k, v, lengths, page_table, window, scale, target)
    result = _common.deliver("decode_attention", result, out)
    return (result, lse) if return_lse else result


def _run_decode(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    lengths: Tensor | None,
    page_table: Tensor | None,
    window: int | None,
    scale: float | None,
    target: str | None,
) -> tuple[Tensor, Tensor]:
    out, lse = _decode_attention.decode_attention(
        q, k, v, lengths, page_table, scale=scale, window=window, return_lse=True, target=target
    )
    return out, lse


_decode_operator = _common.define("decode_attention", _run_decode, _fake)


@register_sharding(torch.ops.warpwright.decode_attention.default)
def _decode_shardings(
    q: Any, k: Any, v: Any, lengths: Any, page_table: Any, *_: Any
) -> list[Sharding]:
    cache = Shard(0) if page_table is None else Replicate()
    tables = [Shard(0) for table in (lengths, page_table) if table is not None]
    return [
        _common.replicated(2, (q, k, v, lengths, page_table)),
        ([Shard(0), Shard(0)], [Shard(0), cache, cache, *tables]),
        *_by_head(q, k, v, lengths, page_table),
    ]
