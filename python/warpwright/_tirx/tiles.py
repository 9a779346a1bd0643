"""`Tx`, with the operands and operations that only TIRx has."""

from __future__ import annotations

from collections.abc import Callable
from functools import wraps
from typing import Any

from warpwright import lang as T
from warpwright._frontend.buffers import Buffer, Region
from warpwright._tirx.buffers import with_unit_dimensions


def operations(scope: object) -> dict[str, Any]:
    """The tile operations of `Tx.warp` or another scope, by name."""
    own: dict[str, Callable[..., None]] = vars(scope)

    @wraps(own["copy"])
    def copy(*args: object, vec_len: object = None, **options: object) -> None:
        own["copy"](*args, **options)  # the layouts decide the width

    @wraps(own["copy_async"])
    def copy_async(dst: Any, src: Any, *args: object, **options: Any) -> None:
        if isinstance(promotion := options.get("tensormap_l2_promotion"), str):
            options["tensormap_l2_promotion"] = promotion.removeprefix("L2::").removesuffix("B")
        own["copy_async"](dst, _as_scales(src, dst), *args, **options)

    more: dict[str, Any] = {"permute_layout": permute_layout} if scope is T.tile.warp else {}
    more |= {name: _reduction(own[name]) for name in ("sum", "max", "min")}
    return own | {"copy": copy, "copy_async": copy_async} | more


def _as_scales(src: object, dst: object) -> object:
    """TIRx copies plain bytes into scale factors."""
    if not (isinstance(src, Region) and isinstance(dst, Region)):
        return src
    if (src.dtype, dst.scope) != ("uint8", "tmem") or not dst.dtype.startswith("float8"):
        return src
    return Region(Buffer(src._buffer).view(dst.dtype)._buffer, src._starts, src._extents, src._free)


@T.inline
def permute_layout(dst: Region, src: Region) -> None:
    """A warp copies a vector to another layout, which may lie over the same memory."""
    assert len(src.shape) == 1, "permute_layout takes vectors"
    assert dst.shape[0] == src.shape[0], "permute_layout takes vectors of one length"
    held = T.alloc_local((T.ceildiv(src.shape[0], 32),), src.dtype)
    for i in T.unroll(held.shape[0]):
        if 32 * i + T.lane_id() < src.shape[0]:
            held[i] = src[32 * i + T.lane_id()]
    T.cuda.warp_sync()
    for i in T.unroll(held.shape[0]):
        if 32 * i + T.lane_id() < src.shape[0]:
            dst[32 * i + T.lane_id()] = held[i]
    T.cuda.warp_sync()


def _reduction(own: Callable[..., None]) -> Callable[..., None]:
    @wraps(own)
    def reduction(dst: object, src: object, *args: object, **options: object) -> None:
        own(dst, with_unit_dimensions(src) if isinstance(src, Region) else src, *args, **options)

    return reduction
