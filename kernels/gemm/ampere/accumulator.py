"""A CTA's tile of a product, as mma.sync accumulates it."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from warpwright import lang as T
from warpwright.kernels.gemm.epilogue import Window
from warpwright.kernels.gemm.tile_grid import Corner
from warpwright.lang import tile as Tx
from warpwright.layout import S, TileLayout, laneid, warpid, wgmma_accumulator_layout

WARPGROUP = 4  # warps


def accumulator(rows: int, columns: int, warps: tuple[int, int]) -> T.Tile:
    """Registers for a tile whose warps lie (down, across). They take turns at 16 rows each, so if
    four lie down, a warpgroup holds each 64 rows as wgmma would."""
    down, across = warps
    own = columns // across
    shape = rows // (16 * down), down, 2, 8, across, own // 8, 4, 2
    strides = own // 2, 1 @ warpid, 2, 4 @ laneid, down @ warpid, 4, 1 @ laneid, 1
    return T.alloc_local((rows, columns), layout=TileLayout(S[shape:strides]))


def finish_in_chunks(
    finish: Callable[..., T.Tile],
    totals: Sequence[T.Tile],
    warps: tuple[int, int],
    columns: int,
    corner: Corner,
    end: T.Expr | None = None,
) -> None:
    """Has each warpgroup call `finish(at, *chunks)` on its own 64 x `columns` chunks of `totals`,
    which is how epilogues take them. What it gives replaces the first's."""
    own = totals[0].shape[1] // warps[1]
    if warps[0] != WARPGROUP or own % columns != 0:
        raise ValueError(f"for an epilogue, 4 warps must lie down each {columns} columns")
    left = corner.column + T.cuda.thread_rank() // (32 * WARPGROUP) * own
    layout = wgmma_accumulator_layout((64, columns))
    for first in range(0, totals[0].local().shape[0], columns // 2):
        registers = slice(first, first + columns // 2)
        chunks = [T.alloc_local((64, columns), layout=layout) for _ in totals]
        for chunk, total in zip(chunks, totals, strict=True):
            Tx.copy(chunk.local(), total.local()[registers])
        i, j = divmod(2 * first, own)
        at = Window(chunks[0], corner.row + 64 * i, left + j, corner.batch, end)
        Tx.copy(totals[0].local()[registers], finish(at, *chunks).local())


@T.inline
def store(result: T.Tile, total: T.Tile, corner: Corner) -> None:
    rows, columns = total.shape
    place = result[corner.row : corner.row + rows, corner.column : corner.column + columns]
    Tx.cta.store(place, Tx.cta.load(total))
