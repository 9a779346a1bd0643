"""Which tile of a batch of results each CTA takes."""

from __future__ import annotations

from math import prod
from typing import NamedTuple

from warpwright import lang as T
from warpwright.scheduler import ClusterPersistentScheduler2D

# Tiles go down each column of a band of rows. About this many neighbouring CTAs of an H100 seem to
# share L2's answers, and small tiles are up to half as fast again if those form a square.
SHARERS = 8
PERSISTENT_BAND = 16  # over several waves, a taller band spares memory more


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

    def scheduler(self, persistent: bool = True) -> ClusterPersistentScheduler2D:
        """Declares a grid, and gives each cluster its blocks (m, n). A persistent one fills the
        GPU once, and another has a cluster for every block."""
        clusters = prod(self._counts)
        if persistent:
            clusters = T.min(clusters, T.max(T.sm_count() // prod(self._cluster), 1))
        band = persistent_band(self._counts[0], self._cluster)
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


class OneWaveGrid(TileGrid):
    """A grid for few tiles, with `ctas` neighbouring CTAs for each.

    It has the bands' own shape, since a division on the device would hold the first load back.
    """

    def __init__(self, result: T.Tile, tile: tuple[int, int], ctas: int = 1) -> None:
        super().__init__(result, tile)
        rows, self._ctas = self._counts[0], ctas
        self._band = rows
        for band in one_wave_bands(tile):
            self._band = _once(T.if_then_else(rows % band == 0, band, self._band))

    def own_corner(self) -> Corner:
        """Declares the grid, and gives this CTA's tile."""
        rows, columns = self._counts
        x, n, band = T.cta_id([self._band * self._ctas, columns, rows // self._band])
        return self.corner(band * self._band + x // self._ctas, n)


def persistent_band(rows: T.Expr | int, cluster: tuple[int, int]) -> T.Expr | int:
    """The height of bands that are about equal, since a thin last one would share little."""
    return T.ceildiv(rows, T.max(T.ceildiv(rows, PERSISTENT_BAND // cluster[0]), 1))


def one_wave_bands(tile: tuple[int, int]) -> list[int]:
    """The heights of band that load less than one band of all rows does, with the best last."""

    def loaded(band: int) -> int:
        return tile[0] * band + tile[1] * -(-SHARERS // band)

    better = (band for band in range(1, SHARERS) if loaded(band) < loaded(SHARERS))
    return sorted(better, key=loaded, reverse=True)


@T.inline
def _once(value: T.Expr) -> T.Expr:
    place: T.let = value
    return place
