"""What an epilogue needs to reach tensors from a register tile, whatever its layout.

An epilogue is an inline function that changes a float32 tile of the product in place:

    @T.inline
    def add_bias(tile, at, *, bias: T.Buffer(("N",))):
        Tx.wg.add(tile, tile, at.per_column(bias))
"""

from __future__ import annotations

from collections.abc import Callable
from math import gcd, prod

from warpwright import lang as T
from warpwright._base.dtypes import BITS
from warpwright.lang import tile as Tx
from warpwright.layout import TileLayout, m


class Window:
    """Where a warpgroup's register tile lies in the result: its first `row` and `column`, and its
    index along each `batch` dimension.

    Tiles hang over the result's edges. Loads give zero there, and stores leave it out. Stores also
    leave out the rows from `end` on, which in a grouped product belong to another tile.
    """

    def __init__(
        self,
        tile: T.Tile,
        row: T.Expr | int,
        column: T.Expr | int,
        batch: tuple[T.Expr, ...] = (),
        end: T.Expr | None = None,
    ) -> None:
        self._end = end
        self._tile = like(tile)  # a whole tile, which knows its coordinates, though this be a slice
        self.row, self.column, self.batch = row, column, batch

    def coordinates(self, register: T.Expr | int) -> tuple[T.Expr, T.Expr]:
        """The result's row and column for `tile.local()[register]`."""
        i, j = self._tile.coordinates(register)
        return self.row + i, self.column + j

    def of(self, matrix: T.Tile) -> T.Tile:
        """The slice of `matrix` that the tile covers. It may pass the matrix's edges."""
        rows, columns = self._tile.shape
        return matrix[self.row : self.row + rows, self.column : self.column + columns]

    def per_row(self, vector: T.Tile) -> T.Tile:
        """A tile like this one, with `vector[row]` in each place."""
        return self._spread(vector, 0)

    def per_column(self, vector: T.Tile) -> T.Tile:
        """A tile like this one, with `vector[column]` in each place."""
        return self._spread(vector, 1)

    @T.inline
    def per_element(self, matrix: T.Tile) -> T.Tile:
        """A tile like this one, with `matrix[row, column]` in each place."""
        gathered = like(self._tile)
        own = gathered.local()
        width: T.let = self._run(matrix)
        if self._is_wide(matrix, width):
            for i in T.unroll(0, own.shape[0], width):
                run = T.alloc_local((width,), matrix.dtype)
                Tx.copy(run, _aligned(matrix, self.coordinates(i), width))
                Tx.cast(own[i : i + width], run)
        else:
            for i in T.unroll(own.shape[0]):
                own[i] = _load(matrix, self.coordinates(i))
        return gathered

    @T.inline
    def store(self, matrix: T.Tile, tile: T.Tile) -> None:
        """Rounds a tile like this one into `matrix`, which may have any strides."""
        result = rounded(tile, matrix.dtype)
        own = result.local()
        width: T.let = self._run(matrix)
        if self._owns(self.row + (tile.shape[0] - 1)) and self._is_wide(matrix, width):
            for i in T.unroll(0, own.shape[0], width):
                Tx.copy(_aligned(matrix, self.coordinates(i), width), own[i : i + width])
        else:
            self.store_each(matrix, result)

    @T.inline
    def store_each(self, matrix: T.Tile, tile: T.Tile) -> None:
        """`store`, an element at a time, for a tile that has the matrix's dtype."""
        own = tile.local()
        for i in T.unroll(own.shape[0]):
            if self._owns(self.coordinates(i)[0]) and _is_within(matrix, self.coordinates(i)):
                matrix[self.coordinates(i)] = own[i]

    def _owns(self, row: T.Expr) -> T.Expr | bool:
        return self._end is None or row < self._end

    def _spread(self, vector: T.Tile, axis: int) -> T.Tile:
        """Loads each element once, however many of the thread's registers it goes to."""
        grouped, bounds = self._tile.layout.group(self._tile.shape)
        along = [each for each in grouped.shard[bounds[axis] : bounds[axis + 1]] if each.axis == m]
        spread = like(self._tile)
        own, loaded = spread.local(), {}
        for i in range(own.shape[0]):
            place = tuple(i // each.stride % each.extent for each in along)
            if place not in loaded:
                loaded[place] = _load(vector, (self.coordinates(i)[axis],))
            own[i] = loaded[place]
        return spread

    def _run(self, matrix: T.Tile) -> int:
        """How many of a thread's neighbouring columns one access to `matrix` could take."""
        extent, stride, axis = self._tile.layout.canonicalize().shard[-1]
        return gcd(extent, 16 // _itemsize(matrix)) if (stride, axis) == (1, m) else 1

    def _is_wide(self, matrix: T.Tile, width: int) -> T.Expr:
        """Whether the tile is inside `matrix`, and every run of it is contiguous and aligned."""
        rows, columns = self._tile.shape
        first, right, below = (
            T.reinterpret("uint64", T.address_of(matrix[self.row + i, self.column + j]))
            for i, j in ((0, 0), (0, 1), (1, 0))
        )
        size = _itemsize(matrix)
        is_inside = _is_within(matrix, (self.row + (rows - 1), self.column + (columns - 1)))
        return is_inside & (right - first == size) & ((first | below) % (width * size) == 0)


def in_turn(
    *epilogues: Callable[[T.Tile, Window], None] | None,
) -> Callable[[Window, T.Tile], T.Tile]:
    """What passes a tile through each that is given, and gives it back."""

    def finish(at: Window, tile: T.Tile) -> T.Tile:
        for epilogue in filter(None, epilogues):
            epilogue(tile, at)
        return tile

    return finish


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


def _itemsize(matrix: T.Tile) -> int:
    return BITS[matrix.dtype] // 8


def _aligned(matrix: T.Tile, index: tuple[T.Expr, T.Expr], width: int) -> T.Tile:
    start = T.address_of(matrix[index])
    return T.decl_buffer((width,), matrix.dtype, start, align=width * _itemsize(matrix))


@T.inline
def _load(tensor: T.Tile, index: tuple[T.Expr, ...]) -> T.Expr:
    value: T.let = T.float32(tensor[index]) if _is_within(tensor, index) else 0.0
    return value


def _is_within(tensor: T.Tile, index: tuple[T.Expr, ...]) -> T.Expr:
    if len(index) != len(tensor.shape):
        raise ValueError(f"{tensor} has {len(tensor.shape)} dimensions, but needs {len(index)}")
    first, *others = (i < extent for i, extent in zip(index, tensor.shape, strict=True))
    return first & others[0] if others else first
