"""The low-precision ops as operators."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.distributed.tensor import Partial, Replicate, Shard
from torch.distributed.tensor.experimental import register_sharding
from torch.types import Number

from warpwright._base.dtypes import dtype_name
from warpwright.ops import _quantize, _scaled_matmul
from warpwright.torch import _common
from warpwright.torch._common import Sharding


def scaled_matmul(
    a: Tensor,
    b: Tensor,
    scale_a: Any,
    scale_b: Any,
    format: str | tuple[str, str],
    *,
    out_dtype: object = None,
    out: Tensor | None = None,
    target: str | None = None,
    fast_accum: bool = False,
    epilogue: object = None,
    epilogue_columns: int = 64,
    **epilogue_arguments: Any,
) -> Tensor:
    formats = (format, format) if isinstance(format, str) else format
    dtype = _common.torch_dtype(out_dtype) or (torch.bfloat16 if out is None else out.dtype)
    tensors, *rest = _common.packed(epilogue_arguments)
    operands = a, b, _as_tensors(scale_a, a), _as_tensors(scale_b, b), tensors
    options = _common.handle_of(epilogue), epilogue_columns, *formats, dtype, fast_accum, target
    return _common.deliver("scaled_matmul", _product_operator(*operands, *options, *rest), out)


def _as_tensors(scale: Any, data: Tensor) -> list[Tensor]:
    """A scale is a tensor or a number, or a pair of them."""
    parts = scale if isinstance(scale, tuple | list) else [scale]
    return [
        x if isinstance(x, Tensor) else data.new_full((), x, dtype=torch.float32) for x in parts
    ]


def _as_scale(tensors: Sequence[Tensor]) -> Any:
    return tensors[0] if len(tensors) == 1 else tuple(tensors)


def _run_product(
    a: Tensor,
    b: Tensor,
    scale_a: Sequence[Tensor],
    scale_b: Sequence[Tensor],
    tensors: Sequence[Tensor],
    epilogue: int | None,
    epilogue_columns: int,
    format_a: str,
    format_b: str,
    out_dtype: torch.dtype,
    fast_accum: bool,
    target: str | None,
    names: str,
    numbers: Sequence[Number],
) -> Tensor:
    return _scaled_matmul.scaled_matmul(
        *(a, b, _as_scale(scale_a), _as_scale(scale_b), (format_a, format_b)),
        out_dtype=out_dtype,
        target=target,
        fast_accum=fast_accum,
        epilogue=_common.function_of(epilogue),
        epilogue_columns=epilogue_columns,
        **_common.unpacked(tensors, names, numbers),
    )


def _fake_product(a: Tensor, b: Tensor, *options: Any) -> Tensor:
    [out_dtype] = (each for each in options if isinstance(each, torch.dtype))
    return a.new_empty((a.shape[0], b.shape[-1]), dtype=out_dtype)


_product_operator = _common.define("scaled_matmul", _run_product, _fake_product)


@register_sharding(torch.ops.warpwright.scaled_matmul.default)
def _shardings(
    a: Any, b: Any, scale_a: Any, scale_b: Any, tensors: Any, *options: Any
) -> list[Sharding]:
    """Scales of blocks cannot be cut just anywhere, so only the other formats are sharded."""
    epilogue, _, format_a, format_b, *_ = options
    found = [_common.replicated(1, (a, b, *scale_a, *scale_b, *tensors))]
    if epilogue is None and {format_a, format_b} <= {"fp8_tensor", "fp8_row"}:
        whole = Replicate()
        rows = Shard(0) if format_a == "fp8_row" else whole
        columns = Shard(1) if format_b == "fp8_row" else whole
        found.append(([Shard(0)], [Shard(0), whole, rows, whole]))
        found.append(([Shard(1)], [whole, Shard(1), whole, columns]))
        found.append(([Partial()], [Shard(1), Shard(0), whole, whole]))
    return found


def quantize(
    x: Tensor,
    format: str,
    *,
    axis: int = -1,
    dtype: object = None,
    tensor_scale: Any = None,
    scale_rounding: str = "floor",
    target: str | None = None,
) -> tuple[Tensor, Any]:
    given = (tensor_scale, None) if isinstance(tensor_scale, Tensor) else (None, tensor_scale)
    options = axis, format, None if dtype is None else dtype_name(dtype), scale_rounding, target
    data, *scale = _quantize_operator(x, *given, *options)
    return data, _as_scale(scale)


def _run_quantize(
    x: Tensor,
    tensor_scale: Tensor | None,
    number_scale: float | None,
    axis: int,
    format: str,
    dtype: str | None,
    scale_rounding: str,
    target: str | None,
) -> list[Tensor]:
    """On tensors without memory it only allocates, so it is its own fake."""
    data, scale = _quantize.quantize(
        x,
        format,
        axis=int(axis),
        dtype=dtype,
        # It is passed through, and an operator may not return an argument.
        tensor_scale=number_scale if tensor_scale is None else tensor_scale.clone(),
        scale_rounding=scale_rounding,
        target=target,
    )
    return [data, *_as_tensors(scale, data)]


_quantize_operator = _common.define("quantize", _run_quantize, _run_quantize)


def to_blocked(scales: Tensor) -> Tensor:
    return _blocking_operator(scales)


def _run_blocking(scales: Tensor) -> Tensor:
    return _quantize.to_blocked(scales)


_blocking_operator = _common.define("to_blocked", _run_blocking, _run_blocking)
