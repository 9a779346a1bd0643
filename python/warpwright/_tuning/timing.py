"""Timing work so that the figures of rivals can be compared."""

import statistics
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any, overload

from warpwright._base import devices
from warpwright._base.errors import Error

_WARM_UP_ROUNDS = 3
_MAX_FLUSHES = 1024
_HOST_CALLS = 200  # few enough that the stream's queue never fills

Call = Callable[[], object]


@dataclass(frozen=True)
class Timing:
    """The times of one candidate."""

    samples: tuple[float, ...]  # in seconds

    @property
    def median(self) -> float:
        return statistics.median(self.samples)

    @property
    def spread(self) -> float:
        """The interquartile range, as a fraction of the median."""
        low, _, high = statistics.quantiles(self.samples, n=4, method="inclusive")
        return (high - low) / self.median if high > low else 0.0

    def __repr__(self) -> str:
        return f"<Timing {self.median * 1e6:.1f} µs, spread {self.spread:.1%}>"


@overload
def benchmark(candidates: Call, *, rounds: int = ..., setup: Call | None = ...) -> Timing: ...
@overload
def benchmark(
    candidates: Mapping[str, Call], *, rounds: int = ..., setup: Call | None = ...
) -> dict[str, Timing]: ...
def benchmark(
    candidates: Call | Mapping[str, Call], *, rounds: int = 50, setup: Call | None = None
) -> Timing | dict[str, Timing]:
    """The GPU time of a call that queues work on torch's current stream, or of each of several.

    Candidates take turns, forwards and backwards, so that all meet the same clocks and heat. Each
    call starts with a cold L2, and is wholly queued before the GPU reaches it, so that no host time
    is counted. `setup` runs before each call, and is not timed.
    """
    if rounds < 2:
        raise ValueError(f"a spread needs at least 2 rounds, not {rounds}")
    if devices.current_gpu() is None:
        raise Error("benchmark needs a GPU, and found none; the simulator gives no timings")
    if find_spec("torch") is None:
        raise Error("benchmark needs PyTorch: run `pip install torch`")
    if isinstance(candidates, Mapping):
        return time_interleaved(candidates, rounds=rounds, setup=setup)
    return time_interleaved({"the call": candidates}, rounds=rounds, setup=setup)["the call"]


def time_interleaved(
    candidates: Mapping[str, Call], *, rounds: int = 50, setup: Call | None = None
) -> dict[str, Timing]:
    import torch

    setup = setup or (lambda: None)
    for call in candidates.values():
        setup()
        call()  # compiles and loads
    stopwatch = _Stopwatch(setup)
    laps: dict[str, list[Any]] = {name: [] for name in candidates}
    for name in _turns(candidates, _WARM_UP_ROUNDS + rounds):
        laps[name].append(stopwatch.lap(name, candidates[name]))
    torch.cuda.synchronize()
    return {
        name: Timing(
            tuple(start.elapsed_time(end) / 1e3 for start, end in events[_WARM_UP_ROUNDS:])
        )
        for name, events in laps.items()
    }


def time_on_host(candidates: Mapping[str, Call], *, rounds: int) -> dict[str, Timing]:
    """The time that the host takes to queue one warm call of each candidate."""
    import torch

    def timed(call: Call) -> Callable[[], float]:
        def seconds_each() -> float:
            call()
            torch.cuda.synchronize()
            start = time.perf_counter()
            for _ in range(_HOST_CALLS):
                call()
            return (time.perf_counter() - start) / _HOST_CALLS

        return seconds_each

    return take_turns({name: timed(call) for name, call in candidates.items()}, rounds=rounds)


def take_turns(candidates: Mapping[str, Callable[[], Any]], *, rounds: int) -> dict[str, Timing]:
    """The figures that candidates return, which measure themselves."""
    samples: dict[str, list[float]] = {name: [] for name in candidates}
    for name in _turns(candidates, rounds):
        samples[name].append(float(candidates[name]()))
    return {name: Timing(tuple(figures)) for name, figures in samples.items()}


def _turns(candidates: Mapping[str, object], rounds: int) -> Iterator[str]:
    names = list(candidates)
    for turn in range(rounds):
        yield from reversed(names) if turn % 2 else names


class _Stopwatch:
    def __init__(self, setup: Call) -> None:
        import torch

        self._setup = setup
        self._cuda = torch.cuda
        l2_bytes = torch.cuda.get_device_properties(torch.cuda.current_device()).L2_cache_size
        self._ballast = torch.zeros(l2_bytes, dtype=torch.float32, device="cuda")  # four L2s
        self._flushes = 1

    def lap(self, name: str, call: Call) -> tuple[Any, Any]:
        """The events before and after the call."""
        while self._flushes <= _MAX_FLUSHES:
            start, end = self._cuda.Event(enable_timing=True), self._cuda.Event(enable_timing=True)
            self._setup()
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
