"""A model of how long a GEMM takes, good enough to rank its tilings."""

from __future__ import annotations

from functools import lru_cache
from math import prod
from typing import NamedTuple

from warpwright._base.dtypes import BITS
from warpwright.kernels.gemm.hopper.options import warpgroups_for
from warpwright.kernels.gemm.main_loop.hopper import piece_rows, promoted_columns
from warpwright.kernels.gemm.tile_grid import one_wave_band, persistent_band


def ctas_at_once(sms: int, cluster: int) -> int:
    """Clusters of more than two do not fill every GPC, and how SMs are spread over GPCs varies
    from card to card."""
    return int(sms * {1: 1, 2: 1, 3: 0.87}.get(cluster, 0.91))


class Chip(NamedTuple):
    """Times are in nanoseconds, and rates in bytes or multiply-adds for each.

    They are fitted together, by benchmarks/gemm_tilings.py, so no one of them is a measurement.
    """

    has_wgmma: bool
    sms: int
    mma_rate: float  # of one SM alone, in 16-bit values
    throttle: float  # how much longer MMAs take when every SM draws power
    step_time: float  # for a step's barriers
    promotion: float  # the MMA columns that adding up a partial product is worth
    promotion_gap: float  # and for how many its warpgroup issues no MMA
    sm_rate: float  # from L2 into one SM
    l2_rate: float  # from L2 into all
    memory_rate: float
    latency: float  # of a load, under load
    sharers: float  # how many neighbouring CTAs share L2's answers
    stray_sharers: float  # and how many if clusters, or rows that straddle lines, hinder that
    pairing: float  # what a load of B costs if the TPC's other SM makes it too
    straddle: float  # what a row costs TMA if it lies in two lines of L2
    zero_fill: float  # and if it lies past the tensor's edge
    store_rate: float  # out of one SM
    chunk_time: float  # to start the store of a chunk
    sliver_time: float  # more for a tile whose rows do not end on whole sectors
    tile_time: float  # to move on to the next tile
    taper_time: float  # and on to a narrow one
    cluster_time: float  # to start a cluster, and to meet in it
    peer_time: float  # to fetch partial sums from one more of its CTAs
    slab_time: float  # for a second launch to start adding up slabs
    slab_rate: float  # at which it reads them
    sum_rate: float  # at which a cluster's partial sums move
    overlap: float  # the exponent of the norm that joins the limits; the larger, the nearer to max

    def room(self, cluster: int) -> int:
        return ctas_at_once(self.sms, cluster)


H100 = Chip(
    has_wgmma=True,
    sms=132,
    mma_rate=3850,
    throttle=0.132,
    step_time=1.74,
    promotion=6.79,
    promotion_gap=76.7,
    sm_rate=133,
    l2_rate=6840,
    memory_rate=3590,
    latency=671,
    sharers=11.5,
    stray_sharers=1.22,
    pairing=0.625,
    straddle=1.58,
    zero_fill=1.82,
    store_rate=24.5,
    chunk_time=5.41,
    sliver_time=1030,
    tile_time=330,
    taper_time=1510,
    cluster_time=68.1,
    peer_time=141,
    slab_time=2650,
    slab_rate=4300,
    sum_rate=27.2,
    overlap=4.04,
)
B200 = H100._replace(
    has_wgmma=False,
    sms=148,
    mma_rate=2 * H100.mma_rate,
    l2_rate=1.5 * H100.l2_rate,
    memory_rate=2.4 * H100.memory_rate,
)


class Problem(NamedTuple):
    m: int
    n: int
    k: int
    batch: int = 1
    dtype: tuple[str, str] = ("bfloat16", "bfloat16")
    out_dtype: str = "bfloat16"
    majors: tuple[str, str] = ("K", "K")
    straddles: tuple[bool, bool] = (False, False)
    store: str = "tma"
    sums: str = "plain"
    epilogue_columns: int | None = None  # if a user's epilogue fixes them
    chip: Chip = H100

    @property
    def itemsize(self) -> int:
        return BITS[self.dtype[0]] // 8


class Tiling(NamedTuple):
    block_m: int
    block_n: int
    block_k: int
    stages: int = 0
    swap: bool = False
    cluster: tuple[int, int] = (1, 1)
    splits: int = 1  # of K, among the CTAs of a cluster
    persistent: bool = True
    drain: str = "chunks"
    chunk: int = 64  # the accumulator's columns that are stored at a time
    slabs: int = 1  # of K, whose products a second launch adds up
    last_n: int | None = None  # the columns of the last wave's tiles, if they have fewer

    @property
    def accumulator(self) -> tuple[int, int]:
        return (self.block_n, self.block_m) if self.swap else (self.block_m, self.block_n)

    @property
    def warpgroups(self) -> int:
        return int(warpgroups_for(self.accumulator[0]))

    def stored_bits(self, problem: Problem) -> int:
        return 32 if self.slabs > 1 else BITS[problem.out_dtype]

    def overhang(self, problem: Problem) -> tuple[bool, bool]:
        """For each operand, whether to spare its last tile the zeros past the edge. A large tile's
        MMAs hide them, and a user's epilogue may sum along a row, so it needs B's."""
        if not problem.chip.has_wgmma or self.block_m * self.block_n > 128 * 160:
            return False, False
        a, b = (
            major == "K" and block % 16 == 0 and size >= 32 and -size % (block * ctas) >= 32
            for major, size, block, ctas in zip(
                problem.majors, problem[:2], self[:2], self.cluster, strict=True
            )
        )
        return a, b and problem.epilogue_columns is None

    def grid(self, problem: Problem) -> tuple[int, int]:
        """How many clusters' tiles a result has, down and across."""
        high, wide = self.cluster
        return -(-problem.m // (self.block_m * high)), -(-problem.n // (self.block_n * wide))

    def ctas(self, problem: Problem) -> int:
        """How many CTAs' worth of work there is."""
        tiles = problem.batch * prod(self.grid(problem)) * prod(self.cluster)
        return tiles * self.splits * self.slabs


def duration(problem: Problem, tiling: Tiling) -> float:
    """SMs work in waves. Each lasts as long as its slowest limit, and a little longer."""
    chip = problem.chip
    ctas = tiling.ctas(problem)
    steps = -(-problem.k // (tiling.block_k * tiling.splits * tiling.slabs))
    depth = steps * tiling.block_k * problem.itemsize
    own, from_l2 = (depth * each for each in _rows_loaded(problem, tiling))
    inputs = (problem.m + problem.n) * problem.k * problem.itemsize
    from_memory = problem.batch * inputs / ctas
    between, last = _output_times(problem, tiling)

    def wave(busy: int, tiling: Tiling = tiling) -> float:
        mma = _mma_time(problem, tiling, depth) + steps * chip.step_time
        limits = (
            mma * (1 + chip.throttle * busy / chip.sms),
            own / chip.sm_rate,
            steps * chip.latency / tiling.stages,
            busy * from_l2 / chip.l2_rate,
            busy * from_memory / chip.memory_rate,
        )
        return float(sum(each**chip.overlap for each in limits) ** (1 / chip.overlap)) + between

    slots = chip.room(tiling.splits)
    full, rest = divmod(ctas - 1, slots)
    if tiling.last_n:
        last += chip.taper_time + wave(slots, tiling._replace(block_n=tiling.last_n))
    else:
        last += wave(rest + 1)
    return full * wave(slots) + last


def _mma_time(problem: Problem, tiling: Tiling, depth: int) -> float:
    rows, columns = tiling.accumulator
    # A narrow MMA waits for shared memory, since it reads all of its rows for few columns.
    width = max(columns, 32 + columns / 2)
    if problem.sums != "plain":
        parts = columns // promoted_columns(columns)
        alone = (width + problem.chip.promotion_gap * parts) / tiling.warpgroups
        width = max(width + problem.chip.promotion * parts, alone)
    return rows * width * depth / 2 / problem.chip.mma_rate


def _rows_loaded(problem: Problem, tiling: Tiling) -> tuple[float, float]:
    """The rows' worth of work in a step: for the slowest SM's TMA, and for L2."""
    chip = problem.chip
    down, across = tiling.grid(problem)
    band = _band(problem.batch * down, tiling.cluster, tiling.persistent, tiling.slabs > 1)
    sharing_a = min(max(chip.sharers / band, 1), across)
    neighbours = sharing_a, min(chip.sharers / sharing_a, down)
    own = from_l2 = 0.0
    for side, is_spared in enumerate(tiling.overhang(problem)):
        size, block = (problem.m, problem.n)[side], (tiling.block_m, tiling.block_n)[side]
        zeros = -size % (piece_rows(block) if is_spared else block)
        multicast, cost = tiling.cluster[1 - side], chip.straddle if problem.straddles[side] else 1
        is_hindered = problem.straddles[side] or tiling.splits * max(tiling.cluster) > 1
        if side == 1 and down > 1 and band % 2 == 0 and not is_hindered:
            cost = chip.pairing
        own += ((block - zeros) * cost + zeros * chip.zero_fill) / multicast
        sharers = multicast * chip.stray_sharers if is_hindered else neighbours[side]
        from_l2 += min(block, size) / sharers
    return own, from_l2


@lru_cache(maxsize=1024)
def _band(rows: int, cluster: tuple[int, int], is_persistent: bool, has_slabs: bool) -> int:
    """How many of `rows` tiles down a column follow each other."""
    if is_persistent:
        return min(int(persistent_band(rows, cluster)), rows)
    return rows if has_slabs else int(one_wave_band(rows))


def _output_times(problem: Problem, tiling: Tiling) -> tuple[float, float]:
    """What storing adds to each wave, and then to the last."""
    chip = problem.chip
    rows, columns = tiling.accumulator
    tile_bytes = rows * columns * tiling.stored_bits(problem) // 8
    chunks = -(-columns // tiling.chunk) * rows / (64 * tiling.warpgroups)
    store = (tile_bytes / chip.store_rate + chunks * chip.chunk_time) / tiling.splits
    if tiling.splits > 1:
        store += chip.cluster_time + tiling.splits * chip.peer_time
        store += 4 * rows * columns / chip.sum_rate
    elif tiling.slabs > 1:
        store += chip.slab_time + 4 * problem.m * problem.n * tiling.slabs / chip.slab_rate
    elif tiling.cluster != (1, 1):
        store += chip.cluster_time
    sliver = chip.sliver_time if columns % 16 and columns > 8 and not tiling.swap else 0.0
    if not tiling.persistent:
        return store + sliver, 0.0
    is_hidden = tiling.drain != "chunks" or not chip.has_wgmma
    between = chip.tile_time + sliver
    return (between, store) if is_hidden else (between + store, 0.0)
