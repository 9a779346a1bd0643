"""`ops.quantize`, and `ops.to_blocked` for microscales that were made elsewhere."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache
from math import prod
from numbers import Integral
from typing import Any

from warpwright import _devices
from warpwright._compile import compile
from warpwright._compiled import CompiledKernel
from warpwright._errors import ArgumentError
from warpwright._frontend.kernels import JitKernel
from warpwright.kernels.common.formats import (
    BLOCK_BYTES,
    E2M1,
    E4M3,
    E8M0,
    SCALE_COLUMNS,
    SCALE_ROWS,
    Format,
    scale_blocks,
)
from warpwright.kernels.quantize import by_rows, by_tiles
from warpwright.kernels.quantize.runs import RUN, RUNS, Wide
from warpwright.ops import _arrays, _formats

_SOURCES = ("float16", "bfloat16", "float32")
_ROUNDINGS = ("floor", "ceil")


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
    gpu = _devices.gpu_of((x,)) if _arrays.has_memory(x) else None
    target = _arrays.choose_target("quantize", gpu, target)

    x = (x.mT if is_transposed else x).reshape(prod(stack), rows, columns)
    if tensor_scale is not None:
        tensor_scale = _formats.tensor_scales("quantize", "tensor_scale", tensor_scale, len(x), x)
    if form.name == "fp8_row" and columns > 1 and _arrays.byte_strides(x)[2] > x.itemsize:
        x = _arrays.with_tma_rows(x)  # its threads lie along a row, and would each take a sector
    job = _Job(_arrays.plain(x), dtype, target)
    data = job.empty_data()
    scale = _fill(job, form, data, tensor_scale, scale_rounding)

    def shaped(array: Any) -> Any:
        array = array.reshape((*stack, *array.shape[1:]))
        return array.mT if is_transposed and array.ndim == len(stack) + 2 else array

    return shaped(data), tuple(map(shaped, scale)) if isinstance(scale, tuple) else shaped(scale)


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


@dataclass
class _Job:
    """A stack of matrices to quantise along their rows."""

    x: Any
    dtype: str
    target: str

    def empty_data(self) -> Any:
        batch, rows, columns = self.x.shape
        if self.dtype != E2M1:
            return _arrays.empty(self.x.shape, self.x, self.dtype)
        pairs = _formats.TORCH_FP4 if _arrays.is_torch(self.x) else "uint8"
        return _arrays.empty((batch, rows, columns // 2), self.x, pairs)

    def run(self, kernel: JitKernel, *tensors: Any, **constexprs: object) -> None:
        x = self.x
        if not _arrays.has_memory(x) or 0 in x.shape:
            return
        constexprs |= {"source": _arrays.dtype_of(x), "dtype": self.dtype, "wide": _wide(x)}
        _compiled(kernel, self.target, **constexprs)(x, *tensors)


def _wide(x: Any) -> Wide:
    leap, down, across = _arrays.byte_strides(x)
    if x.shape[2] % RUN != 0 or (_arrays.address(x) | leap) % 16 != 0:
        return None
    if across == x.itemsize and down % 16 == 0:
        return "rows"
    return "columns" if down == x.itemsize and across % 16 == x.shape[1] % RUNS == 0 else None


@cache
def _compiled(kernel: JitKernel, target: str, **constexprs: object) -> CompiledKernel:
    return compile(kernel.specialize(**constexprs), target)


def _fill(job: _Job, form: Format, data: Any, tensor_scale: Any, rounding: str) -> Any:
    """Writes `data`, and gives the scale, which has the stack as its first dimension."""
    x = job.x
    batch, rows, columns = x.shape
    if tensor_scale is None and form.name in ("fp8_tensor", "nvfp4"):
        tensor_scale = _formats.filled((batch,), 0 if rows * columns else 1, x, "float32")
        job.run(by_tiles.find_tensor_scale, tensor_scale)
    down, across = -(-rows // by_tiles.TILE), -(-columns // by_tiles.TILE)

    if form.name == "fp8_tensor":
        job.run(by_tiles.to_fp8_tensor, data, tensor_scale)
        return tensor_scale
    if form.name == "fp8_row":
        scale = _arrays.empty((batch, rows), x, "float32")
        if columns == 0:
            scale[...] = 1
        job.run(by_rows.to_fp8_row, data, scale, threads=by_rows.threads_for(columns))
        return scale[..., None]
    if form.name == "fp8_1x128":
        scale = _arrays.empty((batch, across, rows), x, "float32")
        job.run(by_tiles.to_fp8_1x128, data, scale)
        return scale.mT
    if form.name == "fp8_128x128":
        scale = _arrays.empty((batch, down, across), x, "float32")
        job.run(by_tiles.to_fp8_128x128, data, scale)
        return scale

    down, across = scale_blocks(rows, columns, form.scale_dtype)
    scale = _arrays.empty((batch, down, across, BLOCK_BYTES), x, form.scale_dtype)
    flat = scale.reshape(batch, down * across * BLOCK_BYTES)
    if form.name == "nvfp4":
        job.run(by_tiles.to_nvfp4, data, scale, tensor_scale)
        return flat, tensor_scale
    job.run(by_tiles.to_mx, data, scale, rounding=rounding)
    return flat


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
    down, across = -(-rows // SCALE_ROWS), -(-columns // SCALE_COLUMNS)
    shape = *stack, down * SCALE_ROWS, across * SCALE_COLUMNS
    padded = _formats.filled(shape, 0, scales, "uint8")
    padded[..., :rows, :columns] = _formats.viewed(scales, "uint8")
    # Within a block, rows 32 apart lie side by side.
    blocks = padded.reshape(*stack, down, 4, 32, across, SCALE_COLUMNS).swapaxes(-4, -2)
    flat = blocks.reshape(*stack, down * across * BLOCK_BYTES)
    return _formats.viewed(flat, _arrays.dtype_of(scales))
