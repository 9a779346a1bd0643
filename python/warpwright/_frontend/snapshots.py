"""Remembers the state of Python objects, to tell later whether any has changed."""

from __future__ import annotations

import operator
import sys
import threading
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextvars import ContextVar
from functools import cached_property, lru_cache, partial
from itertools import accumulate, chain
from operator import is_, length_hint, methodcaller, sub
from types import (
    BuiltinMethodType,
    CodeType,
    FunctionType,
    MappingProxyType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
)
from typing import Any

ATOMS = frozenset({type(None), bool, int, float, complex, str, bytes, range})

# Code of these packages is taken to keep no state that a kernel depends on. `os` has `environ`.
# Each `assert` that pytest rewrites names `_pytest`, which leads to a whole test run.
_LIBRARIES = sys.stdlib_module_names - {"os", "__main__"}
_LIBRARIES |= {"warpwright", "numpy", "torch", "_pytest"}
_OPAQUE_OBJECTS = "warpwright", "logging"
_DICT_VIEWS: tuple[Any, ...] = type({}.keys()), type({}.values()), type({}.items())
_call = getattr(operator, "call", methodcaller("__call__"))  # which came with Python 3.11
_MISSING = object()
_END = (object(),)  # follows each container's items, so that none passes for its neighbour's


def package_of(value: object) -> str:
    """That which defines a module, a class, a function or, for any other object, its class."""
    if isinstance(value, ModuleType):
        return value.__name__.partition(".")[0]
    code = value if isinstance(value, type | FunctionType) else type(value)
    return str(code.__module__).partition(".")[0]


class Snapshot:
    """It is looked at before each launch, so looking runs no Python code for each part."""

    def __init__(self) -> None:
        self.objects: dict[int, object] = {}  # all that `watch` has reached
        self._containers: list[tuple[object, Iterable[object], tuple[object, ...]]] = []
        self._probes: list[tuple[object, Callable[[], object], object]] = []
        self._measures: list[tuple[object, Callable[[], object], object]] = []

    def watch_result(self, owner: object, read: Callable[[], object]) -> object:
        """Watches which object `read` gives, but not that object's own state."""
        self._probes.append((owner, read, value := read()))
        return value

    def watch(self, roots: Iterable[object]) -> Snapshot:
        """Watches these objects, and all that their items, attributes and code lead to."""
        pending = list(roots)
        while pending:
            value = pending.pop()
            if type(value) not in ATOMS and id(value) not in self.objects:
                self.objects[id(value)] = value
                pending += self._watch_one(value)
        return self

    def holds(self) -> bool:
        """Whether nothing has changed."""
        views, items, reads, results, measures, sizes = self._columns
        return (
            all(map(is_, map(_call, reads), results))
            and all(map(is_, chain(*views), items))
            and list(map(_call, measures)) == sizes
        ) or not any(True for _ in self.changed())

    def changed(self) -> Iterator[object]:
        for owner, view, items in self._containers:
            if len(now := tuple(view)) != len(items) or not all(map(is_same, now, items)):
                yield owner
        yield from (owner for owner, read, was in self._probes if not is_same(read(), was))
        yield from (owner for owner, measure, was in self._measures if measure() != was)

    @cached_property
    def _columns(self) -> tuple[list[Any], ...]:
        views = [part for _, view, _ in self._containers for part in (view, _END)]
        items = [item for _, _, own in self._containers for item in (*own, *_END)]
        probes, measures = self._probes, self._measures
        return (
            views,
            items,
            *([row[i] for row in rows] for rows in (probes, measures) for i in (1, 2)),
        )

    def _watch_one(self, value: Any) -> Iterable[object]:
        """Gives the objects that it leads to."""
        if isinstance(value, MethodType):
            return value.__func__, value.__self__
        if isinstance(value, BuiltinMethodType):
            return (value.__self__,)
        if isinstance(value, partial):
            return value.func, value.args, value.keywords
        if isinstance(value, property):
            return (value.fget,)
        if isinstance(value, staticmethod | classmethod):
            return (value.__func__,)
        if isinstance(value, cached_property):
            return (value.func,)
        if isinstance(value, ModuleType):
            return self._watch_module(value)
        if isinstance(value, type | FunctionType):
            if package_of(value) in _LIBRARIES:
                return ()
            if isinstance(value, type):
                return *self._watch_items(value, vars(value).values()), *value.__bases__
            return self._watch_function(value)
        if package_of(value) in _OPAQUE_OBJECTS and not isinstance(value, tuple):
            return ()
        return type(value), *self._watch_contents(value), *self._watch_attributes(value)

    def _watch_module(self, module: ModuleType) -> Iterable[object]:
        """One that is handed around. Of one that it names, a function watches what it mentions."""
        if package_of(module) in _LIBRARIES:
            return ()
        own = vars(module)
        self._watch_items(own, own.values())
        return [x for name, x in own.items() if name[:2] != "__" and not isinstance(x, ModuleType)]

    def _watch_items(self, owner: object, view: Iterable[object]) -> Iterable[object]:
        self._containers.append((owner, view, items := tuple(view)))
        return () if ATOMS.issuperset(map(type, items)) else items

    def _watch_contents(self, value: Any) -> Iterable[object]:
        if isinstance(value, tuple | frozenset):
            return value
        if isinstance(value, list | set | deque):
            return self._watch_items(value, value)
        if isinstance(value, dict | MappingProxyType):
            return *self._watch_items(value, value), *self._watch_items(value, value.values())
        if isinstance(value, _DICT_VIEWS):
            return (value.mapping,)
        if read := _reader_of(value):
            return (self.watch_result(value, read),)
        measure: Callable[[], object] | None = None
        if isinstance(value, Iterator):
            measure = partial(_place_of, value)
        elif package_of(value) == "torch" and hasattr(value, "_version"):
            measure = partial(getattr, value, "_version")
        elif isinstance(value, bytearray):
            measure = value.hex
        elif package_of(value) in ("numpy", "array") and hasattr(value, "tobytes"):
            measure = value.tobytes
        if measure is not None:
            self._measures.append((value, measure, measure()))
        return ()

    def _watch_attributes(self, value: object) -> Iterator[object]:
        kind = type(value)
        if kind.__dictoffset__ and hasattr(value, "__dict__"):  # a TypeVar hides its own
            own = vars(value)
            # Filling a cached property changes nothing.
            if cached := {n for n, a in _class_attributes(kind) if isinstance(a, cached_property)}:
                names = own.keys() - cached
                self._measures.append((value, partial(sub, own.keys(), cached), names))
                yield from (self.watch_result(value, partial(own.get, name)) for name in names)
            else:
                yield from self._watch_items(value, own.values())
        if hasattr(kind, "__slots__"):
            for name, member in _class_attributes(kind):
                if isinstance(member, MemberDescriptorType):
                    yield self.watch_result(value, partial(getattr, value, name, _MISSING))

    def _watch_function(self, function: FunctionType) -> Iterator[object]:
        self.watch_result(function, partial(getattr, function, "__code__"))
        yield from (function.__defaults__, function.__kwdefaults__)
        yield from self._watch_items(function, vars(function).values())
        names = _names_in(function.__code__)
        found = [
            *(self.watch_result(c, partial(contents_of, c)) for c in function.__closure__ or ()),
            *self._watch_names(function.__globals__, names),
            *_modules_named(function, names),
        ]
        modules: set[object] = set()
        for value in found:  # which grows
            if not isinstance(value, ModuleType):
                yield value
            elif value not in modules and package_of(value) not in _LIBRARIES:
                modules.add(value)
                found += self._watch_names(vars(value), names)

    def _watch_names(self, namespace: dict[str, Any], names: frozenset[str]) -> list[object]:
        self.objects[id(namespace)] = namespace
        if absent := {name for name in names if name not in namespace}:
            self._measures.append((namespace, partial(namespace.keys().isdisjoint, absent), True))
        reads = (partial(namespace.get, name, _MISSING) for name in names - absent)
        return [self.watch_result(namespace, read) for read in reads]


def is_same(a: object, b: object) -> bool:
    """Kernels keep apart what Python takes as equal: 1, 1.0 and True; 0.0 and -0.0."""
    return a is b or (type(a) is type(b) and type(a) in ATOMS and repr(a) == repr(b))


def contents_of(cell: Any) -> object:
    try:
        return cell.cell_contents
    except ValueError:
        return _MISSING


def _reader_of(value: object) -> Callable[[], object] | None:
    """For an object that stands for another."""
    if isinstance(value, ContextVar):
        return partial(value.get, _MISSING)
    if isinstance(value, threading.local):
        return partial(vars, value)
    return value if isinstance(value, weakref.ref) else None


def _modules_named(function: FunctionType, names: frozenset[str]) -> list[ModuleType]:
    """Those that it may import when it runs, by their full names or relative to its own."""
    package = function.__globals__.get("__package__") or ""
    prefixes = accumulate((f"{part}." for part in package.split(".") if part), initial="")
    paths = (prefix + name for prefix in prefixes for name in names)
    return [module for path in paths if (module := sys.modules.get(path)) is not None]


def _place_of(iterator: Iterator[Any]) -> object:
    frame = getattr(iterator, "gi_frame", None)
    state = frame and (frame.f_lasti, [id(each) for each in frame.f_locals.values()])
    return length_hint(iterator), repr(iterator), state


def _class_attributes(kind: type) -> Iterator[tuple[str, object]]:
    return (item for base in kind.__mro__[:-1] for item in vars(base).items())


@lru_cache(maxsize=1024)
def _names_in(code: CodeType) -> frozenset[str]:
    """Its strings too, which it may give to `getattr`."""
    inner = (_names_in(each) for each in code.co_consts if isinstance(each, CodeType))
    strings = (each for each in code.co_consts if isinstance(each, str))
    return frozenset(code.co_names).union(strings, *inner)
