"""Refuses a change that Python would make once, where a run-time block would have to make it."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from types import MethodType
from typing import Any, NoReturn

from warpwright._base.errors import CompileError
from warpwright._frontend.flow import flow
from warpwright._frontend.snapshots import Snapshot, package_of


def is_outside(value: object) -> bool:
    """Whether it was made outside the innermost run-time branch or loop."""
    if not flow().is_conditional:
        return False
    block = flow().blocks[-1]
    block.outside.watch(block.outer_values)
    block.outer_values.clear()
    base = getattr(value, "base", None) if package_of(value) == "numpy" else None  # of a view
    return id(value) in block.outside.objects or id(base) in block.outside.objects


def call_watched(callee: Callable[..., Any], /, *args: Any, **named: Any) -> Any:
    """Calls plain Python from within a run-time block."""
    code = callee.func if isinstance(callee, partial) else callee
    code = code.__func__ if isinstance(code, MethodType) else code
    if package_of(code) == "warpwright":  # which knows what it may change where
        return callee(*args, **named)
    before = Snapshot().watch((callee, *args, *named.values()))
    result = callee(*args, **named)
    for changed in filter(is_outside, before.changed()):
        refuse_change(f"this call changes a {type(changed).__name__}, which")
    return result


@contextmanager
def entered(manager: Any) -> Iterator[Any]:
    """`with manager`, which must undo what it changes outside a run-time block."""
    code = getattr(manager, "func", manager)  # of a @contextmanager
    is_watched = flow().is_conditional and package_of(code) != "warpwright"
    before = Snapshot().watch((manager,) if is_watched else ())
    with manager as value:
        yield value
    for changed in filter(is_outside, before.changed()):
        refuse_change(f"this `with` changes a {type(changed).__name__}, which")


def operate(operation: Callable[..., Any], *operands: Any) -> Any:
    """Applies an operator or a subscript, which may run plain Python as a call does."""
    if flow().is_conditional and any(map(_can_change_by_use, operands)):
        return call_watched(operation, *operands)
    return operation(*operands)


def _can_change_by_use(value: object) -> bool:
    module = type(value).__module__
    return module != "builtins" and not module.startswith(("warpwright.", "numpy"))


def iterated(values: Any) -> Any:
    """`values`, which are about to be gone through. That uses up an iterator."""
    if hasattr(type(values), "__next__") and is_outside(values):
        refuse_change("this iterator")
    return values


def refuse_change(what: str) -> NoReturn:
    raise CompileError(
        f"{what} exists only at compile time, so a run-time branch or loop cannot change it",
        fix="keep the value in a name, a tuple, a T.local_scalar or a T.alloc_local array",
    )
