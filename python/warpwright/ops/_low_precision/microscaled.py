"""Chooses a block-scaled GEMM, and copies whatever that cannot take as it lies."""

from __future__ import annotations

from typing import Any

from warpwright.kernels.common.formats import (
    E2M1,
    E4M3,
    MICROBLOCKS,
    SCALE_COLUMNS,
    SCALE_ROWS,
    blocks_in,
)
from warpwright.kernels.gemm import block_scaled, scaling
from warpwright.kernels.gemm.ampere import block_scaled as by_mma_sync
from warpwright.kernels.gemm.main_loop import TMEM_ROWS
from warpwright.ops._core import Array, Plan, tuning
from warpwright.ops._core.arrays import TMA_BYTES, has_tma_rows, has_whole_rows
from warpwright.ops._low_precision.formats import repeated
from warpwright.ops._low_precision.operands import Operand

# TMA pads fp4, to sit beside fp8, only in rows of this many values, on multiples of these bytes.
_PADDED_VALUES, _PADDED_ALIGNMENT = 128, 32
_TILINGS = [(block_n, cta_group) for block_n in (256, 128, 64) for cta_group in (2, 1)]


def multiply(
    plan: Plan, a: Operand, b: Operand, d: Array, epilogue: Any, epilogue_columns: int
) -> None:
    """`d = a @ b.T`, where no size is zero."""
    dtypes = a.dtype, b.dtype
    is_mixed = dtypes.count(E2M1) == 1
    depth = a.depth + -a.depth % (_PADDED_VALUES if is_mixed else block_scaled.mma_depth(dtypes))
    data = [
        _data(plan, each, depth, _PADDED_ALIGNMENT if is_mixed else TMA_BYTES) for each in (a, b)
    ]
    # mma.sync's kernel multiplies whole blocks of scales.
    unit = 1 if plan.target.has("tcgen05") else MICROBLOCKS[a.form.scale_dtype] * SCALE_COLUMNS
    scales = [_scales(plan, each, depth + -depth % unit) for each in (a, b)]
    if a.tensor_scale or b.tensor_scale:
        scales += [repeated(plan, each.tensor_scale or 1, each.rows) for each in (a, b)]

    columns = epilogue_columns if epilogue else 32 if d.itemsize == 4 else 64
    options = {
        "scale_dtype": a.form.scale_dtype,
        "out_dtype": d.dtype,
        "store": "tma" if has_whole_rows(d) else "threads",
        "scaling": scaling.by_tensor if len(scales) > 2 else None,
        "epilogue": epilogue,
        "epilogue_columns": columns,
    }
    if plan.target.has("tcgen05"):
        tilings = [each for each in _TILINGS if each[0] >= columns]
        problem = dtypes, a.form.scale_dtype, a.rows, b.rows, depth
        by_rule = _by_rule(tilings, a.rows, b.rows, plan.sm_count)
        chosen = tuning.choose("scaled_matmul", plan.gpu, problem, by_rule, lambda: tilings)
        kernel, options["block_n"], options["cta_group"] = block_scaled.gemm, *chosen
    else:
        kernel = by_mma_sync.gemm
        if is_mixed:
            side = dtypes.index(E2M1)
            packed, data[side] = data[side], Array((data[side].shape[0], depth), E4M3)
            plan.launch(by_mma_sync.widen, packed, data[side])
            dtypes = data[0].dtype, data[1].dtype
    plan.launch(kernel, *data, d, *scales, *plan.own, dtype=dtypes, **options)


def _by_rule(tilings: list[tuple[int, int]], m: int, n: int, sm_count: int) -> tuple[int, int]:
    """Narrow tiles load more for their work, so they are only for keeping more SMs busy."""
    cta_group = 2 if m > TMEM_ROWS else 1
    chosen, *narrower = (block_n for block_n, ctas in tilings if ctas == cta_group)
    for block_n in narrower:
        ctas = blocks_in(m, cta_group * TMEM_ROWS) * cta_group * blocks_in(n, block_n)
        if n <= block_n or ctas <= sm_count:
            chosen = block_n
    return chosen, cta_group


def _data(plan: Plan, matrix: Operand, depth: int, alignment: int) -> Array:
    """The matrix in rows that TMA can walk, and widened with zeros to `depth` values."""
    data = matrix.data
    is_aligned = (data.address | data.strides[0] * (matrix.rows > 1)) % alignment == 0
    if depth == matrix.depth and is_aligned and has_tma_rows(data) and data.dtype != E2M1:
        return data
    shape, dtype = (
        ((matrix.rows, depth // 2), "uint8")
        if matrix.dtype == E2M1
        else ((matrix.rows, depth), data.dtype)
    )
    copy = plan.copy(Array(shape, dtype), 0)
    if data.dtype == E2M1:
        plan.compute(_pack, copy, data.as_bytes())
    else:
        plan.copy(copy[:, : data.shape[1]], data)
    return copy


def _pack(pairs: Any, codes: Any) -> None:
    """ml_dtypes gives each fp4 a byte."""
    for half in (codes[:, ::2] & 0xF, codes[:, 1::2] << 4):
        pairs[:, : half.shape[1]] |= half


def _scales(plan: Plan, matrix: Operand, depth: int) -> Array:
    """The scales, with zeros in whatever padding an MMA over `depth` values reads."""
    block, scale = MICROBLOCKS[matrix.form.scale_dtype], matrix.scale
    used = blocks_in(matrix.depth, block)
    if used * block == depth:
        return plan.readable(scale[None])[0]
    copy, down = plan.copy(scale.like(), scale), blocks_in(matrix.rows, SCALE_ROWS)
    shape = down, blocks_in(used, SCALE_COLUMNS), SCALE_ROWS, SCALE_COLUMNS
    blocks = copy.view(shape, Array(shape, scale.dtype).strides)
    plan.copy(blocks[:, -1, :, used % SCALE_COLUMNS :], 0)
    return copy
