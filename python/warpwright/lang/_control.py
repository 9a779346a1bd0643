"""Loops, and the decorators for code that kernels share."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from warpwright._compiler import Unroll
from warpwright._frontend.loops import Grid, Loop, Range, Static
from warpwright._frontend.statements import InlineFunction
from warpwright._frontend.values import Value

_Class = TypeVar("_Class", bound=type)
_Function = TypeVar("_Function", bound=Callable[..., Any])


def inline(function: _Function) -> _Function:
    """Makes a function of the language. Its body is built anew at each call, and its arguments
    are substituted as T.meta_var's are."""
    return InlineFunction.of(function)  # type: ignore[return-value]


def meta_class(cls: _Class) -> _Class:
    """Marks a class whose objects exist only at compile time. Every Python object is such a one,
    so this only says so to the reader."""
    return cls


def serial(*bounds: Value, unroll: bool | None = None) -> Loop:
    """As `range`. `unroll=True` expands it if its bounds are constants; False forbids unrolling."""
    hints = {None: Unroll.unspecified, True: Unroll.hinted, False: Unroll.never}
    return Range(bounds, hints[unroll])


def unroll(*bounds: Value) -> Loop:
    """As `range`, but expanded, so that the index is a constant in each copy of the body."""
    return Range(bounds, Unroll.expanded)


def grid(*extents: Value) -> Loop:
    """A nest of loops, the last index fastest."""
    return Grid(extents)


def static(values: Iterable[Any]) -> Static:
    """Repeats the body at compile time, for each of some Python values."""
    return Static(values)


def filter(scope_id: Value, predicate: Value) -> Value:
    """Is `predicate`. In TIRx it also promises that one value of `scope_id` passes."""
    return predicate
