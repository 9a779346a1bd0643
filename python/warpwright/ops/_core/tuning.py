"""Lets `warpwright bench --tune` overrule, for one kind of GPU, what an op chooses by rule.

An op calls `choose` as it plans, so a warm call pays nothing.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, TypeVar, cast

import warpwright
from warpwright._base import cache
from warpwright._base.devices import Gpu

_Choice = TypeVar("_Choice")
_Function = TypeVar("_Function", bound=Callable[..., Any])

MEMO_CLEARERS: list[Callable[[], object]] = []  # of all that may hold a choice


@dataclass(frozen=True)
class Decision:
    op: str
    gpu: str
    problem: str


@dataclass
class Experiment:
    forced: dict[Decision, object]
    met: dict[Decision, list[object]] = field(default_factory=dict)  # the rule's choice is first


_experiments: list[Experiment] = []


def cached(function: _Function) -> _Function:
    memo = lru_cache(maxsize=1024)(function)
    MEMO_CLEARERS.append(memo.cache_clear)
    return cast(_Function, memo)


def choose(
    op: str,
    gpu: Gpu | None,
    problem: object,
    by_rule: _Choice,
    candidates: Callable[[], Sequence[_Choice]],
) -> _Choice:
    """The remembered winner, else `by_rule`. Problems and candidates are known by their reprs."""
    if gpu is None:
        return by_rule
    if _experiments:
        decision, experiment = Decision(op, gpu.name, repr(problem)), _experiments[-1]
        experiment.met[decision] = [by_rule, *(each for each in candidates() if each != by_rule)]
        return cast(_Choice, experiment.forced.get(decision, by_rule))
    winners = _winners(op, gpu.name)
    if winners and (winner := winners.get(repr(problem))):
        return next((each for each in candidates() if repr(each) == winner), by_rule)
    return by_rule


@contextmanager
def experiment(forced: dict[Decision, object]) -> Iterator[Experiment]:
    """Inside, ops take what is forced and else the rule's choice, and what they ask is noted."""
    forget()
    _experiments.append(Experiment(forced))
    try:
        yield _experiments[-1]
    finally:
        _experiments.pop()
        forget()


def remember(decision: Decision, winner: object) -> bool:
    """Whether the cache has kept it."""
    forget()
    winners = _winners(decision.op, decision.gpu) | {decision.problem: repr(winner)}
    cache.store(_key(decision.op, decision.gpu), winners, b"")
    forget()
    return _winners(decision.op, decision.gpu).get(decision.problem) == repr(winner)


@cached
def _winners(op: str, gpu: str) -> dict[str, str]:
    entry = cache.load(_key(op, gpu))
    return entry[0] if entry else {}


def _key(op: str, gpu: str) -> str:
    return cache.key_of("winners", op, gpu, warpwright.__version__)


def forget() -> None:
    for clear in MEMO_CLEARERS:
        clear()
