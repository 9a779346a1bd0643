"""Chooses the Hopper GEMM's tiles for a shape."""

from functools import lru_cache
from typing import NamedTuple


class Tiling(NamedTuple):
    block_m: int
    block_n: int
    stages: int
    cluster: int


# Each with its time for one element of a tile, relative to the first's: smaller tiles read more
# shared memory and L2 for each product.
_COSTS = {
    Tiling(128, 256, 4, 2): 1.0,
    Tiling(256, 128, 4, 2): 1.03,
    Tiling(128, 192, 4, 2): 1.05,
    Tiling(128, 128, 6, 2): 1.15,
    Tiling(128, 64, 8, 2): 1.7,
}


@lru_cache(maxsize=1024)
def hopper_tiling(m: int, n: int, sm_count: int) -> Tiling:
    """The tiling that finishes first. SMs work in waves, and a wave that is not full takes as long."""

    def duration(tiling: Tiling) -> float:
        clusters = -(-m // (tiling.block_m * tiling.cluster)) * -(-n // tiling.block_n)
        waves = -(-clusters // max(sm_count // tiling.cluster, 1))
        return waves * tiling.block_m * tiling.block_n * _COSTS[tiling]

    return min(_COSTS, key=duration)
