"""Which tile of a batch of results each CTA takes.

Neighbouring SMs that ask for the same line at about the same time seem to share one answer from L2:
the two of a TPC most of all, and then the 16 or so of a GPC. On an H100 that is worth as much as
multicasting. So a pair's tiles have their larger operand in common, and a GPC's form a square.
"""

from __future__ import annotations

from math import prod
from typing import NamedTuple

from warpwright import lang as T
from warpwright.scheduler import ClusterPersistentScheduler2D

# The rows of the result that run together. Their part of A stays in L2 while B streams past.
BAND_ROWS = 2048
GPCS = 8  # which take turns at the grid's clusters, or at its pairs of lone CTAs


class Corner(NamedTuple):
    """A tile's first row and column, and its index along each batch dimension."""

    row: T.Expr | int
    column: T.Expr | int
    batch: tuple[T.Expr, ...] = ()


class TileGrid:
    """A (..., M, N) result cut into `tile`s, of which a cluster takes a block of `cluster`.

    The matrices of a batch lie one under another. Make it in the host's code.
    """

    def __init__(
        self, result: T.Tile, tile: tuple[int, int], cluster: tuple[int, int] = (1, 1)
    ) -> None:
        *self._batch, rows, columns = result.shape
        self._tile, self._cluster = tile, cluster
        self._rows_of_one = T.ceildiv(rows, tile[0] * cluster[0])
        counts = (
            prod(self._batch, start=self._rows_of_one),
            T.ceildiv(columns, tile[1] * cluster[1]),
        )
        self._goes_across = cluster[1] > 1 or (cluster[0] == 1 and tile[0] > tile[1])
        self._counts = counts[::-1] if self._goes_across else counts
        self._band = (4 if tile[0] == tile[1] else 8) // prod(cluster)

    def scheduler(self) -> ClusterPersistentScheduler2D:
        """Declares a grid that fills the GPU once, and gives each cluster its blocks (i, j)."""
        ctas = prod(self._cluster)
        clusters = T.min(prod(self._counts), T.max(T.sm_count() // ctas, 1))
        band = BAND_ROWS // (self._tile[self._goes_across] * ctas)
        tiles = ClusterPersistentScheduler2D("tiles", *self._counts, clusters, band)
        tiles.init(T.cluster_id([clusters]))
        return tiles

    def own_corner(self, ctas: int = 1) -> Corner:
        """Declares a grid with a cluster of `ctas` for every tile, and gives this cluster's."""
        tiles = self._scheduler(prod(self._counts), ctas)
        return self.corner(tiles.m_idx, tiles.n_idx)

    def _scheduler(self, clusters: T.Expr, ctas: int) -> ClusterPersistentScheduler2D:
        tiles = ClusterPersistentScheduler2D("tiles", *self._counts, clusters, self._band)
        tiles.init(_by_gpc(T.cluster_id([clusters]), clusters, 2 if ctas == 1 else 1))
        return tiles

    def corner(self, i: T.Expr, j: T.Expr, rank: T.Expr | int = 0) -> Corner:
        """The tile of the cluster's CTA `rank` in block (i, j)."""
        m, n = (j, i) if self._goes_across else (i, j)
        batch = []
        if self._batch:
            rest, m = m // self._rows_of_one, m % self._rows_of_one
            for extent in reversed(self._batch[1:]):
                batch.insert(0, rest % extent)
                rest //= extent
            batch.insert(0, rest)
        high, wide = self._cluster
        row = (m * high + rank % high) * self._tile[0]
        column = (n * wide + rank // high % wide) * self._tile[1]
        return Corner(_once(row), _once(column), tuple(map(_once, batch)))


@T.inline
def _once(value: T.Expr) -> T.Expr:
    place: T.let = value
    return place


def _by_gpc(index: T.Expr, count: T.Expr, together: int) -> T.Expr:
    """Renumbers `count` clusters, dealt out `together` at a time, so that a GPC's are a run."""
    turn, turns = index // together, count // together
    gpc = turn % GPCS
    place = gpc * (turns // GPCS) + T.min(gpc, turns % GPCS) + turn // GPCS
    return T.if_then_else(turn < turns, place * together + index % together, index)
