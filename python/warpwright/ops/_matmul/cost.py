"""A model of how long a GEMM takes, good enough to rank its tilings."""

from __future__ import annotations

from collections.abc import Sequence
from copy import copy
from math import prod
from typing import Any, NamedTuple

import numpy as np

from warpwright._base.dtypes import BITS
from warpwright.kernels.gemm.hopper.slabs import LOADS
from warpwright.ops._matmul.tilings import Kind, Tiling

_LEAST_SLAB_BYTES = 1024  # of K
_MOST_SHARES = 4  # of one tile's steps


def ctas_at_once(sms: int, cluster: int) -> int:
    """Clusters of more than two do not fill every GPC, and how SMs are spread over GPCs varies
    from card to card."""
    return int(sms * {1: 1, 2: 1, 3: 0.87}.get(cluster, 0.91))


class Rates(NamedTuple):
    """Times are in nanoseconds, and rates in bytes or multiply-adds for each.

    They are fitted together, by benchmarks/gemm_tilings.py, so no one of them is a measurement.
    """

    mma: float = 3900  # of one SM, in 16-bit values
    narrow: float = 38  # a narrow MMA waits for shared memory, as if it had this many more columns
    tall: float = 0.0654  # how much longer MMAs take if a warpgroup has 128 rows
    thin: float = 0.0754  # or if there are only three stages
    step: float = 59.3  # for a step's barriers
    promotion: float = 17  # the MMA columns that adding up a partial product is worth
    promotion_gap: float = 82.3  # and for how many its warpgroup issues no MMA
    sm: float = 194  # from L2 into one SM
    straddle: float = 2.01  # what a row costs TMA if it lies in two lines of L2
    zero_fill: float = 0.925  # and how much more if it lies past the tensor's edge
    l2: float = 10300  # from L2 into all
    a_weight: float = 1.76  # what a load of A costs L2, since neighbours more often share B
    sharers: float = 2.33  # how many neighbouring CTAs share L2's answers
    odd_sharers: float = 2  # and how many if they form no band of four
    memory: float = 3360
    latency: float = 582  # of a load, under load
    store: float = 21  # out of one SM
    tile: float = 508  # to move on to the next tile
    start: float = 4080
    fill: float = 351  # at which the first stage arrives
    persistent: float = 452  # more to start persistent CTAs
    cluster: float = 228  # to start a cluster, and to meet in it
    peer: float = 61.9  # to fetch partial sums from one more of its CTAs
    sums: float = 17.1  # at which they move
    slab: float = 1810  # for a second launch to start adding up slabs
    slab_rate: float = 3210  # at which it reads them
    stream: float = 1710  # more to start a kernel that can share out its last wave
    handover: float = 11800  # and to do so


H100 = Rates()
B200 = Rates(mma=2 * H100.mma, l2=1.5 * H100.l2, memory=2.4 * H100.memory)


def slabs_for(tiling: Tiling, m: int, n: int, depth: int, sms: int) -> tuple[int, int]:
    """How many slabs fill the GPU, and how many lanes add up each vector of them."""
    slabs = max(min(sms // tiling.blocks(m, n), depth // _LEAST_SLAB_BYTES), 1)
    return slabs, 1 if slabs <= 2 * LOADS else 8


def stream_for(tiling: Tiling, tiles: int, k: int, sms: int) -> tuple[int, int, int, int]:
    """How many CTAs share out the last wave, and StreamedGrid's `whole`, `team` and `share`.

    Teams are as large as can be, with at least one more of them than there are runs of tiles.
    """
    ctas, steps = prod(tiling.cluster), -(-k // tiling.block_k)
    room = sms // ctas
    if rest := tiles % room:
        team = -(-rest // -(-rest // (room - rest)))
        runs = -(-rest // team)
        share = -(-runs * steps // min(room // team, _MOST_SHARES * runs))
        if (steps - share) * prod(tiling[:3]) / H100.mma > H100.handover:
            return -(-runs * steps // share) * team * ctas, tiles - rest, team, share
    return 0, tiles, 1, 1


class Costs:
    """Each array has an element for each of the `tilings`. Work is for each byte of K."""

    def __init__(self, kind: Kind, tilings: Sequence[Tiling], sms: int, rates: Rates) -> None:
        self.sms, self.rates, self.tilings = sms, rates, np.fromiter(tilings, object)
        listed = [
            (*x[:3], *x.cluster, x.splits, x.stages, *x.accumulator, x.warpgroups) for x in tilings
        ]
        m, n, k, high, wide, splits, stages, rows, columns, warpgroups = np.array(listed, "f4").T
        design, drain = np.array([(x.design, x.drain) for x in tilings]).T
        self.has_slabs, self.streams = design == "slabs", design == "streamed"
        self.is_persistent = self.streams | (design == "persistent")
        self.high, self.wide, self.cluster, self.splits = m * high, n * wide, high * wide, splits
        self.room = np.array([ctas_at_once(sms, int(x)) for x in self.cluster * splits], "f4")
        self.step_bytes = k * kind.itemsize

        width = np.maximum(columns, rates.narrow + columns / 2)
        if kind.sums != "plain":
            parts = np.ceil(columns / 208)
            alone = (width + rates.promotion_gap * parts) / warpgroups
            width = np.maximum(width + rates.promotion * parts, alone)
        mma = rows * width / 2 / rates.mma + rates.step / self.step_bytes
        mma *= 1 + rates.tall * (rows == 256) + rates.thin * (stages < 4)
        self.own_limits = mma**4 + (rates.latency / stages / self.step_bytes) ** 4
        self.a, self.b = m / wide, n / high  # the rows that a CTA loads
        a, b = (rates.straddle if straddles else 1 for straddles in kind.straddles)
        self.loads = a * self.a + b * self.b
        self.can_share = (splits == 1) & (not any(kind.straddles))
        is_spared = (m * n <= 128 * 160) & (kind.lines >= 16)
        self.a_piece, self.b_piece = (
            np.where(is_spared & (m >= 64), 32, m),
            np.where(is_spared, 32, n),
        )
        self.wave_rows = 2 * np.sqrt(m * n / sms)  # a CTA's part of what a wave reads

        size = (4 * self.has_slabs + BITS[kind.storage.out_dtype] / 8 * ~self.has_slabs) * m * n
        store = size / rates.store / splits + (self.cluster * splits > 1) * rates.cluster
        store += (splits > 1) * (splits * rates.peer + 4 * m * n / rates.sums)
        is_hidden = self.is_persistent & ((drain != "chunks") | (not kind.has_wgmma))
        self.each_wave = np.float32(rates.tile + ~is_hidden * store)
        once = rates.start + (m + n) * self.step_bytes / rates.fill + is_hidden * store
        once += self.is_persistent * rates.persistent + self.streams * rates.stream
        self.once = np.float32(once + self.has_slabs * rates.slab)

    def only(self, indices: Any) -> Costs:
        part = copy(self)
        vars(part).update(
            {name: x[indices] for name, x in vars(self).items() if type(x) is np.ndarray}
        )
        return part

    def __call__(self, m: Any, n: Any, depth: Any, batch: int = 1) -> Any:
        """For `depth` bytes of K. SMs work in waves, and each lasts a little longer than its
        slowest limit. `m` may be a column, for a row of times each."""
        rates, least, most = self.rates, np.minimum, np.maximum
        down, across = np.ceil(m / self.high), np.ceil(n / self.wide)
        tiles = down * (across * batch * self.cluster)
        slabs = (
            most(least(np.floor(self.sms / tiles), depth // _LEAST_SLAB_BYTES), 1) * self.has_slabs
        )
        parts, steps = most(slabs, self.splits), np.ceil(depth / self.step_bytes)
        full = np.ceil(tiles * parts / self.room) - 1
        rest = tiles * parts - full * self.room

        zeros = np.ceil(m / self.a_piece) * self.a_piece - m + (-n % self.b_piece)
        own_limits = self.own_limits + _fourth((self.loads + rates.zero_fill * zeros) / rates.sm)
        in_fours = np.floor(down / 4) * 4 == down
        sharers = most(
            np.where(in_fours, np.float32(rates.sharers), rates.odd_sharers) * self.can_share, 1
        )
        from_l2 = rates.a_weight * self.a / least(sharers, across) + self.b / least(sharers, down)
        from_memory = most(batch * (m + n) / tiles, self.wave_rows * (full > 1))
        shared_limits = _fourth(from_l2 / rates.l2) + _fourth(from_memory / rates.memory)
        own_depth = np.ceil(steps / parts) * self.step_bytes
        whole, last = (
            np.sqrt(np.sqrt(own_limits + _fourth(busy) * shared_limits)) * own_depth
            + self.each_wave
            for busy in (self.room, rest)
        )
        shared_out = whole * most(rest / self.room, 1 / _MOST_SHARES) + rates.handover
        last = np.where(self.streams, least(last, shared_out), last)
        times = self.once + full * whole + last + slabs * (4 * n / rates.slab_rate * m)
        return np.where((steps < parts) | ((full > 2) & ~self.is_persistent), np.inf, times)


def _fourth(x: Any) -> Any:
    return np.square(np.square(x))
