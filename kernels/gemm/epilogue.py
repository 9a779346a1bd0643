"""What an epilogue needs to reach tensors from a register tile, whatever its layout.

An epilogue is an inline function that changes a float32 tile of the product in place:

    @T.inline
    def add_bias(tile, at, *, bias: T.Buffer(("N",))):
        Tx.wg.add(tile, tile, at.per_column(bias))
"""

from __future__ import annotations

from collections.abc import Callable
from math import prod

from warpwright import lang as T
from warpwright.lang import tile as Tx
from warpwright.layout import TileLayout, m


class Window:
    """Where a warpgroup's register tile lies in the result: its first `row` and `column`, and its
    index along each `batch` dimension.

    Tiles hang over the result's edges. Loads give zero there, and stores leave it out.
    """

    def __init__(
        self,
        tile: T.Tile,
        row: T.Expr | int,
        column: T.Expr | int,
        batch: tuple[T.Expr, ...] = (),
    ) -> None:
        self._tile = like(tile)  # a whole tile, which knows its coordinates, though this be a slice
        self.row, self.column, self.batch = row, column, batch

    def coordinates(self, register: T.Expr | int) -> tuple[T.Expr, T.Expr]:
        """The result's row and column for `tile.local()[register]`."""
        i, j = self._tile.coordinates(register)
        return self.row + i, self.column + j

    def of(self, matrix: T.Tile) -> T.Tile:
        """The slice of `matrix` that the tile covers, which only TMA clips."""
        rows, columns = self._tile.shape
        return matrix[self.row : self.row + rows, self.column : self.column + columns]

    def per_row(self, vector: T.Tile) -> T.Tile:
        """A tile like this one, with `vector[row]` in each place."""
        return self._gather(vector, lambda row, column: (row,))

    def per_column(self, vector: T.Tile) -> T.Tile:
        """A tile like this one, with `vector[column]` in each place."""
        return self._gather(vector, lambda row, column: (column,))

    def per_element(self, matrix: T.Tile) -> T.Tile:
        """A tile like this one, with `matrix[row, column]` in each place."""
        return self._gather(matrix, lambda row, column: (row, column))

    @T.inline
    def store(self, matrix: T.Tile, tile: T.Tile) -> None:
        """Rounds a tile like this one into `matrix`, which may have any strides."""
        own = rounded(tile, matrix.dtype).local()
        if _is_within(matrix, self._last()):
            for i in T.unroll(own.shape[0]):
                matrix[self.coordinates(i)] = own[i]
        else:
            for i in T.unroll(own.shape[0]):
                if _is_within(matrix, self.coordinates(i)):
                    matrix[self.coordinates(i)] = own[i]

    @T.inline
    def _gather(self, tensor: T.Tile, pick: Callable[..., tuple[T.Expr, ...]]) -> T.Tile:
        gathered = like(self._tile)
        own = gathered.local()
        if _is_within(tensor, pick(*self._last())):
            for i in T.unroll(own.shape[0]):
                own[i] = T.float32(tensor[pick(*self.coordinates(i))])
        else:
            for i in T.unroll(own.shape[0]):
                index = pick(*self.coordinates(i))
                own[i] = T.float32(tensor[index]) if _is_within(tensor, index) else 0.0
        return gathered

    def _last(self) -> tuple[T.Expr, T.Expr]:
        rows, columns = self._tile.shape
        return self.row + (rows - 1), self.column + (columns - 1)


def like(tile: T.Tile, dtype: str = "float32") -> T.Tile:
    """Uninitialised registers for a tile, or a slice of one, dealt to the threads as it is."""
    layout = tile.layout
    if layout is None:
        raise ValueError(f"{tile} has no layout: slice a register tile in whole fragments")
    # A slice leaves gaps between a thread's registers.
    own = [each for each in layout.shard if each.axis == m]
    shard = [
        each._replace(stride=prod(n for n, stride, _ in own if stride < each.stride))
        if each.axis == m
        else each
        for each in layout.shard
    ]
    packed = TileLayout.from_iters(shard, layout.replica, layout.offset)
    return T.alloc_local(tile.shape, dtype, layout=packed)


def rounded(tile: T.Tile, dtype: str) -> T.Tile:
    """`tile` as `dtype`."""
    if tile.dtype == dtype:
        return tile
    result = like(tile, dtype)
    Tx.wg.cast(result, tile)
    return result


def _is_within(tensor: T.Tile, index: tuple[T.Expr, ...]) -> T.Expr:
    if len(index) != len(tensor.shape):
        raise ValueError(f"{tensor} has {len(tensor.shape)} dimensions, but needs {len(index)}")
    first, *others = (i < extent for i, extent in zip(index, tensor.shape, strict=True))
    return first & others[0] if others else first
