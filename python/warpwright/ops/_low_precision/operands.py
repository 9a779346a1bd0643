"""The operands of `ops.scaled_matmul`: their checks, and bringing both to one orientation."""

from __future__ import annotations

from typing import Any, NamedTuple

from warpwright.kernels.common.formats import BLOCK_BYTES, E2M1, Format, blocks_in, scale_blocks
from warpwright.ops._core import Array, Refusal, rules
from warpwright.ops._core.arrays import FP4_PAIRS
from warpwright.ops._low_precision.formats import check_tensor_scales


class Operand(NamedTuple):
    """A (rows, K) matrix: `a` itself, or the transpose of `b`."""

    form: Format
    dtype: str
    data: Array  # for fp4, bytes that hold pairs, or ml_dtypes' that hold one each
    rows: int
    depth: int
    scale: Any = None  # floats are (rows,) or (blocks down, blocks across); microscales are flat
    tensor_scale: Any = None  # a number, or one element

    def with_scale(self, scale: Any) -> Operand:
        form, label, outer = self.form, f"scale_{self.data.name}", None
        if type(scale) is tuple:
            if form.name != "nvfp4" or len(scale) != 2:
                raise Refusal(
                    f"{label} has {len(scale)} parts, but must be one array or, for nvfp4, "
                    "the blocks' scales and the tensor's"
                )
            check_tensor_scales(f"{label}[1]", scale[1], 1)
            (scale, outer), label = scale, f"{label}[0]"
        if form.name == "fp8_tensor":
            check_tensor_scales(label, scale, 1)
            return Operand(*self[:5], None, scale)
        if not rules.is_number(scale):
            rules.check_is_array(label, scale)
        dtype = scale.dtype if type(scale) is Array else "a number"
        if dtype != form.scale_dtype:
            way_on = "; view it as that" if dtype == "uint8" and form.is_microscaled else ""
            raise Refusal(
                f"{label} is {dtype}, but the scales of {form.name} are {form.scale_dtype}{way_on}"
            )
        return Operand(
            *self[:5], _oriented(self.data.name == "b", scale, form, self.rows, self.depth), outer
        )


def operand(data: Array, form: Format) -> Operand:
    if data.ndim != 2:
        raise rules.bad_shapes("must be a matrix", data)
    is_fp4 = form.dtypes == (E2M1,)
    allowed = (FP4_PAIRS, "uint8", E2M1) if is_fp4 else form.dtypes
    if data.dtype not in allowed:
        raise Refusal(f"{data.name} is {data.dtype}, but {form.name} is {' or '.join(allowed)}")
    data = data.mT if data.name == "b" else data
    depth = data.shape[1] * (2 if is_fp4 and data.dtype != E2M1 else 1)
    return Operand(form, E2M1 if is_fp4 else data.dtype, data, data.shape[0], depth)


def _oriented(is_b: bool, scale: Array, form: Format, rows: int, depth: int) -> Array:
    if form.is_microscaled:
        down, across = scale_blocks(rows, depth, form.scale_dtype)
        # A matrix of scales may have the right size, but nothing would tell which layout it is in.
        if scale.shape == (down * across * BLOCK_BYTES,):
            return scale
        needed: object = (
            f"({down * across * BLOCK_BYTES},): flat, in blocks of 128 rows by 4 scales. "
            "ops.to_blocked makes that of a plain matrix of scales"
        )
    else:
        down = blocks_in(rows, form.rows)
        across = blocks_in(depth, form.columns) if form.columns else 1
        needed = (across, down) if is_b else (down, across)
        if form.name == "fp8_row" and scale.shape in (needed, (down,)):
            return scale.view((rows,), (scale.strides[-1 if is_b else 0],))
        # torch.nn.functional.scaled_mm pads the blocks along K to a multiple of 4.
        if scale.shape == needed or (form.rows > 1 and scale.shape == (across + -across % 4, down)):
            return scale.view((down, across), scale.strides[:: -1 if is_b else 1])
    size = f"{depth}x{rows}" if is_b else f"{rows}x{depth}"
    raise rules.bad_shapes(f"{size} values in {form.name} need {needed}", scale)
