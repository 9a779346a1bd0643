"""Trying each choice that an op could make for a benchmark's case, and remembering the best."""

import sys
from collections.abc import Callable
from functools import partial
from typing import TypeVar

from warpwright._base import cache
from warpwright._base.errors import Error, UsageError
from warpwright._base.progress import tracked
from warpwright._bench.suites import Case
from warpwright._tuning import timing
from warpwright.ops._core import tuning
from warpwright.ops._core.tuning import Decision

_Result = TypeVar("_Result")

_LEAST_GAIN = 1.01  # over the rule's choice; less may be noise


def tune(case: Case, rounds: int) -> None:
    """An op's decisions are settled one at a time, in the order that it makes them."""
    settled: dict[Decision, object] = {}
    while True:
        with tuning.experiment(settled) as experiment:
            case.ours()
        decision = next((each for each in experiment.met if each not in settled), None)
        if decision is None:
            return
        settled[decision] = _best(case, settled, decision, experiment.met[decision], rounds)
        if not tuning.remember(decision, settled[decision]):
            raise UsageError(f"the cache, {cache.folder()}, is off or cannot be written")


def _best(
    case: Case,
    settled: dict[Decision, object],
    decision: Decision,
    candidates: list[object],
    rounds: int,
) -> object:
    def having(candidate: object, call: Callable[[], _Result]) -> _Result:
        with tuning.experiment({**settled, decision: candidate}):
            return call()

    right = {}
    for candidate in tracked(candidates, f"tuning {case.name}"):
        try:
            error, bound = having(candidate, case.check)
        except Error:  # it does not suit this problem, or this GPU
            continue
        if error <= bound:
            right[repr(candidate)] = candidate
        else:
            print(f"{case.name}: {candidate} is wrong, by {error:.1e}", file=sys.stderr)

    by_rule = candidates[0]
    if repr(by_rule) not in right:
        return by_rule  # whose fault the benchmark then reports
    calls = {name: partial(having, candidate, case.ours) for name, candidate in right.items()}
    timings = timing.time_interleaved(calls, rounds=rounds)
    best = min(timings, key=lambda name: timings[name].median)
    if (gain := timings[repr(by_rule)].median / timings[best].median) < _LEAST_GAIN:
        return by_rule
    print(f"{case.name}: {best} is {gain:.2f} times as fast as {by_rule}", file=sys.stderr)
    return right[best]
