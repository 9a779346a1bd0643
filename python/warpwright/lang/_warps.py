"""Reductions and scans over the lanes of a warp, all of which must take part."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any, TypeGuard

from warpwright import _compiler
from warpwright._base.errors import CompileError
from warpwright._frontend.values import Expr, Value, cast, frozen, node
from warpwright.lang import _arithmetic as base
from warpwright.lang._instructions import ptx
from warpwright.lang._threads import lane_id

COMBINERS: dict[str, Callable[[Any, Any], Any]] = {
    "sum": operator.add,
    "max": base.max,
    "min": base.min,
}
ALL_LANES = 0xFFFFFFFF


def power_of_two(name: str, value: Any) -> int:
    if operator.index(value) not in (1, 2, 4, 8, 16, 32):
        raise CompileError(f"{name} is {value}, but must be a power of two, at most 32")
    return operator.index(value)


def shuffle(mode: Any, mask: Value, value: Value, lane: Value, width: int = 32) -> Expr:
    """Shuffles a value of any size, within each run of `width` lanes."""
    clamp = (32 - power_of_two("width", width)) << 8 | (0 if mode == "up" else 31)
    given = Expr(_compiler.literal(node(value), None))

    def moved(word: Expr) -> Expr:
        other: Expr = ptx.shfl_sync(mode, word, lane, clamp, mask)
        return other

    if given.dtype == "bool":
        return cast(moved(cast(given, "uint32")), "bool")
    bits = _compiler.bits_of(given.dtype)
    if bits <= 32:
        word = cast(base.reinterpret(f"uint{bits}", given), "uint32")
        return base.reinterpret(given.dtype, cast(moved(word), f"uint{bits}"))
    words = base.reinterpret(f"uint32x{bits // 32}", given)
    return base.reinterpret(given.dtype, base.vector(*(moved(words[i]) for i in range(bits // 32))))


def _combiner(op: str) -> Callable[[Any, Any], Any]:
    if op not in COMBINERS:
        raise CompileError(f"there is no reduction {op!r}", fix="choose from sum, max, min")
    return COMBINERS[op]


def _is_narrow_sum(value: Value, op: str) -> TypeGuard[Expr]:
    """Those are added in float32, and rounded once."""
    return op == "sum" and isinstance(value, Expr) and value.dtype in ("float16", "bfloat16")


def warp_reduce(value: Value, op: str, width: int = 32) -> Any:
    """The "sum", "max" or "min" of each run of `width` lanes, given to all of them."""
    if _is_narrow_sum(value, op):
        return cast(warp_reduce(cast(value, "float32"), op, width), value.dtype)
    combine = _combiner(op)
    for step in reversed(range(power_of_two("width", width).bit_length() - 1)):
        value = frozen(value)
        value = combine(value, shuffle("bfly", ALL_LANES, value, 1 << step))
    return value


def warp_scan(value: Value, op: str) -> Any:
    """The "sum", "max" or "min" of this lane and those below it."""
    if _is_narrow_sum(value, op):
        return cast(warp_scan(cast(value, "float32"), op), value.dtype)
    combine = _combiner(op)
    for distance in (1, 2, 4, 8, 16):
        value = frozen(value)
        below = shuffle("up", ALL_LANES, value, distance)
        value = base.if_then_else(lane_id() >= distance, combine(below, value), value)
    return value
