"""Timing GPU work so that the figures of rivals can be compared."""

import statistics
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import torch

_WARM_UP_ROUNDS = 3
_MAX_FLUSHES = 1024


@dataclass(frozen=True)
class Timing:
    samples: tuple[float, ...]  # in seconds

    @property
    def median(self) -> float:
        return statistics.median(self.samples)

    @property
    def spread(self) -> float:
        """The interquartile range, as a fraction of the median."""
        low, _, high = statistics.quantiles(self.samples, n=4, method="inclusive")
        return (high - low) / self.median


def time_interleaved(
    candidates: Mapping[str, Callable[[], object]], *, rounds: int = 50
) -> dict[str, Timing]:
    """The GPU time of one call of each candidate, which queues its work on the current stream.

    Candidates take turns, forwards and backwards, so that all meet the same clocks and heat. Each
    call starts with a cold L2, and is wholly queued before the GPU reaches it, so that no host time
    is counted.
    """
    if rounds < 2:
        raise ValueError(f"a spread needs at least 2 rounds, not {rounds}")
    for call in candidates.values():
        call()  # compiles and loads
    stopwatch = _Stopwatch()
    laps: dict[str, list[tuple[torch.cuda.Event, torch.cuda.Event]]] = {n: [] for n in candidates}
    for turn in range(_WARM_UP_ROUNDS + rounds):
        for name in reversed(laps) if turn % 2 else laps:
            laps[name].append(stopwatch.lap(name, candidates[name]))
    torch.cuda.synchronize()
    return {
        name: Timing(
            tuple(start.elapsed_time(end) / 1e3 for start, end in events[_WARM_UP_ROUNDS:])
        )
        for name, events in laps.items()
    }


class _Stopwatch:
    def __init__(self) -> None:
        l2_bytes = torch.cuda.get_device_properties(torch.cuda.current_device()).L2_cache_size
        self._ballast = torch.zeros(l2_bytes, dtype=torch.float32, device="cuda")  # four L2s
        self._flushes = 1

    def lap(
        self, name: str, call: Callable[[], object]
    ) -> tuple[torch.cuda.Event, torch.cuda.Event]:
        while self._flushes <= _MAX_FLUSHES:
            start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
            for _ in range(self._flushes):
                # Reading leaves clean lines. Writing would bill their eviction to the candidate.
                self._ballast.sum()
            start.record()
            call()
            end.record()
            if not start.query():
                return start, end
            self._flushes *= 2  # the GPU caught up with the host, so give it more to do first
        raise ValueError(f"{name} waits for the GPU, so its time cannot be told from the host's")
