"""`ops.quantize`."""

from __future__ import annotations

from math import prod
from typing import Any

from warpwright.kernels.common.formats import (
    BLOCK_BYTES,
    E2M1,
    E8M0,
    FORMATS,
    Format,
    blocks_in,
    scale_blocks,
)
from warpwright.kernels.quantize import by_rows, by_tiles
from warpwright.kernels.quantize.runs import RUN, RUNS, Wide
from warpwright.ops._core import Array, Plan, Refusal, Tensor, op, rules
from warpwright.ops._core.arrays import FP4_PAIRS
from warpwright.ops._low_precision.formats import check_tensor_scales, format_named, values_of

_WITH_TENSOR_SCALE = "fp8_tensor", "nvfp4"


@op(returns=lambda data, *scales: (data, scales[0] if len(scales) == 1 else scales))
def quantize(
    x: Tensor,
    format: str,
    *,
    axis: int = -1,
    dtype: object = None,
    tensor_scale: Any = None,
    scale_rounding: str = "floor",
    target: str | None = None,
) -> Any:
    """The data and the scale of a matrix in fp8 or fp4, as `ops.scaled_matmul` takes them.

    [low-precision.md](low-precision.md) has each format's shapes and rounding.

    Args:
        x: A matrix, or a stack of matrices to quantise alone, in float16, bfloat16 or float32.
        format: "fp8_tensor", "fp8_row", "fp8_1x128", "fp8_128x128", "mxfp8", "mxfp4" or "nvfp4".
        axis: The one that the product sums over: the last for `a`, and the one before for `b`.
        dtype: float8_e5m2, in place of float8_e4m3fn.
        tensor_scale: For "fp8_tensor" and "nvfp4", a number or a float32 for each matrix. It saves
            a pass over x, and what exceeds it saturates.
        scale_rounding: For MX: "floor", as OCP specifies, or "ceil", which clips nothing.
        target: What NumPy arrays and CPU tensors are simulated as.
    """
    form = format_named(format)
    rules.check_dtype(x, rules.FLOATS)
    dtype = rules.dtype_among("dtype", dtype, form.dtypes, form.dtypes[0])
    rules.check_among("scale_rounding", scale_rounding, ("floor", "ceil"))
    if scale_rounding != "floor" and form.scale_dtype != E8M0:
        raise Refusal(f"{format} has no scale_rounding; mxfp8 and mxfp4 do")
    if x.ndim < 2:
        raise rules.bad_shapes("needs rows and columns", x)
    if not rules.is_integer(axis) or axis not in (-1, -2, x.ndim - 1, x.ndim - 2):
        raise Refusal(f"axis is {axis!r}, but must be one of the last two")
    *stack, rows, columns = _along_rows(x, axis).shape
    if dtype == E2M1 and columns % 2 != 0:
        raise Refusal(f"x has {columns} values along axis {axis}, but {format} packs them in pairs")
    if tensor_scale is not None:
        if format not in _WITH_TENSOR_SCALE:
            raise Refusal(f"{format} has no tensor_scale; fp8_tensor and nvfp4 do")
        check_tensor_scales("tensor_scale", tensor_scale, prod(stack))

    def matrices(down: int, across: int, dtype: str, by_columns: bool = False) -> Array:
        made = (
            Array((*stack, across, down), dtype).mT
            if by_columns
            else Array((*stack, down, across), dtype)
        )
        made = _along_rows(made, axis)
        return Array(made.shape, dtype, made.strides)

    results = [
        matrices(rows, columns // 2, FP4_PAIRS) if dtype == E2M1 else matrices(rows, columns, dtype)
    ]
    if form.is_microscaled:
        size = prod(scale_blocks(rows, columns, form.scale_dtype)) * BLOCK_BYTES
        results.append(Array((*stack, size), form.scale_dtype))
    elif form.rows:
        across = blocks_in(columns, form.columns) if form.columns else 1
        results.append(
            matrices(blocks_in(rows, form.rows), across, "float32", format == "fp8_1x128")
        )
    if format in _WITH_TENSOR_SCALE:
        whole = Array(stack, "float32")
        flat = type(tensor_scale) is Array and tensor_scale.merged(tensor_scale.ndim)
        is_dense = flat and (flat.shape[0] == 1 or flat.strides[0] == 1)
        results.append(tensor_scale.view(stack, whole.strides) if is_dense else whole)
    return tuple(results)


def _along_rows(x: Any, axis: int) -> Any:
    return x.mT if axis in (-2, x.ndim - 2) else x


@quantize.variant()
def _plan(plan: Plan, call: Any, format: str, tensor_scale: Any) -> None:
    x, data, *scales = [
        _along_rows(each, call.axis) if each.ndim == call.x.ndim else each
        for each in (call.x, *call.results)
    ]
    form, stack, (rows, columns) = FORMATS[format], x.ndim - 2, x.shape[-2:]
    if tensor_scale is not None and scales[-1].root is None:
        is_array = type(tensor_scale) is Array
        places = (
            scales[-1].view(tensor_scale.shape, tensor_scale.like().strides)
            if is_array
            else scales[-1]
        )
        plan.copy(places, tensor_scale if is_array else float(tensor_scale))
    elif tensor_scale is None and (format in _WITH_TENSOR_SCALE or columns == 0):
        plan.copy(scales[-1], 0 if rows * columns else 1)
    if 0 in x.shape:
        return

    # The threads of fp8_row lie along a row, and would each take a sector.
    is_apart = format == "fp8_row" and columns > 1 and x.strides[-1] != 1
    x = (not is_apart and x.merged(stack)) or plan.copy(x.padded_like(), x).merged(stack)
    data, *scales = [each.merged(stack) for each in (data, *scales)]
    options = {
        "source": x.dtype,
        "dtype": E2M1 if data.dtype == FP4_PAIRS else data.dtype,
        "wide": _wide(x),
    }
    if tensor_scale is None and format in _WITH_TENSOR_SCALE:
        plan.launch(by_tiles.find_tensor_scale, x, scales[-1], **options)
    kernel, scales[0], own = _kernel(form, scales[0], rows, columns, call.scale_rounding)
    plan.launch(kernel, x, data, *scales, **options, **own)


def _kernel(
    form: Format, scale: Array, rows: int, columns: int, rounding: str
) -> tuple[Any, Array, dict[str, Any]]:
    """With the scales as it takes them, and its own constexprs."""
    if form.is_microscaled:
        shape = scale.shape[0], *scale_blocks(rows, columns, form.scale_dtype), BLOCK_BYTES
        blocks = scale.view(shape, Array(shape, scale.dtype).strides)
        is_mx = form.scale_dtype == E8M0
        return (
            (by_tiles.to_mx, blocks, {"rounding": rounding})
            if is_mx
            else (by_tiles.to_nvfp4, blocks, {})
        )
    if form.name == "fp8_row":
        return by_rows.to_fp8_row, scale[..., 0], {"threads": by_rows.threads_for(columns)}
    return getattr(by_tiles, f"to_{form.name}"), scale.mT if form.rows == 1 else scale, {}


def _wide(x: Array) -> Wide:
    """Which way the kernels can read `x` 16 bytes at a time."""
    leap, down, across = [step * x.itemsize for step in x.strides]
    if x.shape[2] % RUN != 0 or (x.address | leap) % 16 != 0:
        return None
    if across == x.itemsize and down % 16 == 0:
        return "rows"
    return "columns" if down == x.itemsize and across % 16 == x.shape[1] % RUNS == 0 else None


@quantize.reference
def _reference(x: Any, format: str, axis: int, found: Any) -> Any:
    data, scale = found
    if _along_rows(x, axis) is not x:
        x, data, scale = x.T, data.T, scale if type(scale) is tuple else scale.T
    return values_of(data, scale, format), x, 0.2 if "fp4" in format else 0.05


@quantize.samples
def _samples(random: Any, n: int) -> list[dict[str, Any]]:
    return [
        {"x": random((256, n), "float16"), "format": "fp8_1x128", "axis": 0},
        {"x": random((n, 48), "float32"), "format": "nvfp4"},
    ]
