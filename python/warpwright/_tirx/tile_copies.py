"""TIRx's options for `Tx.copy` and `Tx.copy_async`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from warpwright import _compiler
from warpwright import lang as T
from warpwright._base.errors import CompileError
from warpwright._frontend.buffers import Buffer, Region
from warpwright._frontend.flow import when
from warpwright._frontend.loops import expand_loops_over
from warpwright._frontend.values import Expr, Value, frozen
from warpwright._tirx.absent import lacking
from warpwright._tirx.intrinsics import copies
from warpwright._tirx.intrinsics.operands import (
    POLICIES,
    constant,
    in_cluster,
    multicast_mask,
    only_if,
)
from warpwright._tirx.tile_products import on_half_the_lanes

_Operation = Callable[..., None]

# These choose among instructions that move the same data, as the layouts do here.
_HINTS = (
    "cache", "direct", "l1_evict", "l2_evict", "mbarrier_addr", "multicast", "prefetch_size",
    "shape", "vec_len",
)  # fmt: skip
_BY_LAYOUT = "vec_", "fallback", "smem->tmem", "tmem<->local"


def _without_hints(options: dict[str, Any]) -> dict[str, Any]:
    is_hint = (options.get("dispatch") or "").startswith(_BY_LAYOUT)
    return {
        k: v for k, v in options.items() if k not in _HINTS and not (k == "dispatch" and is_hint)
    }


def copy(own: _Operation, dst: Any, src: Any, **options: Any) -> None:
    layout = dst._buffer.layout if isinstance(dst, Region) and dst.scope == "local" else None
    if layout is not None and not layout.has_thread_axes():
        own = T.tile.thread.copy  # whatever the scope, each thread fills its own
    own(dst, src, **_without_hints(options))


def copy_async(
    own: _Operation, dst: Any, src: Any, *, predicate: Value | None = None, fill_mode: str = "",
    src_selector: Sequence[tuple[Value, Buffer]] | None = None, **options: Any,
) -> None:  # fmt: skip
    if predicate is not None and fill_mode:
        return _copy_or_clear(own, dst, src, predicate, fill_mode)
    start = partial(own, **_translated(_without_hints(options)))
    with only_if(predicate):
        _from_first_that_holds(start, dst, src, src_selector or ())


def _translated(options: dict[str, Any]) -> dict[str, Any]:
    if (fill := options.pop("oob", None)) not in (None, "zero"):
        raise CompileError(lacking(f"oob={fill!r}"))
    if isinstance(promotion := options.get("tensormap_l2_promotion"), str):
        width = promotion.removeprefix("L2::").removesuffix("B")
        options["tensormap_l2_promotion"] = "0" if width == "none" else width
    if not isinstance(hint := options.get("cache_hint"), str):
        hint = next((name for name, bits in POLICIES.items() if bits == constant(hint)), None)
    if options.get("mbar") is not None:
        options["mbar"] = in_cluster(options["mbar"])
    if (element := options.pop("tma_dtype", None)) is not None:
        if element not in ("tf32", "tfloat32"):
            raise CompileError(lacking(f"tma_dtype={element!r}"))
        options["tf32"] = True
    return options | {
        "cache_hint": hint or None,
        "cta_mask": multicast_mask(options.get("cta_mask")),
    }


def _from_first_that_holds(
    start: _Operation, dst: Any, src: Any, others: Sequence[tuple[Value, Buffer]]
) -> None:
    """Each of `others` is a condition, and a buffer to read in place of that of `src`."""
    if not others:
        return start(*_as_hardware_sees(dst, src))
    holds = frozen(T.bool(others[0][0]))
    other = others[0][1]
    with when(holds):
        start(*_as_hardware_sees(dst, Region(other._buffer, src._starts, src._extents, src._free)))
    with when(~holds):
        _from_first_that_holds(start, dst, src, others[1:])


def _as_hardware_sees(dst: Any, src: Any) -> tuple[Any, Any]:
    if not (isinstance(src, Region) and isinstance(dst, Region)):
        return dst, src
    is_alike = _compiler.bits_of(src.dtype) == _compiler.bits_of(dst.dtype)
    if src.dtype != dst.dtype and is_alike and "int" in src.dtype:  # TIRx copies plain bits
        retyped = Buffer(src._buffer).view(dst.dtype)
        src = Region(retyped._buffer, src._starts, src._extents, src._free)
    if "local" in (dst.scope, src.scope):
        registers = dst if dst.scope == "local" else src
        expand_loops_over([each._formula for each in registers._starts if isinstance(each, Expr)])
        return on_half_the_lanes(dst), on_half_the_lanes(src)
    return dst, src


def _copy_or_clear(own: _Operation, dst: Region, src: Region, holds: Value, fill_mode: str) -> None:
    if own is not T.tile.thread.copy_async or dst.nbytes not in (4, 8, 16):
        raise CompileError("fill_mode= takes one thread's copy of 4, 8 or 16 bytes")
    where = T.address_of(dst), T.address_of(src)
    copies.cp_async(*where, dst.nbytes, predicate=holds, fill_mode=fill_mode)
