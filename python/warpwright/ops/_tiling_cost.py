"""A model of how long a GEMM takes, good enough to rank its tilings."""

from __future__ import annotations

from typing import NamedTuple

from warpwright._dtypes import BITS


class Chip(NamedTuple):
    """Rates are in bytes or multiply-adds for each microsecond, and times in microseconds."""

    has_wgmma: bool
    sms: int
    mma_rate: float  # of one SM, in 16-bit values
    sm_rate: float  # from L2 into one SM
    l2_rate: float  # from L2 into all
    memory_rate: float


H100 = Chip(True, 132, 3.4e6, 1.1e5, 1.05e7, 3.05e6)
B200 = Chip(False, 148, 7.0e6, 1.1e5, 1.6e7, 7.3e6)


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
    splits: int = 1
    persistent: bool = True
    drain: str = "chunks"

    @property
    def accumulator(self) -> tuple[int, int]:
        return (self.block_n, self.block_m) if self.swap else (self.block_m, self.block_n)

    @property
    def warpgroups(self) -> int:
        """On Hopper, each takes 64 rows of the accumulator, or 128 of the tallest."""
        return {64: 1, 128: 2, 192: 3, 256: 2}[self.accumulator[0]]

    def overhang(self, problem: Problem) -> tuple[bool, bool]:
        """For each operand, whether to spare its last tile the zeros past the edge. A user's
        epilogue may sum along a row, so it needs B's."""
        a, b = (
            major == "K" and size >= 16 and -size % (block * ctas) >= 32
            for major, size, block, ctas in zip(
                problem.majors, problem[:2], self[:2], self.cluster, strict=True
            )
        )
        return a, b and problem.epilogue_columns is None

    def ctas(self, problem: Problem) -> int:
        """How many CTAs' worth of work there is."""
        high, wide = self.cluster
        down = -(-problem.m // (self.block_m * high)) * high
        across = -(-problem.n // (self.block_n * wide)) * wide
        return problem.batch * down * across * self.splits


def duration(problem: Problem, tiling: Tiling) -> float:
    chip = problem.chip
    block_m, block_n, block_k, _, swap, (high, wide), splits, *_ = tiling
    ctas = problem.batch * -(-problem.m // (block_m * high)) * -(-problem.n // (block_n * wide))
    ctas *= high * wide * splits
    depth = -(-problem.k // (block_k * splits)) * block_k * problem.itemsize
    rows, columns = (block_n, block_m) if swap else (block_m, block_n)
    mma = rows * max(columns, 32 + columns / 2) * depth / 2 / chip.mma_rate
    loads = depth * (
        block_m / wide * (1 + problem.straddles[0]) + block_n / high * (1 + problem.straddles[1])
    )
    memory = problem.batch * (problem.m + problem.n) * problem.k * problem.itemsize / ctas
    full, rest = divmod(ctas, chip.sms if splits <= 2 else chip.sms * 10 // 11)

    def wave(busy: int) -> float:
        limits = (
            mma,
            loads / chip.sm_rate,
            busy * loads / chip.l2_rate,
            busy * memory / chip.memory_rate,
        )
        return float(sum(each**6 for each in limits) ** (1 / 6)) + (
            (0.5 + rows * columns / 1e4) if splits > 1 else 0.1
        )

    return full * wave(chip.sms) + (wave(rest) if rest else 0)
