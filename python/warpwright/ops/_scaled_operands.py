"""The operands of `ops.scaled_matmul`: their checks, and bringing both to one orientation."""

from __future__ import annotations

from typing import Any, NamedTuple

from warpwright._base.errors import ArgumentError
from warpwright.kernels.common.formats import BLOCK_BYTES, E2M1, Format, blocks_in, scale_blocks
from warpwright.ops import _arrays, _formats
from warpwright.ops._formats import TORCH_FP4

OP = "scaled_matmul"


class Operand(NamedTuple):
    """A (rows, K) matrix: `a` itself, or the transpose of `b`."""

    form: Format
    dtype: str
    data: Any  # for fp4, bytes that hold pairs
    rows: int
    depth: int
    # Float scales are (rows,) or (blocks down, blocks across). Microscales are flat.
    scale: Any = None
    tensor_scale: Any = None  # NVFP4's, if it has one, repeated for each row


def arrays_in(name: str, scale: Any) -> dict[str, Any]:
    """The arrays that a scale argument is made of, by name."""
    parts = {name: scale}
    if isinstance(scale, tuple | list):
        parts = {f"{name}[{i}]": part for i, part in enumerate(scale)}
    return {name: part for name, part in parts.items() if not _formats.is_number(part)}


def operands(
    a: Any, b: Any, scale_a: Any, scale_b: Any, forms: tuple[Format, Format]
) -> tuple[Operand, Operand]:
    left, right = _data("a", a, forms[0]), _data("b", b, forms[1])
    if left.depth != right.depth:
        raise ArgumentError(
            f"{OP}: a holds {left.rows}x{left.depth} values and b {right.depth}x{right.rows}, "
            "but a's columns must be as many as b's rows"
        )
    return _with_scale("a", left, scale_a), _with_scale("b", right, scale_b)


def _data(name: str, data: Any, form: Format) -> Operand:
    if data.ndim != 2:
        raise ArgumentError(f"{OP}: {name} has shape {tuple(data.shape)}, but must be a matrix")
    data, dtype = data.T if name == "b" else data, _arrays.dtype_of(data)
    allowed = form.dtypes
    if allowed == (E2M1,):
        allowed = (TORCH_FP4, "uint8") if _arrays.is_torch(data) else (E2M1, "uint8")
    if dtype not in allowed:
        raise ArgumentError(f"{OP}: {name} is {dtype}, but {form.name} is {' or '.join(allowed)}")
    rows, columns = data.shape
    if dtype == E2M1:
        return Operand(form, E2M1, _packed(data), rows, columns)
    if form.dtypes == (E2M1,):
        return Operand(form, E2M1, _formats.viewed(data, "uint8"), rows, 2 * columns)
    return Operand(form, dtype, data, rows, columns)


def _packed(values: Any) -> Any:
    """ml_dtypes gives each fp4 a byte."""
    codes = values.view("uint8") & 0xF
    pairs = codes[:, ::2].copy()
    pairs[:, : codes.shape[1] // 2] |= codes[:, 1::2] << 4
    return pairs


def _with_scale(name: str, matrix: Operand, scale: Any) -> Operand:
    form, label = matrix.form, f"scale_{name}"
    if isinstance(scale, tuple | list):
        if form.name != "nvfp4" or len(scale) != 2:
            raise ArgumentError(
                f"{OP}: {label} has {len(scale)} parts, but must be one array or, for nvfp4, "
                "the blocks' scales and the tensor's"
            )
        outer = _formats.tensor_scales(OP, f"{label}[1]", scale[1], 1, matrix.data)
        matrix = matrix._replace(tensor_scale=_arrays.broadcast(outer, (matrix.rows,)))
        scale, label = scale[0], f"{label}[0]"
    if form.name == "fp8_tensor":
        one = _formats.tensor_scales(OP, label, scale, 1, matrix.data)
        return matrix._replace(scale=_arrays.broadcast(one, (matrix.rows,)))

    dtype = "a number" if _formats.is_number(scale) else _arrays.dtype_of(scale)
    if dtype != form.scale_dtype:
        way_on = "; view it as that" if dtype == "uint8" and form.is_microscaled else ""
        raise ArgumentError(
            f"{OP}: {label} is {dtype}, but the scales of {form.name} are {form.scale_dtype}"
            + way_on
        )
    check = _microscales if form.is_microscaled else _float_scales
    return matrix._replace(scale=check(name, label, matrix, scale))


def _float_scales(name: str, label: str, matrix: Operand, scale: Any) -> Any:
    form = matrix.form
    assert form.rows is not None
    down = blocks_in(matrix.rows, form.rows)
    across = blocks_in(matrix.depth, form.columns) if form.columns else 1
    needed = (across, down) if name == "b" else (down, across)
    shape = tuple(scale.shape)
    if form.name == "fp8_row" and shape in (needed, (down,)):
        return scale if scale.ndim == 1 else scale[0] if name == "b" else scale[:, 0]
    # torch.nn.functional.scaled_mm pads the blocks along K to a multiple of 4.
    if shape == needed or (form.rows > 1 and shape == (across + -across % 4, down)):
        return (scale.T if name == "b" else scale)[:, :across]
    raise ArgumentError(f"{OP}: {label} has shape {shape}, but {_described(name, matrix)} {needed}")


def _microscales(name: str, label: str, matrix: Operand, scale: Any) -> Any:
    down, across = scale_blocks(matrix.rows, matrix.depth, matrix.form.scale_dtype)
    # A matrix of scales may have the right size, but nothing would tell which layout it is in.
    if tuple(scale.shape) != (down * across * BLOCK_BYTES,):
        raise ArgumentError(
            f"{OP}: {label} has shape {tuple(scale.shape)}, but {_described(name, matrix)} "
            f"({down * across * BLOCK_BYTES},): flat, in blocks of 128 rows by 4 scales. "
            "ops.to_blocked makes that of a plain matrix of scales"
        )
    return scale


def _described(name: str, matrix: Operand) -> str:
    shape = (matrix.depth, matrix.rows) if name == "b" else (matrix.rows, matrix.depth)
    return f"{shape[0]}x{shape[1]} values in {matrix.form.name} need"
