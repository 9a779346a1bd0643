"""What the low-precision ops share about formats and their scales."""

from __future__ import annotations

from math import prod
from typing import Any

from warpwright._base.dtypes import numpy_dtype
from warpwright.kernels.common.formats import E2M1, FORMATS, SCALE_COLUMNS, Format, blocks_in
from warpwright.ops._core import Array, Plan, Refusal, rules


def format_named(name: object) -> Format:
    if not isinstance(name, str) or name not in FORMATS:
        raise Refusal(f"the format {name!r} is none of {', '.join(FORMATS)}")
    return FORMATS[name]


def check_tensor_scales(name: str, scale: Any, count: int) -> None:
    """That it is `count` float32 scales in any shape, or one number."""
    if rules.is_number(scale):
        if not 2.0**-126 <= float(scale) < 2.0**127:
            raise Refusal(f"{name} is {scale}, but must be a positive, finite float32")
        return
    rules.check_is_array(name, scale)
    rules.check_dtype(scale, ("float32",))
    if prod(scale.shape) != count:
        needed = "one element" if count == 1 else f"an element for each of {count} matrices"
        raise rules.bad_shapes(f"must have {needed}", scale)


def repeated(plan: Plan, scale: Any, count: int) -> Array:
    """A vector with a tensor's one scale in each place."""
    one = scale if type(scale) is Array else plan.copy(Array((), "float32"), float(scale))
    return one.view((count,), (0,))


def values_of(data: Any, scale: Any, format: str) -> Any:
    """The reference: what a (rows, K) matrix in a format stands for."""
    import numpy as np

    form, (scale, outer) = FORMATS[format], scale if type(scale) is tuple else (scale, 1)
    if data.dtype == "uint8":
        codes = np.stack([data & 0xF, data >> 4], -1).reshape(len(data), 2 * data.shape[1])
        data = codes.view(numpy_dtype(E2M1)).astype("float64")
    i, j = np.indices(data.shape)
    i, j = i // (form.rows or 2**31), j // (form.columns or 2**31)
    if not form.is_microscaled:
        return data * np.atleast_2d(scale)[i, j]
    block = i // 128 * blocks_in(data.shape[1], form.columns * SCALE_COLUMNS) + j // 4
    return data * outer * scale[512 * block + i % 32 * 16 + i % 128 // 32 * 4 + j % 4]
