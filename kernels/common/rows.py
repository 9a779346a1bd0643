"""A register tile as one thread sees it: its own part of each of a few rows."""

from __future__ import annotations

from math import prod

from warpwright import lang as T
from warpwright.layout import S, TileLayout, laneid, m


def warp_tile(rows: int, columns: int, dtype: str = "float32") -> T.Tile:
    """A warp's registers, as mma.sync accumulates them and reads a 16-bit A operand."""
    shape = rows // 16, 2, 8, columns // 8, 4, 2
    layout = TileLayout(S[shape : (columns // 2, 2, 4 @ laneid, 4, 1 @ laneid, 1)])
    return T.alloc_local((rows, columns), dtype, layout=layout)


class Rows:
    """`values[r, c]` is this thread's column `c` of its row `r`, whatever the tile's layout.

    The threads that share a row are neighbouring lanes of one warp.
    """

    def __init__(self, tile: T.Tile) -> None:
        grouped, (_, split, _) = tile.layout.group(tile.shape)
        down, across = grouped.shard[:split], grouped.shard[split:]
        self._tile = tile
        self.height = tile.shape[0]
        self._registers = [each for each in grouped.shard if each.axis == m]
        self.count = prod(each.extent for each in down if each.axis == m)
        self.columns = prod(each.extent for each in across if each.axis == m)
        self.lanes = tile.shape[1] // self.columns
        shared = [each for each in across if each.axis != m and each.extent > 1]
        if shared not in ([], [(self.lanes, 1, laneid)]):
            raise ValueError(f"a row of {tile.name} must lie in neighbouring lanes of one warp")
        layout = TileLayout.from_iters(self._registers)
        self.values = tile.local(self.count, self.columns, layout=layout)

    def vector(self) -> T.Tile:
        """A float32 for each of the thread's rows, shaped to broadcast over `values`."""
        return T.alloc_local((self.count, 1))

    def coordinates(self, r: T.Expr | int, c: T.Expr | int) -> tuple[T.Expr, T.Expr]:
        """The tile's row and column of `values[r, c]`."""
        digits, register = r * self.columns + c, 0
        for extent, stride, _ in reversed(self._registers):
            digits, register = digits // extent, register + digits % extent * stride
        return self._tile.coordinates(register)

    def across_lanes(self, value: T.Expr, operation: str) -> T.Expr:
        """The "sum", "max" or "min" of `value` over the threads that share a row."""
        return T.warp_reduce(value, operation, self.lanes)
