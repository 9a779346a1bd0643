"""Schedules the tiles of groups of rows whose sizes only the device knows."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from warpwright import lang as T
from warpwright._frontend.build import current
from warpwright._frontend.values import Scalar, Value, frozen, node
from warpwright.scheduler._base import Scheduler, in_bands

_LANES = 32


def _of_lane(value: Value, lane: Value) -> Any:
    return T.ptx.shfl_sync("idx", value, lane)


class GroupedScheduler(Scheduler):
    """The tiles (`group_idx`, `row`, `group_end`, `n_idx`) of a matrix whose groups of rows stop at
    `ends`. A tile starts at `row`, and has `block_m` rows or stops short at `group_end`.

    Each end is first brought between the one before it and `num_rows`, so no tile starts outside
    the matrix. After the last tile, `rows_covered` is where the last group ends.

    Whole warps walk the tiles, since each lane looks after one of the 32 groups around the place.
    """

    def __init__(
        self,
        prefix: str,
        ends: T.Tile,
        num_rows: Value,
        block_m: int,
        num_n_tiles: Value,
        num_clusters: Value,
        l2_group_size: int = 8,
    ) -> None:
        super().__init__(prefix, 0, ("group_idx", "row", "group_end", "n_idx"))
        self.group_idx, self.row, self.group_end, self.n_idx = self._coordinates
        self._ends = ends
        self._rows, self._columns, self._stride = map(frozen, (num_rows, num_n_tiles, num_clusters))
        self._block_m = block_m
        self._band = l2_group_size

        def counter(name: str) -> Scalar:
            return Scalar.holding(f"{prefix}.{name}", 0)

        self._groups_read, self._total = counter("groups_read"), counter("work_read")
        self.rows_covered = counter("rows_covered")
        # The rows of this lane's group, and the work item after its last.
        self._start, self._end, self._work_end = map(counter, ("start", "end", "work_end"))

    def next_tile(self) -> None:
        self._move_to(self.work_idx + self._stride)

    def _move_to(self, work: Value) -> None:
        self.work_idx.assign(work)
        ir = current().ir
        ir.open()
        self._read_groups()
        ir.loop_while(node(~self.valid() & (self._groups_read < self._ends.shape[0])), ir.close())
        super()._move_to(self.work_idx)

    def _read_groups(self) -> None:
        given = self._ends[T.min(self._groups_read + T.lane_id(), self._ends.shape[0] - 1)]
        self._end.assign(T.warp_scan(T.max(T.min(given, self._rows), self.rows_covered), "max"))
        below = T.ptx.shfl_sync("up", self._end, 1, 0)
        self._start.assign(T.if_then_else(T.lane_id() == 0, self.rows_covered, below))
        work = T.ceildiv(self._end - self._start, self._block_m) * self._columns
        self._work_end.assign(self._total + T.warp_scan(work, "sum"))
        self._groups_read.assign(self._groups_read + _LANES)
        self._total.assign(_of_lane(self._work_end, _LANES - 1))
        self.rows_covered.assign(_of_lane(self._end, _LANES - 1))

    def _locate(self, work: Any) -> Sequence[Any]:
        lane = T.popcount(T.ptx.ballot_sync(T.ALL_LANES, self._work_end <= work))
        start, end, work_end = (_of_lane(x, lane) for x in (self._start, self._end, self._work_end))
        row_tiles = T.ceildiv(end - start, self._block_m)
        within = T.max(work - work_end + row_tiles * self._columns, 0)
        row_tile, column, _ = in_bands(within, row_tiles, self._columns, self._band)
        return self._groups_read - _LANES + lane, start + row_tile * self._block_m, end, column
