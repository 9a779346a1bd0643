"""What the low-precision ops need of formats, and of arrays whose dtypes have few operations."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from numbers import Real
from typing import Any

from warpwright._base.dtypes import dtype_name, numpy_dtype
from warpwright._base.errors import ArgumentError
from warpwright.kernels.common.formats import FORMATS, Format
from warpwright.ops import _arrays

TORCH_FP4 = "float4_e2m1fn_x2"


def format_named(op: str, name: object) -> Format:
    if not isinstance(name, str) or name not in FORMATS:
        raise ArgumentError(f"{op}: the format {name!r} is none of {', '.join(FORMATS)}")
    return FORMATS[name]


def dtype_among(op: str, name: str, dtype: object, allowed: Sequence[str]) -> str:
    """The name of a dtype that was given in any library's way."""
    try:
        found = dtype_name(dtype)
    except ValueError:
        found = repr(dtype)
    if found not in allowed:
        raise ArgumentError(f"{op}: {name} is {found}, but must be {' or '.join(allowed)}")
    return found


def is_number(value: object) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool)


def viewed(array: Any, dtype: str) -> Any:
    """The same bytes as another one-byte dtype. Only uint8 can be copied, filled and indexed."""
    is_torch = _arrays.is_torch(array)
    return array.view(getattr(sys.modules["torch"], dtype) if is_torch else numpy_dtype(dtype))


def filled(shape: Sequence[int], value: float, like: Any, dtype: str) -> Any:
    array = _arrays.empty(shape, like, dtype)
    array[...] = value
    return array


def with_dense_rows(matrices: Any) -> Any:
    """A copy, unless a row's elements lie side by side, or torch is only working out shapes."""
    if _arrays.has_memory(matrices) and _arrays.byte_strides(matrices)[-1] != matrices.itemsize:
        return _arrays.with_tma_rows(matrices)
    return matrices


def tensor_scales(op: str, name: str, scale: Any, count: int, like: Any) -> Any:
    """`count` float32 scales side by side, from as many in any shape, or from one number."""
    if is_number(scale):
        if not 2.0**-126 <= scale < 2.0**127:
            raise ArgumentError(f"{op}: {name} is {scale}, but must be a positive, finite float32")
        return filled((count,), float(scale), like, "float32")
    _arrays.check_dtype(op, name, scale, ("float32",))
    flat = _arrays.plain(scale.reshape(-1))
    if flat.shape[0] != count:
        needed = "one element" if count == 1 else f"an element for each of {count} matrices"
        raise ArgumentError(f"{op}: {name} has shape {tuple(scale.shape)}, but must have {needed}")
    return flat if count <= 1 else with_dense_rows(flat[None])[0]
