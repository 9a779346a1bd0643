"""Chooses the Hopper GEMM's tiles for a shape."""

from functools import lru_cache
from typing import NamedTuple


class Tiling(NamedTuple):
    block_m: int
    block_n: int
    stages: int
    cluster_m: int = 1
    cluster_n: int = 1
    band: int = 8


class _Cost(NamedTuple):
    """The time for one element of a tile in a full wave, relative to the best, on an H100.

    A row that straddles two lines of L2 takes two requests. Loading is then the limit, and only
    tilings that multicast keep up. benchmarks/gemm_tilings.py measures both figures.
    """

    aligned: float
    straddling: float


# Among equals the first wins, since a cluster takes longer to start and to finish.
TILINGS = {
    Tiling(128, 256, 4, band=16): _Cost(1.0, 1.44),
    Tiling(128, 256, 4, cluster_m=2): _Cost(1.0, 1.0),
    Tiling(256, 192, 3, cluster_n=2): _Cost(1.0, 1.01),
    Tiling(128, 192, 4, cluster_m=2): _Cost(1.0, 1.1),
    Tiling(128, 128, 6): _Cost(1.02, 1.9),
    Tiling(128, 64, 8): _Cost(1.98, 2.81),
}
L2_LINE_BYTES = 128


@lru_cache(maxsize=1024)
def hopper_tiling(m: int, n: int, rows_straddle: bool, sm_count: int) -> Tiling:
    """The tiling that finishes first. SMs work in waves, and one that is not full takes as long."""

    def duration(tiling: Tiling) -> float:
        block_m, block_n, _, cluster_m, cluster_n, _ = tiling
        clusters = -(-m // (block_m * cluster_m)) * -(-n // (block_n * cluster_n))
        waves = -(-clusters // max(sm_count // (cluster_m * cluster_n), 1))
        cost = TILINGS[tiling]
        return waves * block_m * block_n * (cost.straddling if rows_straddle else cost.aligned)

    return min(TILINGS, key=duration)
