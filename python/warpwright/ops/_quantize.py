"""`ops.quantize`, and `ops.to_blocked` for microscales that were made elsewhere."""

from __future__ import annotations

from math import prod
from numbers import Integral
from typing import Any

from warpwright._base import devices
from warpwright._base.errors import ArgumentError
from warpwright.kernels.common.formats import (
    BLOCK_BYTES,
    E2M1,
    E4M3,
    E8M0,
    SCALE_COLUMNS,
    SCALE_ROWS,
    Format,
    blocks_in,
    scale_blocks,
)
from warpwright.kernels.quantize import by_rows, by_tiles
from warpwright.ops import _arrays, _formats
from warpwright.ops._plans import Plans
from warpwright.ops._quantize_plan import Job, Plan

_SOURCES = ("float16", "bfloat16", "float32")
_ROUNDINGS = ("floor", "ceil")
_plans = Plans[Plan]()


def quantize(
    x: Any,
    format: str,
    *,
    axis: int = -1,
    dtype: object = None,
    tensor_scale: Any = None,
    scale_rounding: str = "floor",
    target: str | None = None,
) -> tuple[Any, Any]:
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
    inputs = (x,) if tensor_scale is None else (x, tensor_scale)
    key, plan = _plans.find(inputs, (format, axis, dtype, scale_rounding, target))
    if plan is not None and _arrays.has_memory(x):
        return _paired(*plan.run(inputs))

    form = _formats.format_named("quantize", format)
    is_given = tensor_scale is not None and not _formats.is_number(tensor_scale)
    _arrays.check_together("quantize", x=x, **({"tensor_scale": tensor_scale} if is_given else {}))
    _arrays.check_dtype("quantize", "x", x, _SOURCES)
    dtype = _formats.dtype_among(
        "quantize", "dtype", form.dtypes[0] if dtype is None else dtype, form.dtypes
    )
    _check_options(form, tensor_scale, scale_rounding)
    is_transposed = _is_transposed(x, axis)
    *stack, rows, columns = (x.mT if is_transposed else x).shape
    if dtype == E2M1 and columns % 2 != 0:
        raise ArgumentError(
            f"quantize: x has {columns} values along axis {axis}, but {format} packs them in pairs"
        )
    gpu = devices.gpu_of((x,)) if _arrays.has_memory(x) else None
    target = _arrays.choose_target("quantize", gpu, target)

    x = (x.mT if is_transposed else x).reshape(prod(stack), rows, columns)
    if tensor_scale is not None:
        tensor_scale = _formats.tensor_scales("quantize", "tensor_scale", tensor_scale, len(x), x)
    if form.name == "fp8_row" and columns > 1:
        x = _formats.with_dense_rows(x)  # its threads lie along a row, and would each take a sector
    job = Job(_arrays.plain(x), dtype, target)
    results = []
    for stacked in _quantized(job, form, tensor_scale, scale_rounding):
        result = stacked.reshape((*stack, *stacked.shape[1:]))
        results.append(result.mT if is_transposed and stacked.ndim == 3 else result)
    if key is not None and job.launches and (plan := Plan.of(job, inputs, results)):
        _plans.keep(key, plan)
    return _paired(*results)


def _check_options(form: Format, tensor_scale: Any, scale_rounding: object) -> None:
    if tensor_scale is not None and form.name not in ("fp8_tensor", "nvfp4"):
        raise ArgumentError(f"quantize: {form.name} has no tensor_scale; fp8_tensor and nvfp4 do")
    if not isinstance(scale_rounding, str) or scale_rounding not in _ROUNDINGS:
        raise ArgumentError(
            f"quantize: scale_rounding is {scale_rounding!r}, but must be 'floor' or 'ceil'"
        )
    if scale_rounding != "floor" and form.scale_dtype != E8M0:
        raise ArgumentError(f"quantize: {form.name} has no scale_rounding; mxfp8 and mxfp4 do")


def _is_transposed(x: Any, axis: object) -> bool:
    if x.ndim < 2:
        raise ArgumentError(f"quantize: x has shape {tuple(x.shape)}, but needs rows and columns")
    if not isinstance(axis, Integral) or axis not in (-1, -2, x.ndim - 1, x.ndim - 2):
        raise ArgumentError(f"quantize: axis is {axis!r}, but must be one of the last two")
    return axis in (-2, x.ndim - 2)


def _paired(data: Any, *scales: Any) -> tuple[Any, Any]:
    return data, scales[0] if len(scales) == 1 else scales


def _quantized(job: Job, form: Format, tensor_scale: Any, rounding: str) -> tuple[Any, ...]:
    """The data and the one or two scales, each with the stack as its first dimension."""
    batch, rows, columns = job.x.shape
    down, across = blocks_in(rows, by_tiles.TILE), blocks_in(columns, by_tiles.TILE)
    if job.dtype == E2M1:
        pairs = _formats.TORCH_FP4 if _arrays.is_torch(job.x) else "uint8"
        data = job.allocate((batch, rows, columns // 2), pairs)
    else:
        data = job.allocate(job.x.shape, job.dtype)
    if tensor_scale is None and form.name in ("fp8_tensor", "nvfp4"):
        tensor_scale = job.allocate((batch,), "float32", fill=0 if rows * columns else 1)
        job.run(by_tiles.find_tensor_scale, tensor_scale)

    if form.name == "fp8_tensor":
        job.run(by_tiles.to_fp8_tensor, data, tensor_scale)
        return data, tensor_scale
    if form.name == "fp8_row":
        scale = job.allocate((batch, rows), "float32", fill=None if columns else 1)
        job.run(by_rows.to_fp8_row, data, scale, threads=by_rows.threads_for(columns))
        return data, scale[..., None]
    if form.name == "fp8_1x128":
        scale = job.allocate((batch, across, rows), "float32")
        job.run(by_tiles.to_fp8_1x128, data, scale)
        return data, scale.mT
    if form.name == "fp8_128x128":
        scale = job.allocate((batch, down, across), "float32")
        job.run(by_tiles.to_fp8_128x128, data, scale)
        return data, scale

    down, across = scale_blocks(rows, columns, form.scale_dtype)
    scale = job.allocate((batch, down, across, BLOCK_BYTES), form.scale_dtype)
    flat = scale.reshape(batch, down * across * BLOCK_BYTES)
    if form.name == "nvfp4":
        job.run(by_tiles.to_nvfp4, data, scale, tensor_scale)
        return data, flat, tensor_scale
    job.run(by_tiles.to_mx, data, scale, rounding=rounding)
    return data, flat


def to_blocked(scales: Any) -> Any:
    """Rearranges (..., rows, K / block) microscales as `scaled_matmul` takes them: padded with
    zeros to blocks of 128 rows by 4, and flat. The rows of `b`'s scales are its columns."""
    _arrays.check_together("to_blocked", scales=scales)
    _arrays.check_dtype("to_blocked", "scales", scales, (E8M0, E4M3))
    if scales.ndim < 2:
        raise ArgumentError(
            f"to_blocked: scales has shape {tuple(scales.shape)}, but needs rows and columns"
        )
    *stack, rows, columns = scales.shape
    down, across = blocks_in(rows, SCALE_ROWS), blocks_in(columns, SCALE_COLUMNS)
    shape = *stack, down * SCALE_ROWS, across * SCALE_COLUMNS
    padded = _formats.filled(shape, 0, scales, "uint8")
    padded[..., :rows, :columns] = _formats.viewed(scales, "uint8")
    # Within a block, rows 32 apart lie side by side.
    blocks = padded.reshape(*stack, down, 4, 32, across, SCALE_COLUMNS).swapaxes(-4, -2)
    flat = blocks.reshape(*stack, down * across * BLOCK_BYTES)
    return _formats.viewed(flat, _arrays.dtype_of(scales))
