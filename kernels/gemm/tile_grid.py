"""Which tile of a batch of results each CTA takes."""

from __future__ import annotations

from math import prod
from typing import NamedTuple

from warpwright import lang as T
from warpwright.scheduler import ClusterPersistentScheduler2D

# An H100 deals runs of 16 CTAs to a GPC, whose SMs seem to share L2's answers: small tiles are up
# to a quarter faster if those form a square. Over several waves, a taller band spares memory more.
ONE_WAVE_BAND, PERSISTENT_BAND = 4, 16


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
        self._counts = (
            prod(self._batch, start=self._rows_of_one),
            T.ceildiv(columns, tile[1] * cluster[1]),
        )

    def scheduler(self) -> ClusterPersistentScheduler2D:
        """Declares a grid that fills the GPU once, and gives each cluster its blocks (m, n)."""
        clusters = T.min(prod(self._counts), T.max(T.sm_count() // prod(self._cluster), 1))
        return self._scheduler(clusters, PERSISTENT_BAND // self._cluster[0])

    def own_corner(self) -> Corner:
        """Declares a grid with a cluster for every tile, and gives this cluster's."""
        tiles = self._scheduler(prod(self._counts), ONE_WAVE_BAND)
        return self.corner(tiles.m_idx, tiles.n_idx)

    def _scheduler(self, clusters: T.Expr, band: int) -> ClusterPersistentScheduler2D:
        tiles = ClusterPersistentScheduler2D("tiles", *self._counts, clusters, band)
        tiles.init(T.cluster_id([clusters]))
        return tiles

    def corner(self, m: T.Expr, n: T.Expr, rank: T.Expr | int = 0) -> Corner:
        """The tile of the cluster's CTA `rank` in block (m, n)."""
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
