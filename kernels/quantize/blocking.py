"""Rearranges a plain matrix of microscales into the blocks that the tensor cores read."""

from __future__ import annotations

from warpwright import lang as T
from warpwright.kernels.common.formats import BLOCK_BYTES, SCALE_COLUMNS, SCALE_ROWS

_STRIDES = "leap: int64", "pitch: int64", "step: int64"


@T.jit
def to_blocks(
    scales: T.Buffer(("batch", "rows", "columns"), "uint8", strides=_STRIDES, align=1),
    blocks: T.Buffer(("count", BLOCK_BYTES), "uint8"),
) -> None:
    """A CTA makes a block, and each thread a row of it. Rows 32 apart lie side by side."""
    batch, rows, columns = scales.shape
    down, across = T.ceildiv(rows, SCALE_ROWS), T.ceildiv(columns, SCALE_COLUMNS)
    assert blocks.shape[0] == batch * down * across

    T.device_entry()
    block, thread = T.cta_id([blocks.shape[0]]), T.thread_id([SCALE_ROWS])
    row: T.let = block // across % down * SCALE_ROWS + thread % 4 * 32 + thread // 4
    for i in T.unroll(SCALE_COLUMNS):
        column: T.let = block % across * SCALE_COLUMNS + i
        value = T.uint8(0)
        if row < rows and column < columns:
            value = scales[block // across // down, row, column]
        blocks[block, thread * SCALE_COLUMNS + i] = value
