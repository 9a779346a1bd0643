"""Measuring a benchmark's cases, and showing what came of them."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from warpwright._base.errors import Error
from warpwright._bench.suites import Case
from warpwright._tuning import timing
from warpwright._tuning.timing import Timing

OURS = "Warpwright"

_UNITS = {
    "gpu": ("µs", 1e6),
    "host": ("µs", 1e6),
    "call": ("µs", 1e6),
    "seconds": ("ms", 1e3),
    "count": ("count", 1),
}


@dataclass(frozen=True)
class Result:
    name: str
    measure: str
    flop: int
    bytes: int
    error: float
    sides: dict[str, Timing]  # ours, then the peers

    @property
    def speedup(self) -> float | None:
        peers = [each.median for name, each in self.sides.items() if name != OURS]
        return min(peers) / self.sides[OURS].median if peers else None

    def as_json(self) -> dict[str, Any]:
        sides = {name: {"median": t.median, "spread": t.spread} for name, t in self.sides.items()}
        return {**vars(self), "sides": sides, "speedup": self.speedup}


def measure(suite: str, case: Case, rounds: int) -> Result:
    error, bound = case.check()
    if not error <= bound:  # so that NaN fails
        raise Error(
            f"{suite} is wrong at {case.name}: "
            f"its error is {error:.1e}, but should be at most {bound:.1e}"
        )
    timers = {"gpu": timing.time_interleaved, "host": timing.time_on_host}
    timer = timers.get(case.measure, timing.take_turns)
    sides = timer({OURS: case.ours, **case.peers}, rounds=rounds)
    return Result(case.name, case.measure, case.flop, case.bytes, error, sides)


def mean_speedup(results: Sequence[Result]) -> float | None:
    speedups = [result.speedup for result in results if result.speedup]
    return statistics.geometric_mean(speedups) if speedups else None


def print_results(results: Sequence[Result]) -> None:
    from warpwright._base.table import print_table

    rows = [_cells(result) for result in results]
    columns = list(dict.fromkeys(column for row in rows for column in row))
    columns.sort(key=lambda column: column == ("", "speed-up"))
    heading = [title for _, title in columns]
    print_table(heading, ([row.get(column, "") for column in columns] for row in rows))
    if (mean := mean_speedup(results)) and len(results) > 1:
        least = min(result.speedup for result in results if result.speedup)
        print(f"speed-ups: geometric mean {mean:.3f}, least {least:.3f}")


def _cells(result: Result) -> dict[tuple[str, str], str]:
    """By side and title."""
    unit, scale = _UNITS[result.measure]
    cells = {("", "case"): result.name}
    for side, times in result.sides.items():
        cells[side, f"{side} {unit}"] = f"{times.median * scale:.1f}"
        if result.measure != "count":
            cells[side, "spread"] = f"{times.spread:.1%}"
        if result.flop:
            cells[side, "TFLOP/s"] = f"{result.flop / times.median / 1e12:.0f}"
        if result.bytes:
            cells[side, "TB/s"] = f"{result.bytes / times.median / 1e12:.2f}"
    if result.speedup:
        cells["", "speed-up"] = f"{result.speedup:.3f}"
    return cells
