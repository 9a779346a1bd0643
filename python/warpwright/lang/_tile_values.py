"""Where tile values come from and where they go: `Tx.cta.load`, `Tx.cta.store` and their like."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import partial, reduce
from operator import and_, index
from typing import Any

from warpwright import _compiler
from warpwright._base.errors import CompileError
from warpwright._compiler import Scope
from warpwright._frontend.buffers import (
    Buffer,
    Picked,
    Region,
    as_sequence,
    for_each_option,
    raw_layout,
)
from warpwright._frontend.build import current
from warpwright._frontend.flow import when
from warpwright._frontend.loops import Loop, SharedGrid
from warpwright._frontend.tiles import (
    Shape,
    Storage,
    TileValue,
    assign,
    broadcast,
    cluster_rank,
    from_indices,
    mapped,
)
from warpwright._frontend.values import (
    Expr,
    Scalar,
    Value,
    cast,
    describe,
    frozen,
    node,
    nodes,
    type_name,
)
from warpwright.lang._arithmetic import if_then_else
from warpwright.lang._memory import described
from warpwright.layout import TileLayout


class TileMakers:
    """The functions for tiles that the threads of one scope hold."""

    def __init__(self, scope: Scope) -> None:
        self._scope = scope
        self._holders = Scope.cta if scope == Scope.cluster else scope

    def zeros(
        self, shape: Any, dtype: object = "float32", *, layout: TileLayout | None = None
    ) -> TileValue:
        """A tile of zeros. Its `layout` is the compiler's to choose, unless one is given."""
        return self.full(shape, 0, dtype, layout=layout)

    def full(
        self,
        shape: Any,
        value: Value | TileValue,
        dtype: object = None,
        *,
        layout: TileLayout | None = None,
    ) -> TileValue:
        """A tile of one value, or of a tile that broadcasts to `shape`."""
        own, split = self._part_of(_constant(as_sequence(shape), "a tile"))
        value = value if dtype is None else cast(value, dtype)
        if not isinstance(value, TileValue):
            value = Expr(_compiler.literal(node(value), None))
        storage = Storage.allocate(self._holders, own, value.dtype, split, raw_layout(layout))
        if isinstance(value, TileValue):
            _require_fit(value, TileValue(storage))
        assign(storage, value)
        return TileValue(storage)

    def arange(self, *bounds: Value) -> TileValue:
        """`arange(n)` counts from 0, and `arange(start, start + n)` from anywhere."""
        if not 1 <= len(bounds) <= 2:
            raise CompileError("arange takes (stop) or (start, stop)", fix="multiply it by a step")
        start, stop = map(frozen, (0, *bounds)[-2:])
        own, split = self._part_of(_constant([stop - start], "arange"))
        return from_indices(self._holders, own, lambda i: i + start, split)

    def load(
        self,
        view: Region | Picked,
        fill: Value = 0,
        dtype: object = None,
        *,
        layout: TileLayout | None = None,
    ) -> TileValue:
        """Reads a slice, or the elements that tiles of indices pick. What lies outside the tensor
        reads as `fill`."""
        _require_place(view, "load")
        name = view.dtype if dtype is None else type_name(dtype)
        tile: TileValue
        keeps_fill = name == view.dtype or _is_held_exactly(fill, view.dtype)
        if isinstance(view, Picked) and keeps_fill and _is_clipped_by_copies(view):
            read = partial(_copied_from, view.whole, frozen(fill))
            tile = self._at_each(view, lambda inside, at: read(at)).astype(name)
        elif isinstance(view, Picked):
            tile = self._at_each(
                view, lambda inside, at: if_then_else(inside, *_read(view, at, name, fill))
            )
        else:
            own, split = self._part_of(_constant(view.shape, f"a tile of {view.name}"))
            given = raw_layout(layout) if name == view.dtype else None
            storage = Storage.allocate(self._holders, own, view.dtype, split, given)
            self._copy(storage, view, loads=True, fill=node(fill) if keeps_fill else 0)
            tile = TileValue(storage).astype(name)
            if not keeps_fill:
                tile = self._at_each(
                    view, lambda inside, at, x: if_then_else(inside, x, cast(fill, name)), tile
                )
            if given is not None:
                return tile
        return tile if layout is None else self.full(tile.shape, tile, layout=layout)

    def store(self, view: Region | Picked, tile: TileValue | Value) -> None:
        """Writes a tile, converted and broadcast. What lies outside the tensor is dropped."""
        _require_place(view, "store")
        self._write(view, tile, adds=False)

    def atomic_add(self, view: Region | Picked, tile: TileValue | Value) -> None:
        """Adds a tile to memory, each element atomically. What lies outside is dropped."""
        _require_place(view, "atomic_add")
        self._write(view, tile, adds=True)

    def grid(self, *shape: int) -> Loop:
        """Loops whose rounds the threads share out, as the compiler prints a tile's operators."""
        return SharedGrid(self._holders, _constant(shape, "a grid"))

    def alloc_tile(
        self, shape: Any, dtype: object = "float32", *, layout: TileLayout | None = None
    ) -> Buffer:
        """A tile value's registers, as the compiler prints them."""
        own = _constant(as_sequence(shape), "a tile")
        storage = Storage.allocate(self._holders, own, type_name(dtype), None, raw_layout(layout))
        return Buffer(storage.buffer)

    def alloc_shared(
        self, shape: Any, dtype: object, *, layout: TileLayout | None = None, align: int = 16
    ) -> Buffer:
        """A temporary, whose barriers and place in shared memory are the compiler's business."""
        buffer = described(shape, dtype, "shared", layout, None, align).held_by(self._holders)
        current().ir.allocate(buffer)
        return Buffer(buffer)

    def _write(self, view: Region | Picked, tile: Any, adds: bool) -> None:
        tile = cast(tile, view.dtype)
        if isinstance(view, Picked):
            return self._scatter(view, tile, adds)
        shape = _constant(view.shape, f"a tile of {view.name}")
        if not isinstance(tile, TileValue) or (1,) * (len(shape) - tile.ndim) + tile.shape != shape:
            tile = self.full(shape, tile)
        if self._scope == Scope.cluster and tile._split is None:
            with when(cluster_rank() == 0):
                return TileMakers(Scope.cta)._write(view, tile, adds)
        if tile._scope != self._holders or (
            tile._split is not None and self._scope != Scope.cluster
        ):
            held = "cluster" if tile._split is not None else tile._scope.name
            operation = "atomic_add" if adds else "store"
            raise CompileError(f"this tile is a {held}'s", fix=f"use Tx.{held}.{operation}")
        return self._copy(tile._in_order(), view, loads=False, atomic_add=adds)

    def _part_of(self, shape: Shape) -> tuple[Shape, int | None]:
        """What one CTA holds of a tile, and the axis along which a cluster divides it."""
        ctas = current().ir.cluster_size if self._scope == Scope.cluster else 1
        if ctas == 1 or shape[-1] == 1:
            return shape, None
        if shape[-1] % ctas:
            raise CompileError(
                f"a cluster of {ctas} CTAs cannot share a last axis of {shape[-1]} evenly",
                fix="round it up: loads fill and stores clip",
            )
        return (*shape[:-1], shape[-1] // ctas), len(shape) - 1

    def _copy(self, storage: Storage, view: Region, loads: bool, **options: Any) -> None:
        is_split = storage.split is not None
        view._check_edges()
        if storage.split is not None:
            extent, after = storage.shape[storage.split], len(storage.shape) - 1 - storage.split
            start = cluster_rank() * extent
            view = view[(..., slice(start, start + extent), *[slice(None)] * after)]

        def emit(place: Region) -> None:
            regions = [storage.region, place._region()]
            scope = Scope.cluster if is_split else self._holders
            current().ir.tile_op("copy", scope, regions if loads else regions[::-1], options)

        for_each_option(emit, view)

    def _at_each(self, view: Region | Picked, function: Callable[..., Any], *more: Any) -> Any:
        """Maps `function(is_inside, indices, *more)` over the elements of `view`."""
        picked = view if isinstance(view, Picked) else Picked(view, ())
        indices, limits = self._indices_of(picked)
        whole, count = picked.whole, len(indices)
        places = [each for each in indices if isinstance(each, TileValue)]
        for each in more:
            if isinstance(each, TileValue):
                _require_fit(each, *places)

        def at_one(*values: Any) -> Any:
            own = values[:count]
            at = tuple(start + each for start, each in zip(picked.region._starts, own, strict=True))
            tests = [(each >= 0) & (each < n) for each, n in zip(at, whole.shape, strict=True)]
            tests += [(own[d] >= 0) & (own[d] < n) for d, n in limits.items()]
            return function(reduce(and_, tests), at, *values[count:])

        return mapped(at_one, *indices, *more)

    def _scatter(self, view: Picked, tile: Any, adds: bool) -> None:
        def write(inside: Expr, at: tuple[Any, ...], value: Expr) -> None:
            with nullcontext() if _is_clipped_by_copies(view) else when(inside):
                regions = [
                    _element(view.whole, at),
                    Buffer(Scalar.holding("element", value)._buffer)._region(),
                ]
                current().ir.tile_op("copy", Scope.thread, regions, {"atomic_add": adds})

        self._at_each(view, write, tile)

    def _indices_of(self, picked: Picked) -> tuple[list[Any], dict[int, Any]]:
        """An index from the region's start for each of the buffer's dimensions, shaped as NumPy
        would shape the result. Also the extents of the slices within which tiles pick."""
        tiles = picked.tiles
        rank = max((tile.ndim for tile in tiles.values()), default=0)
        slices = [d for d in picked.region._free if d not in tiles]
        first = sum(d < min(tiles) for d in slices) if tiles and picked.are_adjacent else 0
        total = len(slices) + rank
        indices: list[Any] = [0] * len(picked.whole.shape)
        for d, tile in tiles.items():
            if "int" not in tile.dtype:
                raise CompileError(f"indices are integers, but this is {tile}")
            indices[d] = tile[(..., *[None] * (len(slices) - first))]
        for position, d in enumerate(slices):
            axis = position + (rank if position >= first else 0)
            maker = self if axis == total - 1 else TileMakers(self._holders)
            counts = maker.arange(picked.region._extents[d])
            indices[d] = counts[(..., *[None] * (total - 1 - axis))]
        return indices, {d: picked.region._extents[d] for d in tiles}


def _read(view: Picked, at: Sequence[Any], dtype: str, fill: Value) -> tuple[Expr, Expr]:
    return cast(view.whole[tuple(at)], dtype), cast(fill, dtype)


def _is_clipped_by_copies(view: Picked) -> bool:
    """Whether its only edges are a global tensor's. Copies need no guard then, and are widened."""
    return view.whole.scope == "global" and view.region._sliced.isdisjoint(view.tiles)


def _element(whole: Region, at: Sequence[Any]) -> _compiler.Region:
    return whole._buffer.region(nodes(at), [1] * len(at))


def _copied_from(whole: Region, fill: Value, at: Sequence[Any]) -> Expr:
    element = Scalar("element", whole.dtype)
    regions = [Buffer(element._buffer)._region(), _element(whole, at)]
    current().ir.tile_op("copy", Scope.thread, regions, {"fill": node(fill)})
    return element.now()


def _require_place(view: object, operation: str) -> None:
    if not isinstance(view, Region | Picked):
        raise CompileError(
            f"{operation} takes a slice of a buffer, but this is {describe(view)}",
            fix="write X[row, 0:block]; one element is read and written by plain indexing",
        )


def _require_fit(tile: TileValue, *places: TileValue) -> None:
    shape = broadcast(places)[1]
    together = broadcast([tile, *places])[1]
    if together[-len(shape) :] != shape or math.prod(together) != math.prod(shape):
        raise CompileError(f"{tile} does not broadcast to the shape {shape}")


def _constant(extents: Sequence[Any], what: str) -> Shape:
    known = [_compiler.simplify(n._node).constant if isinstance(n, Expr) else n for n in extents]
    if not known or any(n is None or index(n) < 1 for n in known):
        raise CompileError(
            f"the shape of {what} must be of positive constants, but is {tuple(extents)}",
            fix="take a constant number, as in X[row, 0:block]: loads fill and stores clip",
        )
    return tuple(map(index, known))  # type: ignore[arg-type]


def _is_held_exactly(fill: Value, dtype: str) -> bool:
    if isinstance(fill, Expr):
        return fill.dtype == dtype
    is_wide_float = "float" in dtype and _compiler.bits_of(dtype) >= 16
    return fill == 0 or (is_wide_float and fill in (1, -1, math.inf, -math.inf))
