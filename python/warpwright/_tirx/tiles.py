"""`Tx`, with the operands and operations that only TIRx has."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial, wraps
from math import prod
from typing import Any

from warpwright import lang as T
from warpwright._frontend.buffers import Region
from warpwright._tirx import tile_copies, tile_products, tile_reductions
from warpwright.lang._warps import COMBINERS

_Operation = Callable[..., None]


def operations(scope: object) -> dict[str, Any]:
    """The tile operations of `Tx.warp` or another scope, by name."""
    own: dict[str, _Operation] = vars(scope)
    adapters: dict[str, Callable[..., Any]] = {
        "copy": tile_copies.copy,
        "copy_async": tile_copies.copy_async,
        "gemm_async": tile_products.gemm_async,
        "zero": _zero,
        **{op: partial(tile_reductions.reduce, op, scope is T.tile.warp) for op in COMBINERS},
        **dict.fromkeys(("exp", "exp2", "log2", "sqrt", "reciprocal"), _in_place_unless_told),
    }
    adapted = {name: wraps(own[name])(partial(each, own[name])) for name, each in adapters.items()}
    of_warps = {"gemm": tile_products.warp_gemm, "permute_layout": permute_layout}
    return own | adapted | (of_warps if scope is T.tile.warp else {})


def _zero(own: _Operation, dst: object, src: object = None, **options: object) -> None:
    own(dst, **options)


def _in_place_unless_told(
    own: _Operation, dst: Any, src: Any = None, *args: Any, **options: Any
) -> None:
    own(dst, dst if src is None else src, *args, **options)


def _element(tile: Region, number: Any) -> tuple[Any, ...]:
    """The indices of the element that is `number` in row-major order."""
    return tuple(number // prod(tile.shape[d + 1 :]) % n for d, n in enumerate(tile.shape))


@T.inline
def permute_layout(dst: Region, src: Region) -> None:
    """A warp copies a tile to another layout, which may lie over the same memory."""
    size = prod(src.shape)
    assert prod(dst.shape) == size, "permute_layout takes tiles of one size"
    held = T.alloc_local((T.ceildiv(size, 32),), src.dtype)
    for i in T.unroll(held.shape[0]):
        if 32 * i + T.lane_id() < size:
            held[i] = src[_element(src, 32 * i + T.lane_id())]
    T.cuda.warp_sync()
    for i in T.unroll(held.shape[0]):
        if 32 * i + T.lane_id() < size:
            dst[_element(dst, 32 * i + T.lane_id())] = held[i]
    T.cuda.warp_sync()
