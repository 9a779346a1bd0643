"""TIRx's reductions, in which layouts can say what the axes do not."""

from __future__ import annotations

from collections.abc import Callable
from math import prod
from typing import Any

from warpwright import lang as T
from warpwright._frontend.buffers import Buffer, Region, as_sequence
from warpwright._frontend.values import frozen
from warpwright._tirx.buffers import with_unit_dimensions
from warpwright._tirx.layouts import storage, with_shard
from warpwright.lang._warps import COMBINERS
from warpwright.layout import Iter, TileLayout, laneid, m


def reduce(
    op: str, is_of_warp: bool, own: Callable[..., None], dst: Any, src: Any, axes: Any = -1,
    accum: bool = False, **options: Any,
) -> None:  # fmt: skip
    if all(isinstance(each, Buffer) and each.scope == "local" for each in (dst, src)):
        if is_of_warp and (width := _lanes_to_combine(dst, src)):
            return _across_lanes(op, dst, src, width, accum)
        if _keeps_lanes(dst, src, axes):
            across = options.pop("thread_reduce", False)
            return own(*_by_lanes(dst, src, across), accum, **options)
    own(dst, with_unit_dimensions(src) if isinstance(src, Region) else src, axes, accum, **options)


def _layout_of(tile: Buffer) -> TileLayout:
    assert tile.layout is not None, "registers always have one"
    return tile.layout.canonicalize()


def _lanes_to_combine(dst: Buffer, src: Buffer) -> int:
    """Where `dst` is `src` with a run of lanes as copies, TIRx reduces those, whatever the axes."""
    copies = _layout_of(dst).replica
    if len(copies) != 1 or copies[0][1:] != (1, laneid):
        return 0
    return copies[0].extent if prod(src.shape) == prod(dst.shape) * copies[0].extent else 0


def _across_lanes(op: str, dst: Buffer, src: Buffer, width: int, accum: bool) -> None:
    given, results = src.local(), dst.local()
    totals = [frozen(T.warp_reduce(given[i], op, width)) for i in _registers_of(src)]
    for i, total in zip(_registers_of(dst), totals, strict=True):
        results[i] = COMBINERS[op](results[i], total) if accum else total


def _registers_of(tile: Buffer) -> list[int]:
    own = storage(_layout_of(tile))
    return [own.apply(i).get(m, 0) for i in range(own.size())]


def _rows_and_columns(tile: Buffer) -> tuple[list[Iter], list[Iter]]:
    """The digits of its last dimension, after those of the others."""
    grouped, ends = _layout_of(tile).group(tile.shape)
    return list(grouped.shard[: ends[-2]]), list(grouped.shard[ends[-2] :])


def _keeps_lanes(dst: Buffer, src: Buffer, axes: Any) -> bool:
    """Whether `dst` has a column for each lane that shares a row of `src`."""
    rank = len(src.shape)
    if [axis % rank for axis in as_sequence(axes)] != [rank - 1] or len(dst.shape) != rank:
        return False
    lanes = [each for each in _rows_and_columns(src)[1] if each.axis != m]
    return bool(lanes) and dst.shape[:-1] == src.shape[:-1] and _rows_and_columns(dst)[1] == lanes


def _by_lanes(dst: Buffer, src: Buffer, across: bool) -> tuple[Buffer, Buffer, int]:
    """Operands and an axis that give each of those lanes its own part's result or, `across` them,
    the whole row's."""
    if across:
        rows, lanes = _rows_and_columns(dst)
        own = _layout_of(dst)
        shared = TileLayout.from_iters(rows, [*own.replica, *lanes], own.offset)
        return dst.view(dst.shape[:-1] or 1, layout=shared), src, -1
    rows, columns = _rows_and_columns(src)
    apart = with_shard(_layout_of(src), rows + sorted(columns, key=lambda each: each.axis == m))
    return dst, src.view(*dst.shape, src.shape[-1] // dst.shape[-1], layout=apart), -1
