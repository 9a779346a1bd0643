"""Hugging Face Transformers models on Warpwright's attention and matrix products."""

from __future__ import annotations

from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from transformers import AttentionInterface, AttentionMaskInterface, PreTrainedModel
from transformers.masking_utils import sdpa_mask
from transformers.pytorch_utils import Conv1D

from warpwright import ops
from warpwright._base.errors import ArgumentError
from warpwright.kernels.attention.dense_masks import add_bias, is_allowed

__all__ = ["patch"]

_Model = TypeVar("_Model", bound=PreTrainedModel)
_NAME = "warpwright"
_DTYPES = (torch.float16, torch.bfloat16)
# Keywords with which a model changes its attention in ways that the ops are not told of.
_UNSUPPORTED = ("softcap", "s_aux", "position_bias", "output_attentions")


def patch(model: _Model) -> _Model:
    """Makes a model's attention and linear layers use `warpwright.ops`, and returns it.

    The parameters stay as they are. A model on the CPU runs in the simulator.
    """
    if not isinstance(model, PreTrainedModel):
        raise ArgumentError(f"patch: takes a Transformers model, not a {type(model).__name__}")
    if model.dtype not in _DTYPES:
        raise ArgumentError(f"patch: the model is {model.dtype}, but must be float16 or bfloat16")
    model.set_attn_implementation(_NAME)
    if model.config._attn_implementation != _NAME:
        raise ArgumentError(f"patch: {type(model).__name__} does not let its attention be replaced")
    for module in model.modules():
        if type(module) in _LAYERS and module.weight.dtype in _DTYPES:
            module.__class__ = _LAYERS[type(module)]
    return model


class WarpwrightLinear(nn.Linear):
    def forward(self, x: Tensor) -> Tensor:
        return _affine(x, self.weight.mT, self.bias)


class WarpwrightConv1D(Conv1D):
    def forward(self, x: Tensor) -> Tensor:
        return _affine(x, self.weight, self.bias)


_LAYERS = {nn.Linear: WarpwrightLinear, Conv1D: WarpwrightConv1D}


def _affine(x: Tensor, matrix: Tensor, bias: Tensor | None) -> Tensor:
    product = ops.matmul(x, matrix)
    return product if bias is None else product.add_(bias)


def _attention(
    module: nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    dropout: float = 0.0,
    scaling: float | None = None,
    is_causal: bool | None = None,
    **options: Any,
) -> tuple[Tensor, None]:
    """Transformers' tensors are [batch, heads, length, dim], and its masks those made for SDPA."""
    if dropout:
        raise ArgumentError("Warpwright's attention has no dropout; call model.eval()")
    for name in _UNSUPPORTED:
        if options.get(name) is not None and options[name] is not False:
            raise ArgumentError(f"the model asks for {name}, which Warpwright's attention lacks")
    q, k, v = query.transpose(1, 2), key.transpose(1, 2), value.transpose(1, 2)
    queries = q.shape[1]
    mask = attention_mask
    if mask is None:
        if queries == 1:
            return ops.decode_attention(q, k, v, scale=scaling), None
        causal = getattr(module, "is_causal", True) if is_causal is None else is_causal
        if causal:  # SDPA counts from the first key, and any more are a static cache's empty end
            k, v = k[:, :queries], v[:, :queries]
        return ops.attention(q, k, v, causal=causal, scale=scaling), None
    if queries == 1 and mask.dtype == torch.bool and mask.shape[1] == 1:
        return ops.decode_attention(q, *_as_pages(key, value, mask), scale=scaling), None
    mask = mask[..., : k.shape[1]].expand(len(q), q.shape[2], queries, -1)
    if mask.dtype == torch.bool:
        return ops.attention(q, k, v, scale=scaling, mask=is_allowed, allowed=mask), None
    return ops.attention(q, k, v, scale=scaling, score=add_bias, bias=mask.float()), None


def _as_pages(key: Tensor, value: Tensor, mask: Tensor) -> tuple[Tensor, ...]:
    """With a page for each position, a page table can name just those that a mask lets through."""
    batch, heads, length, dim = key.shape
    shape = (batch - 1) * heads * length + length, 1, heads, dim
    strides = dim, dim, length * dim, 1
    k, v = (x.contiguous().as_strided(shape, strides) for x in (key, value))
    tables = None if torch.compiler.is_compiling() else getattr(mask, "_page_tables", None)
    if tables is None:
        return k, v, *_page_table(mask, batch, heads, length)
    if key.shape not in tables:
        tables[key.shape] = _page_table(mask, batch, heads, length)
    return k, v, *tables[key.shape]


def _page_table(mask: Tensor, batch: int, heads: int, length: int) -> tuple[Tensor, Tensor]:
    seen = mask[:, 0, 0, :length].expand(batch, -1)
    first_pages = torch.arange(batch, device=mask.device)[:, None] * (heads * length)
    table = first_pages + seen.to(torch.uint8).argsort(descending=True, stable=True)
    return seen.sum(-1, dtype=torch.int32), table.int()


def _mask(*args: Any, **options: Any) -> Tensor | None:
    """One of these serves every layer of one step, so the layers can share its page tables."""
    mask = sdpa_mask(*args, **options)
    if mask is not None and not torch.compiler.is_compiling():
        mask._page_tables = {}
    return mask


AttentionInterface.register(_NAME, _attention)
AttentionMaskInterface.register(_NAME, _mask)
