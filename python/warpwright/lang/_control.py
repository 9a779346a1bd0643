"""Loops, and the decorators for code that kernels share."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from operator import index
from typing import Any, TypeVar

from warpwright._base.errors import CompileError
from warpwright._compiler import Unroll
from warpwright._frontend.loops import Grid, Loop, Pipelined, Range, Static
from warpwright._frontend.statements import InlineFunction
from warpwright._frontend.values import Value
from warpwright.lang._instructions import cuda

_Class = TypeVar("_Class", bound=type)
_Function = TypeVar("_Function", bound=Callable[..., Any])
_MOST_STAGES = 64


def inline(function: _Function) -> _Function:
    """Makes a function of the language. Its body is built anew at each call."""
    return InlineFunction.of(function)  # type: ignore[return-value]


def meta_class(cls: _Class) -> _Class:
    """Marks a class whose objects exist only at compile time. Every Python object is such a one,
    so this only says so to the reader."""
    return cls


def serial(*bounds: Value, unroll: bool | None = None) -> Loop:
    """As `range`. `unroll=True` expands it if its bounds are constants; False forbids unrolling."""
    hints = {None: Unroll.unspecified, True: Unroll.hinted, False: Unroll.never}
    if not isinstance(unroll, bool | None):
        raise CompileError(
            f"unroll is {unroll!r}, but must be True, False or None",
            fix="to unroll by a factor, put a T.unroll loop inside this one",
        )
    return Range(bounds, hints[unroll])


def unroll(*bounds: Value) -> Loop:
    """As `range`, but expanded, so that the index is a constant in each copy of the body."""
    return Range(bounds, Unroll.expanded)


def vectorized(*bounds: Value) -> Loop:
    """As T.unroll, but neighbouring elements are loaded before the loop and stored after it, in the
    widest aligned vectors, wherever that changes no result."""
    return Range(bounds, Unroll.vectorized)


def pipelined(*bounds: Value, stages: int = 3) -> Loop:
    """As `range`, but the tile loads in its body run ahead, with `stages` rounds' tiles in hand."""
    if not 1 <= index(stages) <= _MOST_STAGES:
        raise CompileError(f"a pipeline has 1 to {_MOST_STAGES} stages, not {stages}")
    return Pipelined(bounds, index(stages))


def grid(*extents: Value) -> Loop:
    """A nest of loops, the last index fastest."""
    return Grid(extents)


def static(values: Iterable[Any]) -> Static:
    """Repeats the body at compile time, for each of some Python values."""
    return Static(values)


@contextmanager
def profile(name: str) -> Iterator[None]:
    """`with T.profile("softmax"):` marks a range for ww.profile, and otherwise emits nothing."""
    cuda.profile_event(name, "begin")
    yield
    cuda.profile_event(name, "end")


def filter(scope_id: Value, predicate: Value) -> Value:
    """Is `predicate`. In TIRx it also promises that one value of `scope_id` passes."""
    return predicate
