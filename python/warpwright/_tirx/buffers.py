"""The methods and attributes that only TIRx's buffers and expressions have."""

from __future__ import annotations

from dataclasses import dataclass
from operator import index
from typing import Any

from warpwright._base.errors import CompileError
from warpwright._frontend.buffers import Buffer, Region
from warpwright._frontend.kernels import moved
from warpwright._frontend.values import Expr, Value, is_pointer
from warpwright._tirx.spellings import PointerType, PrimType


class Part(Region):
    """What `B.sub[...]` gives: a tile whose fixed dimensions are gone for good."""

    def __init__(self, tile: Region, dimensions: list[int] | None = None) -> None:
        super().__init__(tile._buffer, tile._starts, tile._extents, tile._free)
        self._dimensions = dimensions or list(tile._free)

    def _part(self, key: Any) -> Part:
        return Part(super()._part(key), self._dimensions)


def with_unit_dimensions(tile: Region) -> Region:
    """As TIRx sees a slice, in which an index leaves a dimension of one element."""
    dimensions = tile._dimensions if isinstance(tile, Part) else range(len(tile._starts))
    return Region(tile._buffer, tile._starts, tile._extents, dimensions)


@dataclass(frozen=True)
class _Indexer:
    tile: Region

    def __getitem__(self, key: Any) -> Part:
        tile, keys, shape = self.tile, [], []
        given = key if isinstance(key, tuple) else (key,)
        if not any(isinstance(each, slice) and each.step not in (None, 1) for each in given):
            return Part(tile._part(key))
        if not isinstance(tile, Buffer) or len(given) > len(tile.shape):
            raise CompileError(
                "a step takes a whole buffer, and an index for each dimension at most"
            )
        # Every s-th element is one column of the dimension seen as rows of s.
        for each, extent in zip(given, tile.shape, strict=False):
            step = index(each.step) if isinstance(each, slice) and each.step is not None else 1
            if step == 1:
                shape.append(extent)
                keys.append(each)
                continue
            start = index(each.start or 0)
            if each.stop is not None or not 0 <= start < step or index(extent) % step:
                raise CompileError(f"`a::s` needs 0 <= a < s, no end, and s to divide {extent}")
            shape += [extent // step, step]
            keys += [slice(None), start]
        return Part(tile.view([*shape, *tile.shape[len(given) :]])._part(tuple(keys)))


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
    return moved(buffer.data, buffer.dtype, offset)


def _type_of(value: Expr) -> PrimType | PointerType:
    if is_pointer(value):
        return PointerType(PrimType("void"), value.dtype.removesuffix(" pointer"))
    return PrimType(value.dtype)


def extend_classes() -> None:
    Region.sub = property(_Indexer)  # type: ignore[attr-defined]
    Buffer.access_ptr = _access_ptr  # type: ignore[attr-defined]
    Expr.ty = property(_type_of)  # type: ignore[attr-defined]
