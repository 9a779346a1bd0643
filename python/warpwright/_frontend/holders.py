"""The variables that hold a name's value where several paths through a kernel meet."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import reduce
from math import isfinite
from typing import Any

from warpwright import _compiler
from warpwright._frontend.buffers import Either, Region, alternatives
from warpwright._frontend.build import current
from warpwright._frontend.snapshots import is_same
from warpwright._frontend.tiles import Storage, TileValue, assign, elementwise
from warpwright._frontend.values import (
    Expr,
    Scalar,
    cast,
    describe,
    is_numeric,
    node,
    parts_of,
    with_parts,
)

# Gives a test of whether a name still has the value that it has now.
Watch = Callable[[], Callable[[], bool]]


class Unlike(Exception):
    """No variables can hold both of two values."""

    def __init__(self, first: object, second: object) -> None:
        super().__init__(f"{_described(first)} on one path and {_described(second)} on another")
        self.are_numbers = is_numeric(first) and is_numeric(second)


class Holder(ABC):
    """It is made from the values that it must hold, and then given its variables."""

    def allocate(self, name: str, watch: Watch | None) -> None:  # noqa: B027 - a constant needs none
        """Declares its variables here."""

    def is_made_for(self, value: Any) -> bool:
        """Whether it would give `value` back just as it is."""
        return False

    @abstractmethod
    def takes(self, value: Any) -> bool:
        """Whether it can hold `value` with no loss."""

    def store(self, value: Any) -> None:  # noqa: B027
        pass

    @abstractmethod
    def load(self) -> Any: ...


class Constant(Holder):
    def __init__(self, value: object) -> None:
        self._value = value

    def takes(self, value: Any) -> bool:
        return _is_same(self._value, value)

    def load(self) -> Any:
        return self._value


class Number(Holder):
    def __init__(self, dtype: str) -> None:
        self.dtype = dtype

    def allocate(self, name: str, watch: Watch | None) -> None:
        self.variable = Scalar(name, self._stored_as)

    def is_made_for(self, value: Any) -> bool:
        return isinstance(value, Expr) and value.dtype == self.dtype

    def takes(self, value: Any) -> bool:
        if not isinstance(value, Expr):
            return is_numeric(value) and _fits(node(value), self.dtype)
        return _wider(self.dtype, value.dtype) == self.dtype

    def store(self, value: Any) -> None:
        is_plain = self._stored_as == self.dtype
        self.variable.assign(value if is_plain else _as(value, self._stored_as))

    def load(self) -> Any:
        value = Expr(self.variable._node)
        return value if self._stored_as == self.dtype else _as(value, self.dtype)

    @property
    def _stored_as(self) -> str:
        is_pointer = self.dtype.endswith("pointer")
        return f"uint{_compiler.bits_of(self.dtype)}" if is_pointer else self.dtype


class Parts(Holder):
    """A tuple or a slice."""

    def __init__(self, values: Sequence[Any], varies: bool) -> None:
        self._model = values[0]
        columns = zip(*map(parts_of, values), strict=True)
        self._parts = [holder_for(each, varies=varies, least_bits=32) for each in columns]

    def allocate(self, name: str, watch: Watch | None) -> None:
        for position, part in enumerate(self._parts):
            part.allocate(f"{name}[{position}]", watch)

    def takes(self, value: Any) -> bool:
        return _has_parts_of(self._model, value) and all(
            part.takes(each) for part, each in zip(self._parts, parts_of(value), strict=True)
        )

    def store(self, value: Any) -> None:
        for part, each in zip(self._parts, parts_of(value), strict=True):
            part.store(each)

    def load(self) -> Any:
        return with_parts(self._model, [part.load() for part in self._parts])


class Place(Holder):
    """A buffer or a tile: which of some like buffers it lies in, and where it starts."""

    def __init__(self, tiles: Sequence[Region]) -> None:
        self._model = tiles[0]
        options = (option for tile in tiles for option in alternatives(tile))
        self._buffers = list(dict.fromkeys(current().again(each._buffer) for each in options))
        self._which = Number("int32") if self._buffers[1:] else Constant(0)
        self._starts = Parts([tuple(tile._starts) for tile in tiles], varies=False)

    def allocate(self, name: str, watch: Watch | None) -> None:
        self._which.allocate(f"{name}.which", watch)
        self._starts.allocate(f"{name}.start", watch)

    def takes(self, value: Any) -> bool:
        return (
            _is_like(self._model, value)
            and all(option._buffer in self._buffers for option in alternatives(value))
            and self._starts.takes(tuple(value._starts))
        )

    def store(self, value: Any) -> None:
        numbers = [self._buffers.index(option._buffer) for option in alternatives(value)]
        is_as_given = numbers == list(range(len(numbers))) and isinstance(value, Either)
        chosen = value._select(numbers) if isinstance(value, Either) else numbers[0]
        self._which.store(value._which if is_as_given else chosen)
        self._starts.store(tuple(value._starts))

    def load(self) -> Any:
        model, starts = alternatives(self._model)[0], self._starts.load()
        options = [model._moved(buffer, starts) for buffer in self._buffers]
        return Either(self._which.load(), options) if options[1:] else options[0]


class Tile(Holder):
    """A tile value. A number stands for a tile that is full of it."""

    def __init__(self, values: Sequence[Any]) -> None:
        tiles = [each for each in values if isinstance(each, TileValue)]
        self._model = tiles[0]
        _require_all([self._model, *values], self._has_shape_of)
        self.dtype = widest([each if is_numeric(each) else cast(0, each.dtype) for each in values])
        self._layout = next(filter(None, (tile._given_layout for tile in tiles)), None)

    def allocate(self, name: str, watch: Watch | None) -> None:
        model, self._watch = self._model, watch
        with current().naming(name):
            self._storage = Storage.allocate(
                model._scope, model._own_shape, self.dtype, model._split, self._layout
            )

    def is_made_for(self, value: Any) -> bool:
        is_tile = isinstance(value, TileValue) and self._has_shape_of(value)
        return is_tile and value.dtype == self.dtype

    def takes(self, value: Any) -> bool:
        element = cast(0, value.dtype) if isinstance(value, TileValue) else value
        return self._has_shape_of(value) and Number(self.dtype).takes(element)

    def store(self, value: Any) -> None:
        assign(self._storage, value)

    def load(self) -> Any:
        return TileValue(
            self._storage if self._watch is None else _Read(self._storage, self._watch())
        )

    def _has_shape_of(self, value: Any) -> bool:
        def description(tile: TileValue) -> object:
            return tile._scope, tile._own_shape, tile._split

        is_tile = isinstance(value, TileValue)
        return description(value) == description(self._model) if is_tile else is_numeric(value)


class _Read(Storage):
    """A variable's tile as it was when it was read. It is copied only if the variable moves on."""

    def __init__(self, variable: Storage, is_unchanged: Callable[[], bool]) -> None:
        super().__init__(variable.buffer, variable.shape, variable.split, variable.layout)
        self._variable, self._is_unchanged = variable, is_unchanged
        self._when = current().ir.present()
        self._copy: Storage | None = None

    def now(self) -> Storage:
        if self._copy is None and not self._is_unchanged():
            current().ir.end_present()
            with current().filling(self._when), current().naming(self.buffer.name):
                self._copy = elementwise(lambda x: x, TileValue(self._variable))._storage
        return self._copy or self._variable


def holder_for(values: Sequence[Any], *, varies: bool = False, least_bits: int = 0) -> Holder:
    """The narrowest holder of all these. With `varies`, a number gets a variable even if it is the
    same in each. One that may be a literal gets at least `least_bits`."""
    first = values[0]
    if any(isinstance(each, TileValue) for each in values):
        return Tile(values)
    if not (varies and (is_numeric(first) or isinstance(first, tuple | slice))) and all(
        _is_same(first, each) for each in values
    ):
        return Constant(first)
    if is_numeric(first):
        _require_all(values, is_numeric)
        return Number(widest(values, least_bits))
    if isinstance(first, Region):
        _require_all(values, lambda each: _is_like(first, each))
        return Place(values)
    _require_all(values, lambda each: _has_parts_of(first, each))
    return Parts(values, varies)


def is_in(buffers: Sequence[_compiler.Buffer], value: object) -> bool:
    """Whether it is a tile of one of these, or has such a part."""
    if isinstance(value, Region):
        return any(option._buffer in buffers for option in alternatives(value))
    return isinstance(value, tuple) and any(is_in(buffers, part) for part in value)


def widest(numbers: Sequence[Any], least_bits: int = 0) -> str:
    """The narrowest dtype that holds each of them, but for float64, which comes only if asked."""
    typed: dict[str, object] = {each.dtype: each for each in numbers if isinstance(each, Expr)}
    literals = [node(each) for each in numbers if not isinstance(each, Expr)]
    for literal in literals:
        if not any(_fits(literal, dtype) for dtype in typed):
            typed[_compiler.literal(literal, None).dtype] = literal
    dtype = reduce(_wider, typed)
    if not dtype:
        raise Unlike(*list(typed.values())[:: len(typed) - 1])
    return at_least(least_bits, dtype) if literals else dtype


def at_least(bits: int, dtype: str) -> str:
    if dtype not in _INTEGERS + _FLOATS or _compiler.bits_of(dtype) >= bits:
        return dtype
    return f"{'float' if dtype in _FLOATS else 'int'}{bits}"


_INTEGERS = "uint8", "int8", "uint16", "int16", "uint32", "int32", "uint64", "int64"
_FLOATS = "float16", "bfloat16", "float32", "float64"
_LARGEST_WHOLE = {"float16": 2**11, "bfloat16": 2**8}  # below which every integer is held
_LARGEST_FLOAT16 = 65504


def _limits(dtype: str) -> tuple[int, int]:
    count = 1 << _compiler.bits_of(dtype)
    return (0, count - 1) if dtype[0] == "u" else (-count // 2, count // 2 - 1)


def _fits(literal: Any, dtype: str) -> bool:
    if dtype in _INTEGERS:
        return isinstance(literal, int) and _limits(dtype)[0] <= literal <= _limits(dtype)[1]
    if dtype not in _FLOATS:
        return dtype == "bool" and isinstance(literal, bool)
    if isinstance(literal, int):
        return bool(abs(literal) <= _LARGEST_WHOLE.get(dtype, abs(literal)))
    return dtype != "float16" or not isfinite(literal) or abs(literal) <= _LARGEST_FLOAT16


def _wider(a: str, b: str) -> str:
    """Empty if there is none."""
    if a == b:
        return a
    if not {a, b} <= {"bool", *_INTEGERS, *_FLOATS}:
        return ""
    if "bool" in (a, b):
        return b if a == "bool" else a
    ends = [end for dtype in (a, b) if dtype in _INTEGERS for end in _limits(dtype)]
    floats = [dtype for dtype in (a, b) if dtype in _FLOATS]
    choices = _INTEGERS if not floats else floats if ends else []
    holding = (each for each in choices if all(_fits(end, each) for end in ends))
    return next(holding, "float64" if "float64" in floats else "float32" if floats else "")


def _as(value: Expr, dtype: str) -> Expr:
    return Expr(_compiler.reinterpret(value._node, dtype))


def _is_same(a: object, b: object) -> bool:
    """Run-time values never are, since one that a block has made ends with the block."""
    if isinstance(a, Expr | TileValue):
        return False
    if isinstance(a, tuple | slice):
        return _has_parts_of(a, b) and all(map(_is_same, parts_of(a), parts_of(b)))
    if isinstance(a, Region):
        starts = tuple(a._starts)
        return a is b and not isinstance(a, Either) and _is_same(starts, starts)
    return is_same(node(a), node(b)) if is_numeric(a) and is_numeric(b) else is_same(a, b)


def _has_parts_of(model: object, value: object) -> bool:
    return (
        isinstance(model, tuple | slice)
        and type(value) is type(model)
        and len(parts_of(value)) == len(parts_of(model))
    )


def _is_like(model: Region, value: object) -> bool:
    def description(tile: Region) -> object:
        return tile.dtype, tile.scope, list(tile._free), repr(list(tile._extents))

    return isinstance(value, Region) and description(value) == description(model)


def _require_all(values: Sequence[Any], is_like: Any) -> None:
    for value in values[1:]:
        if not is_like(value):
            raise Unlike(values[0], value)


def _described(value: object) -> str:
    if isinstance(value, Region):
        return f"a {value.dtype} tile of shape {tuple(value.shape)} in {value.scope} memory"
    return f"a {value.dtype}" if isinstance(value, Expr) else describe(value)
