"""Buffers and their slices as Python objects."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from math import prod
from operator import index, setitem
from typing import Any, NoReturn

from warpwright import _compiler
from warpwright._base.errors import CompileError
from warpwright._frontend.build import current
from warpwright._frontend.rearrange import rearrangement
from warpwright._frontend.values import (
    Elements,
    Expr,
    Value,
    apply,
    cast,
    describe,
    frozen,
    is_numeric,
    node,
    nodes,
    settled,
    store,
    type_name,
)
from warpwright.layout import TileLayout


class Region:
    """A box within a buffer: what a tile operation works on."""

    _sliced: frozenset[int] = frozenset()  # the dimensions of which it has only a part
    _stopped: frozenset[int] = frozenset()  # those that a slice has given an end
    _conditions: tuple[Any, ...] = ()  # on which it lies within the slices that it was cut from

    def __init__(
        self,
        buffer: _compiler.Buffer,
        starts: Sequence[Any],
        extents: Sequence[Any],
        free: Sequence[int],
    ) -> None:
        self._buffer = buffer
        self._starts = starts
        self._extents = extents
        self._free = free  # the dimensions that an index has not yet fixed

    @property
    def name(self) -> str:
        return self._buffer.name

    @property
    def dtype(self) -> str:
        return self._buffer.dtype

    @property
    def scope(self) -> str:
        return self._buffer.space

    @property
    def shape(self) -> tuple[Any, ...]:
        return tuple(self._extents[dimension] for dimension in self._free)

    @property
    def layout(self) -> TileLayout | None:
        """That of a slice this size at the buffer's origin, or None if no layout describes it."""
        whole, shape = self._buffer.layout, [settled(extent) for extent in self._buffer.shape]
        box = [(0, n) for n in self._extents]
        return None if whole is None else TileLayout._of(whole).slice(shape, box)

    @property
    def nbytes(self) -> Any:
        """The size of its elements, all together: an int64, unless it is a constant."""
        extents = [cast(n, "int64") if isinstance(n, Expr) else n for n in self._extents]
        return prod(extents) * _compiler.bits_of(self.dtype) // 8

    def __getitem__(self, key: Any) -> Any:
        keys = key if isinstance(key, tuple) else (key,)
        for each in keys:
            if isinstance(each, Elements):
                return Picked(self, keys)
        part = self._part(key)
        return part if part._free else Expr(current().ir.load(self._buffer, part._origin, None))

    def __setitem__(self, key: Any, value: Value) -> None:
        part = self._part(key)
        if part._free:
            raise CompileError(
                f"{part} is a tile, and assignment stores one element",
                fix="index every dimension, or use Tx.cta.store, Tx.fill or Tx.copy",
            )
        store(self._buffer, part._starts, value)

    def ptr_to(self, indices: Sequence[Value]) -> Expr:
        """The address of an element."""
        return Expr(self._buffer.address(self._element(indices)))

    def vload(self, indices: Sequence[Value], dtype: object = None) -> Expr:
        """Reads one `dtype`, such as "float32x4", from the element at `indices` on."""
        name = None if dtype is None else type_name(dtype)
        return Expr(current().ir.load(self._buffer, self._element(indices), name))

    def vstore(self, indices: Sequence[Value], value: Expr) -> None:
        """Writes the bytes of `value` from the element at `indices` on."""
        stored = _compiler.literal(node(value), self.dtype)
        current().ir.store_raw(self._buffer, self._element(indices), stored)

    def _element(self, indices: Sequence[Value]) -> Sequence[Any]:
        given = tuple(as_sequence(indices))
        if len(given) != len(self._free):
            self._refuse_indices(len(given))
        return self._part(tuple(map(_index, given)))._origin

    def _refuse_indices(self, count: int) -> NoReturn:
        raise CompileError(f"{self} has {len(self._free)} dimensions, but is given {count} indices")

    def __iter__(self) -> NoReturn:
        raise CompileError(f"{self.name} cannot be iterated", fix="loop over its indices")

    def _not_a_number(self, *other: object) -> NoReturn:
        raise CompileError(
            f"{self} is a tile, and operators take numbers",
            fix="index it down to one element, or make a value of it with Tx.cta.load",
        )

    __add__ = __sub__ = __mul__ = __truediv__ = __floordiv__ = __mod__ = __neg__ = _not_a_number
    __radd__ = __rsub__ = __rmul__ = __rtruediv__ = __rfloordiv__ = __rmod__ = _not_a_number
    __lt__ = __le__ = __gt__ = __ge__ = _not_a_number

    def __eq__(self, other: object) -> bool:
        return self._not_a_number() if is_numeric(other) else self is other

    __hash__ = object.__hash__

    def __repr__(self) -> str:
        return repr(self._region())

    @property
    def _origin(self) -> Sequence[Any]:
        return nodes(self._starts)

    def _region(self) -> _compiler.Region:
        return self._buffer.region(self._origin, nodes(self._extents))

    def _moved(self, buffer: _compiler.Buffer, starts: Sequence[Any]) -> Region:
        """A tile of the same shape, elsewhere."""
        whole = Buffer.__new__(Buffer)
        Region.__init__(whole, buffer, starts, self._extents, self._free)
        if whole._is_whole():
            return whole
        part = Region(buffer, starts, self._extents, self._free)
        part._sliced = self._sliced
        return part

    def _is_whole(self) -> bool:
        shape = [settled(extent) for extent in self._buffer.shape]
        return repr([*self._starts, *self.shape]) == repr([0] * len(shape) + shape)

    def _dimensions_at(self, axes: Any) -> list[int]:
        """The buffer's dimensions that are these of the tile."""
        chosen, rank = [index(axis) for axis in as_sequence(axes)], len(self._free)
        if not all(-rank <= axis < rank for axis in chosen):
            raise CompileError(f"the axes are {axes}, but {self} has {rank} dimensions")
        return [self._free[axis] for axis in chosen]

    def _spelled_out(self, key: Any) -> list[Any]:
        keys = list(key) if isinstance(key, tuple) else [key]
        for position, each in enumerate(keys):
            if each is Ellipsis:
                keys[position : position + 1] = [slice(None)] * (len(self._free) - len(keys) + 1)
                break
        if len(keys) > len(self._free):
            self._refuse_indices(len(keys))
        return keys

    def _check_edges(self) -> None:
        """A tile can be clipped at its tensor's edge, but not at that of an enclosing slice."""
        for condition in self._conditions:
            if isinstance(condition, Expr):
                current().ir.check(node(condition), "")
            elif not condition:
                raise CompileError(
                    f"{self} passes the edge of the slice that it is cut from",
                    fix="keep it inside, or slice the buffer itself",
                )

    def _part(self, key: Any) -> Region:
        keys = self._spelled_out(key)
        starts, extents, free = list(self._starts), list(self._extents), list(self._free)
        sliced, stopped, conditions = self._sliced, self._stopped, self._conditions
        for dimension, each in zip(self._free, keys, strict=False):
            if isinstance(each, slice):
                start, extents[dimension] = _bounds(each, extents[dimension])
                if dimension in stopped:
                    conditions += start >= 0, start + extents[dimension] <= self._extents[dimension]
                if each.stop is not None and repr(each.stop) != repr(self._extents[dimension]):
                    stopped |= {dimension}
                if each.start is not None or each.stop is not None:
                    sliced |= {dimension}
            else:
                start = _within(each, extents[dimension]) if dimension in sliced else _index(each)
                extents[dimension] = 1
                free.remove(dimension)
            origin = starts[dimension]
            starts[dimension] = start if isinstance(origin, int) and origin == 0 else origin + start
        part = Region(self._buffer, starts, extents, free)
        part._sliced, part._stopped, part._conditions = sliced, stopped, conditions
        return part


class Picked:
    """The elements of a buffer that tiles of indices pick, as NumPy's `X[rows, 0:64]` does."""

    def __init__(self, parent: Region, key: tuple[Any, ...]) -> None:
        parent._region()  # which refuses a choice of several buffers
        keys = parent._spelled_out(key)
        picking = [i for i, each in enumerate(keys) if not isinstance(each, slice)]
        self.are_adjacent = (
            picking == list(range(min(picking, default=0), len(keys)))[: len(picking)]
        )
        # By the buffer's dimension.
        self.tiles: dict[int, Any] = {
            d: each
            for d, each in zip(parent._free, keys, strict=False)
            if isinstance(each, Elements)
        }
        self.region = parent._part(
            tuple(slice(None) if isinstance(k, Elements) else k for k in keys)
        )
        self.dtype = parent.dtype
        shape = [settled(extent) for extent in parent._buffer.shape]
        self.whole = Region(parent._buffer, [0] * len(shape), shape, range(len(shape)))

    def __repr__(self) -> str:
        return f"{self.whole.name}[...], for Tx.cta.load or Tx.cta.store"


def _within(index: object, extent: object) -> object:
    """An index into a slice, which the simulator holds to the slice's own extent."""
    if isinstance(index, int) and isinstance(extent, int) and 0 <= index < extent:
        return index
    operands = tuple(_compiler.literal(node(each), None) for each in (index, extent))
    return Expr(_compiler.apply("within", operands))


def _index(value: object) -> object:
    node(value)  # refuses what is not a number
    return value


def _bounds(span: slice, size: Any) -> tuple[Any, Any]:
    if span.step is not None and not (isinstance(span.step, int) and span.step == 1):
        raise CompileError("a slice of a buffer cannot have a step", fix="view it with strides")
    if any(isinstance(bound, int) and bound < 0 for bound in (span.start, span.stop)):
        raise CompileError("negative bounds do not wrap here", fix="count from the start")
    if span.start is None and span.stop is None:
        return 0, size
    start: Any = 0 if span.start is None else _index(span.start)
    extent = (size if span.stop is None else _index(span.stop)) - start
    return start, settled(_compiler.simplify(extent._node)) if isinstance(extent, Expr) else extent


class Buffer(Region):
    """A shape and a layout over some storage. As a tile, it is the whole of itself."""

    def __init__(self, buffer: _compiler.Buffer) -> None:
        shape = [settled(extent) for extent in buffer.shape]
        super().__init__(buffer, [0] * len(shape), shape, range(len(shape)))
        current().add_buffer(buffer)

    @property
    def layout(self) -> TileLayout | None:
        """None for a global buffer that strides describe."""
        layout = self._buffer.layout
        return None if layout is None else TileLayout._of(layout)

    @property
    def strides(self) -> tuple[Any, ...]:
        """In elements. Empty for a buffer that has a layout instead."""
        return tuple(map(settled, self._buffer.strides))

    @property
    def data(self) -> Expr:
        """The address of the storage."""
        return Expr(self._buffer.address(()))

    def view(self, *shape: Any, layout: TileLayout | None = None) -> Buffer:
        """The same storage with another shape or layout or, given a dtype, another type."""
        if len(shape) == 1 and not isinstance(shape[0], (int, Expr, tuple, list)):
            return self._alias(self._buffer.retyped(self._view_name(), type_name(shape[0])))
        extents = nodes(map(frozen, _unpacked(shape) or self.shape))
        return self._alias(self._buffer.reshaped(self._view_name(), extents, raw_layout(layout)))

    def permute(self, *dims: Any) -> Buffer:
        """The same storage, with dimension `dims[i]` as dimension i."""
        return self._alias(self._buffer.permuted(self._view_name(), _unpacked(dims)))

    def rearrange(self, pattern: str, /, **sizes: int) -> Buffer:
        """The same storage, regrouped as in einops: `B.rearrange("(s r) c -> r (s c)", s=2)`."""
        split, order, merged = rearrangement(pattern, self.shape, sizes)
        return self.view(split).permute(order).view(merged)

    def local(self, *shape: Any, layout: TileLayout | None = None) -> Buffer:
        """This thread's own registers, in storage order unless `layout` gives another."""
        if layout is not None:
            return self.local().view(*shape, layout=layout)
        return self._alias(self._buffer.thread_part(self._view_name(), nodes(_unpacked(shape))))

    def coordinates(self, register: Value) -> tuple[Expr, ...]:
        """Which element of a register tile this thread holds at `local()[register]`."""
        return tuple(map(Expr, self._buffer.coordinates(node(register))))

    def _view_name(self) -> str:
        return current().name(self.name)

    def _alias(self, view: _compiler.Buffer) -> Buffer:
        current().ir.alias(view, self._buffer)
        return Buffer(view)


class Either(Region):
    """One of several like tiles, as a name holds once a run-time branch or loop has rebound it.

    Whatever is done to it is built for each of them, under a test of `which`.
    """

    def __init__(self, which: Expr, options: Sequence[Region]) -> None:
        first = options[0]
        super().__init__(first._buffer, first._starts, first._extents, first._free)
        self._which, self._options = which, options

    def __getattr__(self, name: str) -> Any:
        """What only a whole buffer has, such as `data` and `view`."""
        if name[0] == "_":
            raise AttributeError(name)
        members = [getattr(option, name) for option in self._options]
        if not callable(members[0]):
            return self._select(members)
        return lambda *args, **named: self._select([each(*args, **named) for each in members])

    @property
    def layout(self) -> TileLayout | None:
        return self._select([option.layout for option in self._options])  # type: ignore[no-any-return]

    def __getitem__(self, key: Any) -> Any:
        return self._select([option[key] for option in self._options])

    def __setitem__(self, key: Any, value: Value) -> None:
        for_each_option(setitem, self, key, value)

    def ptr_to(self, indices: Sequence[Value]) -> Expr:
        return self._select([each.ptr_to(indices) for each in self._options])  # type: ignore[no-any-return]

    def vload(self, indices: Sequence[Value], dtype: object = None) -> Expr:
        return self._select([each.vload(indices, dtype) for each in self._options])  # type: ignore[no-any-return]

    def vstore(self, indices: Sequence[Value], value: Expr) -> None:
        for_each_option(Region.vstore, self, indices, value)

    def __repr__(self) -> str:
        return " or ".join(map(repr, self._options))

    def _region(self) -> NoReturn:
        raise CompileError(
            f"this takes one tile, but which of {self} it is given is known only at run time",
            fix="do it in each arm of a branch",
        )

    def _is_tied_to(self, other: Either) -> bool:
        mine, theirs = self._which, other._which
        return mine._formula is theirs._formula and mine._when is theirs._when

    def _select(self, results: Sequence[Any]) -> Any:
        """The one that belongs to the tile which this is."""
        first = results[0]
        if isinstance(first, Region):
            return Either(self._which, results)
        if isinstance(first, tuple):
            return tuple(self._select(column) for column in zip(*results, strict=True))
        if all(not isinstance(each, Expr) and each == first for each in results):
            return first
        chosen = results[-1]
        for number, result in reversed(list(enumerate(results[:-1]))):
            chosen = apply("if_then_else", self._which == number, result, chosen)
        return chosen


def alternatives(tile: Region) -> Sequence[Region]:
    return tile._options if isinstance(tile, Either) else (tile,)


def for_each_option(build: Callable[..., object], /, *args: object, **named: object) -> None:
    """Calls `build` with plain tiles in place of each `Either`."""
    if Either not in map(type, (*args, *named.values())):
        build(*args, **named)
        return

    def build_one(*given: Any) -> None:
        # Swapped buffers are never the same one, but the compiler would refuse that case's overlap.
        tiles = [tile for tile, arg in zip(given, args, strict=False) if isinstance(arg, Either)]
        if any(t._buffer is tiles[0]._buffer and repr(t) != repr(tiles[0]) for t in tiles):
            current().ir.check(False, f"two operands are both in {tiles[0].name}")
        else:
            build(*given[: len(args)], **dict(zip(named, given[len(args) :], strict=True)))

    _branch_over(build_one, (*args, *named.values()))


def _branch_over(build: Callable[..., None], args: Sequence[Any]) -> None:
    either = next((each for each in args if isinstance(each, Either)), None)
    if either is None:
        return build(*args)
    ir, which, arms = current().ir, frozen(either._which, "which"), []
    tied = [isinstance(each, Either) and each._is_tied_to(either) for each in args]
    for number in range(len(either._options)):
        ir.open()
        _branch_over(
            build, [a._options[number] if t else a for a, t in zip(args, tied, strict=True)]
        )
        arms.append(ir.close())
    rest = arms.pop()
    while arms:
        ir.open()
        ir.branch(node(which == len(arms) - 1), arms.pop(), rest)
        rest = ir.close()
    ir.splice(rest)


class Addressed(ABC):
    """Something else that has an address."""

    @abstractmethod
    def _address(self) -> Expr: ...


def address_of(place: Region | Expr | Addressed) -> Expr:
    """The address of an element or a variable, or of a buffer's or a slice's first element."""
    if isinstance(place, Addressed):
        return place._address()
    if isinstance(place, Either):
        return place._select([address_of(each) for each in place._options])  # type: ignore[no-any-return]
    if isinstance(place, Region):
        return Expr(place._buffer.address(place._origin))
    element = place._formula if isinstance(place, Expr) else _compiler.literal(node(place), None)
    return Expr(_compiler.address_of(element))


def as_sequence(values: Any) -> Sequence[Any]:
    return values if isinstance(values, (tuple, list)) else (values,)


def _unpacked(arguments: tuple[Any, ...]) -> Sequence[Any]:
    return as_sequence(arguments[0]) if len(arguments) == 1 else arguments


def raw_layout(layout: object) -> _compiler.Layout | None:
    if layout is None or (isinstance(layout, str) and layout == "default"):
        return None
    if not isinstance(layout, TileLayout):
        raise CompileError(
            f"a layout is needed here, but this is {describe(layout)}",
            fix="make one with TileLayout(S[extents : strides])",
        )
    return layout._layout


def argument(value: object) -> object:
    """An argument of an instruction or a tile operation, as the compiler takes it."""
    if value is None or isinstance(value, str):
        return value
    if isinstance(value, Region | Elements):
        return value._region()  # type: ignore[union-attr]
    return list(nodes(value)) if isinstance(value, (tuple, list)) else node(value)
