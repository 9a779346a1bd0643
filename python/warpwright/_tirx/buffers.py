"""The views and attributes that only TIRx's buffers and expressions have."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import IntFlag
from functools import partial
from math import prod
from operator import index
from typing import Any

from warpwright import lang as T
from warpwright._base.errors import CompileError
from warpwright._frontend.buffers import Buffer, Region, as_sequence
from warpwright._frontend.kernels import moved
from warpwright._frontend.values import Expr, Value, is_pointer
from warpwright._tirx.intrinsics.operands import constant
from warpwright._tirx.layouts import Strided, placement, unswizzled
from warpwright._tirx.spellings import PointerType, PrimType
from warpwright.layout import TileLayout

_own_view = Buffer.view


class BufferAccessKind(IntFlag):
    READ = 1
    WRITE = 2


class Part(Region):
    """What `B.sub[...]` gives: a tile whose fixed dimensions are gone for good.

    It becomes a buffer only for what a tile cannot do, since the compiler knows more of a tile.
    """

    def __init__(self, tile: Region, dimensions: list[int] | None = None) -> None:
        super().__init__(tile._buffer, tile._starts, tile._extents, tile._free)
        self._dimensions = dimensions or list(tile._free)

    def _part(self, key: Any) -> Part:
        return Part(super()._part(key), self._dimensions)

    def __getattr__(self, name: str) -> Any:
        if name[0] == "_" or not hasattr(Buffer, name):
            raise AttributeError(f"a buffer has no {name}", name=name, obj=self)
        return getattr(as_buffer(self), name)


def as_buffer(tile: Region) -> Buffer:
    whole = Buffer(tile._buffer)
    if whole.layout is None:
        strides = [whole.strides[d] for d in tile._free]
        return T.decl_buffer(tile.shape, tile.dtype, T.address_of(tile), strides=strides)
    starts = [constant(each) for each in tile._starts]
    if None not in starts:
        box = [(start, start + n) for start, n in zip(starts, tile._extents, strict=True)]
        if (sliced := whole.layout.slice(whole.shape, box)) is not None:
            return whole.view(tile.shape, layout=sliced)
    elif (
        tile.layout is not None
        and tile.scope != "tmem"
        and all(map(partial(_is_block, tile), tile._free))
    ):
        offset = _offset_of(
            whole, tile._starts, unswizzled(whole.layout)
        ) - whole.layout.offset.get("m", 0)
        base, bits, shift, _ = whole.layout._layout.swizzle
        if not bits or constant(offset % (1 << base + bits + shift)) == 0:
            data = moved(storage_of(whole), tile.dtype, offset)
            return T.decl_buffer(tile.shape, tile.dtype, data, layout=tile.layout)
    raise CompileError(
        f"{tile} may cut across the blocks of its layout, so it can be indexed but not viewed",
        fix="make the view first, and take the part of that",
    )


def _is_block(tile: Region, dimension: int) -> bool:
    """Whether it has the same layout along that dimension wherever it starts."""
    whole = Buffer(tile._buffer)
    assert whole.layout is not None
    ends = whole.layout.canonicalize().group(whole.shape)[1]
    is_one_digit = ends[dimension + 1] - ends[dimension] < 2
    return is_one_digit or constant(tile._starts[dimension] % tile._extents[dimension]) == 0


def storage_of(buffer: Buffer) -> Expr:
    return Expr(buffer._buffer.address(()))


def with_unit_dimensions(tile: Region) -> Region:
    """As TIRx sees a slice, in which an index leaves a dimension of one element."""
    dimensions = tile._dimensions if isinstance(tile, Part) else range(len(tile._starts))
    return Region(tile._buffer, tile._starts, tile._extents, dimensions)


@dataclass(frozen=True)
class _Indexer:
    pick: Callable[[tuple[Any, ...]], Any]

    def __getitem__(self, key: Any) -> Any:
        return self.pick(key if isinstance(key, tuple) else (key,))


def _sub(tile: Region, keys: tuple[Any, ...]) -> Part:
    """Every s-th element is one column of the dimension seen as rows of s."""
    for position, each in reversed(list(enumerate(keys))):
        if not isinstance(each, slice) or each.step is None or index(each.step) == 1:
            continue
        step, start, extent = index(each.step), each.start or 0, tile.shape[position]
        if each.stop is not None or not 0 <= (constant(start) or 0) < step or index(extent) % step:
            raise CompileError(f"`a::s` needs 0 <= a < s, no end, and s to divide {extent}")
        tile = _split(tile, position, (-1, step), (slice(None), start))
        keys = (*keys[:position], slice(None), *keys[position + 1 :])
    return Part(tile._part(keys))


def _split(tile: Region, position: int, factors: Sequence[int], picks: Sequence[Any]) -> Region:
    """Sees a dimension as `factors`, fixes those that are picked, and joins the others again."""
    whole, d = Buffer(tile._buffer), tile._free[position]
    if repr(tile._extents[d]) != repr(whole.shape[d]):
        return _split(as_buffer(tile), position, factors, picks)
    factors = _inferred(factors, whole.shape[d])
    before, after = whole.shape[:d], whole.shape[d + 1 :]
    fixed = [i for i, pick in enumerate(picks) if not isinstance(pick, slice)]
    kept = [i for i in range(len(picks)) if i not in fixed]
    last = d + len(factors)
    order = [*range(d), *(d + i for i in (*fixed, *kept)), *range(last, last + len(after))]
    joined = prod(factors[i] for i in kept)
    view = whole.view(*before, *factors, *after).permute(order)
    if len(kept) != 1:
        view = view.view(*before, *(factors[i] for i in fixed), joined, *after)
    starts = [*tile._starts[:d], *(picks[i] for i in fixed), 0, *tile._starts[d + 1 :]]
    extents = [*tile._extents[:d], *[1] * len(fixed), joined, *tile._extents[d + 1 :]]
    free = [f + len(fixed) * (f >= d) for f in tile._free if f != d or kept]
    return Region(view._buffer, starts, extents, free)


def _tile(tile: Region, *specs: Any) -> _Indexer:
    """`B.tile((1, (-1, 4, 4)))[:, w, :]` has every fourth run of four along dimension 1."""
    splits = [specs] if isinstance(specs[0], int) else specs

    def pick(picks: tuple[Any, ...]) -> Part:
        if len(picks) != sum(len(factors) for _, factors in splits):
            raise CompileError("a tiling takes an index or `:` for each of its factors")
        rest, part = iter(picks), tile
        steps = [(d % len(tile.shape), fs, [next(rest) for _ in fs]) for d, fs in splits]
        for step in sorted(steps, key=lambda step: -step[0]):
            part = _split(part, *step)
        return Part(part)

    return _Indexer(pick)


def _chunk(tile: Region, counts: Sequence[int | None]) -> _Indexer:
    """`B.chunk((None, 4))[:, i]` is quarter i of the columns."""
    if len(counts) != len(tile.shape):
        raise CompileError(f"{tile} has {len(tile.shape)} dimensions, and needs a count for each")

    def key(pick: Any, count: int | None, extent: Any) -> Any:
        if count is None:
            return pick
        return slice(pick * (extent // count), pick * (extent // count) + extent // count)

    return _Indexer(lambda picks: tile[tuple(map(key, picks, counts, tile.shape))])


def _inferred(shape: Sequence[Any], size: Any) -> list[Any]:
    """With an extent of -1 as whatever makes up `size`."""
    known = [n for n in shape if not (isinstance(n, int) and n == -1)]
    return [size // prod(known) if isinstance(n, int) and n == -1 else n for n in shape]


def _view(buffer: Buffer, *shape: Any, layout: Any = None) -> Buffer:
    if len(shape) == 1 and not isinstance(shape[0], int | Expr | tuple | list):
        return _own_view(buffer, *shape)
    extents = as_sequence(shape[0]) if len(shape) == 1 else shape or buffer.shape
    if any(isinstance(n, int) and n == -1 for n in extents):
        extents = _inferred(extents, prod(buffer.shape))
    if isinstance(layout, Strided):
        return T.decl_buffer(
            extents, buffer.dtype, storage_of(buffer), **placement(extents, layout)
        )
    if layout is None and (strides := _split_strides(buffer, extents)):
        return T.decl_buffer(extents, buffer.dtype, storage_of(buffer), strides=strides)
    return _own_view(buffer, extents, layout=layout)


def _split_strides(buffer: Buffer, shape: Sequence[Any]) -> list[Any] | None:
    """Those of `shape`, if it only splits the dimensions of a buffer with run-time strides."""
    if not any(isinstance(each, Expr) for each in buffer.strides):
        return None
    left, strides = list(shape), []
    for extent, stride in zip(buffer.shape[::-1], buffer.strides[::-1], strict=True):
        taken: Any = 1
        while left and (constant(taken - extent) != 0 or constant(left[-1]) == 1):
            strides.append(stride * taken)
            taken *= left.pop()
        if constant(taken - extent) != 0:
            return None
    return None if left else strides[::-1]


def _offset_of(buffer: Buffer, indices: Sequence[Value], layout: TileLayout | None) -> Any:
    if layout is None:
        return sum(i * stride for i, stride in zip(indices, buffer.strides, strict=True))
    return layout.apply(*indices, shape=buffer.shape).get("m", 0)  # type: ignore[arg-type]


def _access_ptr(
    buffer: Buffer,
    access_mask: str | int,
    ptr_type: object = "handle",
    content_lanes: int = 1,
    offset: Value = 0,
    extent: object = None,
) -> Expr:
    """The address of the storage's element `offset`. The compiler needs no mask and no extent."""
    if isinstance(access_mask, str) and not set(access_mask) <= set("rw"):
        raise CompileError(f"{access_mask!r} is not an access mask", fix='use "r", "w" or "rw"')
    return moved(storage_of(buffer), buffer.dtype, offset)


def _type_of(value: Expr) -> PrimType | PointerType:
    if is_pointer(value):
        return PointerType(PrimType("void"), value.dtype.removesuffix(" pointer"))
    return PrimType(value.dtype)


def _value_of(number: Expr) -> float:
    for known in (number._formula.constant, number._formula.float_constant):
        if known is not None:
            return known
    raise CompileError(f"{number} is not a constant, so it has no .value")


def extend_classes() -> None:
    additions: dict[type, dict[str, Any]] = {
        Region: {
            "chunk": _chunk,
            "sub": property(lambda tile: _Indexer(partial(_sub, tile))),
            "tile": _tile,
        },
        Buffer: {
            "access_ptr": _access_ptr,
            "elem_offset": 0,
            "elem_offset_of": lambda self, indices: _offset_of(self, indices, self.layout),
            "view": _view,
            "with_dtype": _own_view,
        },
        Expr: {"astype": T.cast, "ty": property(_type_of), "value": property(_value_of)},
    }
    for owner, members in additions.items():
        for name, member in members.items():
            setattr(owner, name, member)
