"""Chooses Blackwell's block-scaled GEMM, and copies whatever that cannot take as it lies."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from warpwright._base import devices
from warpwright.kernels.common.formats import E2M1, MICROBLOCKS, SCALE_COLUMNS, SCALE_ROWS
from warpwright.kernels.gemm import block_scaled, scaling
from warpwright.kernels.gemm.main_loop import TMEM_ROWS
from warpwright.lang import ceildiv
from warpwright.ops import _arrays, _formats, _tuning
from warpwright.ops._gemm import Epilogue
from warpwright.ops._scaled_operands import Operand
from warpwright.ops._specialized import Specialized

# TMA pads fp4, to sit beside fp8, only in rows of this many values, on multiples of these bytes.
_PADDED_VALUES, _PADDED_ALIGNMENT = 128, 32


class _Tiling(NamedTuple):
    block_n: int
    cta_group: int


_TILINGS = [_Tiling(block_n, cta_group) for block_n in (256, 128, 64) for cta_group in (2, 1)]


def prepare(
    a: Operand, b: Operand, out: Any, epilogue: Epilogue | None, target: str
) -> tuple[Specialized, list[Any]]:
    """The kernel for `out = a @ b.T`, where no size is zero, and its operands and scales."""
    dtypes = a.dtype, b.dtype
    is_mixed = dtypes.count(E2M1) == 1
    depth = a.depth + -a.depth % (_PADDED_VALUES if is_mixed else block_scaled.mma_depth(dtypes))
    alignment = _PADDED_ALIGNMENT if is_mixed else _arrays.TMA_BYTES
    inputs = [_data(each, depth, alignment) for each in (a, b)]
    inputs += [_scales(each, depth) for each in (a, b)]
    has_tensor_scales = a.tensor_scale is not None or b.tensor_scale is not None
    if has_tensor_scales:
        inputs += [_tensor_scale(each) for each in (a, b)]

    gpu = devices.gpu_of((out,))
    problem = dtypes, a.form.scale_dtype, a.rows, b.rows, depth
    columns = epilogue.columns if epilogue else 32 if out.itemsize == 4 else 64
    tilings = [each for each in _TILINGS if each.block_n >= columns]
    by_rule = _by_rule(tilings, a.rows, b.rows, _arrays.sm_count(gpu))
    tiling = _tuning.choose("scaled_matmul", gpu, problem, by_rule, lambda: tilings)
    gemm = _gemm(
        target,
        dtype=dtypes,
        scale_dtype=a.form.scale_dtype,
        out_dtype=_arrays.dtype_of(out),
        store="tma" if _arrays.has_whole_rows(out) else "threads",
        scaling=scaling.by_tensor if has_tensor_scales else None,
        epilogue=epilogue.function if epilogue else None,
        epilogue_columns=columns,
        **tiling._asdict(),
    )
    return gemm, inputs


def _by_rule(tilings: Sequence[_Tiling], m: int, n: int, sm_count: int) -> _Tiling:
    """Narrow tiles load more for their work, so they are only for keeping more SMs busy."""
    cta_group = 2 if m > TMEM_ROWS else 1
    chosen, *narrower = (each for each in tilings if each.cta_group == cta_group)
    for each in narrower:
        ctas = ceildiv(m, cta_group * TMEM_ROWS) * cta_group * ceildiv(n, each.block_n)
        if n <= each.block_n or ctas <= sm_count:
            chosen = each
    return chosen


@lru_cache(maxsize=1024)
def _gemm(target: str, **constexprs: object) -> Specialized:
    return Specialized(block_scaled.gemm, target, constexprs)


def _tensor_scale(matrix: Operand) -> Any:
    if matrix.tensor_scale is None:
        return _formats.filled((matrix.rows,), 1, matrix.data, "float32")
    return matrix.tensor_scale


def _data(matrix: Operand, depth: int, alignment: int) -> Any:
    """The matrix in rows that TMA can walk, and widened with zeros to `depth` values."""
    data = matrix.data
    pitch = _arrays.byte_strides(data)[0] if matrix.rows > 1 else 0
    is_aligned = _arrays.address(data) % alignment == pitch % alignment == 0
    if depth == matrix.depth and is_aligned and _arrays.has_tma_rows(data):
        return data
    width = depth // 2 if matrix.dtype == E2M1 else depth
    storage = _formats.filled((matrix.rows * width + alignment,), 0, data, "uint8")
    first = -_arrays.address(storage) % alignment
    copy = storage[first : first + matrix.rows * width].reshape(matrix.rows, width)
    copy[:, : data.shape[1]] = _formats.viewed(data, "uint8")
    return _formats.viewed(copy, _arrays.dtype_of(data))


def _scales(matrix: Operand, depth: int) -> Any:
    """The scales, with zeros in whatever padding an MMA over `depth` values reads."""
    block = MICROBLOCKS[matrix.form.scale_dtype]
    used = ceildiv(matrix.depth, block)
    if used * block == depth:
        return _arrays.with_tma_rows(matrix.scale[None])[0]
    copy = _arrays.empty(matrix.scale.shape, matrix.scale, "uint8")
    copy[...] = _formats.viewed(matrix.scale, "uint8")
    blocks = copy.reshape(ceildiv(matrix.rows, SCALE_ROWS), -1, SCALE_ROWS, SCALE_COLUMNS)
    blocks[:, -1, :, used % SCALE_COLUMNS :] = 0
    return _formats.viewed(copy, matrix.form.scale_dtype)
