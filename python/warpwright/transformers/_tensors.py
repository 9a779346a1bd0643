"""Whether torch's own operators would treat some tensors as the ops do."""

from __future__ import annotations

import torch
from torch import Tensor, nn, strided

from warpwright._base.torch_internals import (
    STAND_INS,
    is_autocasting,
    is_transformed,
    may_have_tangents,
)

DTYPES = (torch.float16, torch.bfloat16)
# Any other class, such as that of a quantised weight, has its own idea of what an operator means.
_CLASSES = (Tensor, nn.Parameter, *STAND_INS)


def objection(*tensors: Tensor) -> str | None:
    """Why the ops cannot stand in for torch on these operands, if they cannot."""
    first = tensors[0]
    dtype = first.dtype
    for x in tensors:
        if type(x) not in _CLASSES or x.layout is not strided or x.dtype is not dtype:
            return kind_objection(x) or f"it mixes {dtype} and {x.dtype}"
    if dtype not in DTYPES:
        return f"it computes in {dtype}"
    if not (first.is_cuda or first.is_cpu):
        return f"it runs on {first.device.type}"
    if first.is_nested:
        return "it is given a nested tensor"
    if is_autocasting():
        device = first.device.type
        if torch.is_autocast_enabled(device) and torch.get_autocast_dtype(device) is not dtype:
            return f"autocast changes its {dtype} to {torch.get_autocast_dtype(device)}"
    if may_have_tangents() or is_transformed():
        return "it runs under torch.func or forward-mode differentiation"
    return None


def kind_objection(x: object) -> str | None:
    if type(x) not in _CLASSES:
        return f"it is given a {type(x).__name__} in place of a plain tensor"
    layout = x.layout  # type: ignore[attr-defined]
    return None if layout is strided else f"it is given a {layout} tensor"


def cannot_be_read(x: Tensor) -> bool:
    """Whether a graph is being made, which must not depend on the values that `x` has now."""
    if (
        torch.compiler.is_compiling()
        or type(x) is not Tensor
        or x.is_meta
        or torch.jit.is_tracing()
    ):
        return True
    return bool(x.is_cuda and torch.cuda.is_current_stream_capturing())
