"""Which tile of a batch of results each CTA takes."""

from __future__ import annotations

from collections.abc import Iterator
from math import prod
from typing import NamedTuple

from warpwright import lang as T
from warpwright.scheduler import ClusterPersistentScheduler2D

# Tiles go down each column of a band of rows. An H100 deals runs of 16 CTAs to a GPC, whose SMs
# seem to share L2's answers: small tiles are up to half as fast again if those form a square.
ONE_WAVE_BANDS = 7, 3, 2, 5, 6, 4  # the best is last
PERSISTENT_BAND = 16  # over several waves, a taller band spares memory more

Index = T.Expr | int


class Corner(NamedTuple):
    """A tile's first row and column, and its index along each batch dimension."""

    row: Index
    column: Index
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
        self._band = _once(persistent_band(self._counts[0], cluster))

    def scheduler(self, persistent: bool = True) -> ClusterPersistentScheduler2D:
        """Declares a grid, and gives each cluster its blocks (m, n). A persistent one fills the
        GPU once, and another has a cluster for every block."""
        clusters = prod(self._counts)
        if persistent:
            clusters = T.min(clusters, T.max(T.sm_count() // prod(self._cluster), 1))
        return self._scheduler(clusters)

    def _scheduler(self, clusters: T.Expr) -> ClusterPersistentScheduler2D:
        tiles = ClusterPersistentScheduler2D("tiles", *self._counts, clusters, self._band)
        tiles.init(T.cluster_id([clusters]))
        return tiles

    def corner(self, m: T.Expr, n: T.Expr, rank: Index = 0) -> Corner:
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
        self._band, self._ctas = _once(one_wave_band(self._counts[0])), ctas

    def own_corner(self) -> Corner:
        """Declares the grid, and gives this CTA's tile."""
        rows, columns = self._counts
        x, n, band = T.cta_id([self._band * self._ctas, columns, rows // self._band])
        return self.corner(band * self._band + x // self._ctas, n)


class TaperedGrid(TileGrid):
    """A persistent grid whose last wave has tiles of only `narrow` columns, and so more of them.

    Where whole tiles would leave a few SMs idle in that wave, this ends it sooner.
    """

    def __init__(self, result: T.Tile, tile: tuple[int, int], narrow: int) -> None:
        super().__init__(result, tile)
        self._narrow = narrow
        self._end = Taper(*map(_once, taper(*self._counts, T.sm_count())))
        left = result.shape[-1] - self._end.columns * tile[1]
        self._total = _once(self._end.wide + self._end.rows * T.ceildiv(left, narrow))

    def scheduler(self) -> ClusterPersistentScheduler2D:
        """Declares the grid, and gives each CTA its wide tiles."""
        tiles = self._scheduler(T.min(self._total, T.sm_count()))
        tiles.stop_at(self._end.wide)
        return tiles

    @T.inline
    def narrow_corners(self, tiles: ClusterPersistentScheduler2D) -> Iterator[Corner]:
        """The tiles that are left to this CTA, after its loop over `tiles`."""
        end, rows = self._end, self._counts[0]
        for work in range(tiles.work_idx - end.wide, self._total - end.wide, T.sm_count()):
            row, column, batch = self.corner(rows - end.rows + work % end.rows, end.columns)
            yield Corner(row, column + work // end.rows * self._narrow, batch)


class Taper(NamedTuple):
    """The `wide` tiles end after `columns` of the last band, which has `rows`."""

    wide: Index
    columns: Index
    rows: Index


def taper(rows: Index, columns: Index, ctas: Index) -> Taper:
    """Of (rows, columns) tiles, the whole columns of bands that come before the last wave."""
    band = T.max(persistent_band(rows, (1, 1)), 1)
    last = (rows - 1) % band + 1
    above = (rows - last) * columns
    kept = T.max(((rows * columns - 1) // ctas * ctas - above) // last, 0)
    return Taper(above + kept * last, kept, last)


def persistent_band(rows: Index, cluster: tuple[int, int]) -> Index:
    """The even height of bands that are about equal, since a thin last one would share little."""
    bands = T.max(T.ceildiv(rows, PERSISTENT_BAND // cluster[0]), 1)
    return 2 * T.ceildiv(rows, 2 * bands)


def one_wave_band(rows: Index) -> Index:
    """The best height that divides `rows`."""
    best = 1
    for band in ONE_WAVE_BANDS:
        best = T.if_then_else(rows % band == 0, band, best)
    return best


@T.inline
def _once(value: T.Expr) -> T.Expr:
    place: T.let = value
    return place
