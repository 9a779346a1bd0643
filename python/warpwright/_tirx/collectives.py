"""TIRx's shuffles, reductions and atomics, in terms of `T.ptx`."""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

from warpwright import _compiler
from warpwright import lang as T
from warpwright._errors import CompileError
from warpwright._frontend.loops import when
from warpwright._frontend.values import Expr, Value, frozen, node

_COMBINERS: dict[str, Callable[[Any, Any], Any]] = {"sum": operator.add, "max": T.max, "min": T.min}


def _power_of_two(name: str, value: Any) -> int:
    if operator.index(value) not in (1, 2, 4, 8, 16, 32):
        raise CompileError(f"{name} is {value}, but must be a power of two, at most 32")
    return operator.index(value)


def _shuffle(
    mode: Any, mask: Value, value: Value, lane: Value, width: int = 32, warp_size: int = 32
) -> Expr:
    """Shuffles a value of any size, within each run of `width` lanes."""
    clamp = (32 - _power_of_two("width", width)) << 8 | (0 if mode == "up" else 31)
    given = Expr(_compiler.literal(node(value), None))

    def moved(word: Expr) -> Any:
        return T.ptx.shfl_sync(mode, word, lane, clamp, mask)

    if given.dtype == "bool":
        return T.bool(moved(T.uint32(given)))
    bits = _compiler.bits_of(given.dtype)
    if bits <= 32:
        word = T.uint32(T.reinterpret(f"uint{bits}", given))
        return T.reinterpret(given.dtype, T.cast(moved(word), f"uint{bits}"))
    words = T.reinterpret(f"uint32x{bits // 32}", given)
    return T.reinterpret(given.dtype, T.vector(*(moved(words[i]) for i in range(bits // 32))))


def warp_reduce(value: Value, op: str, width: int = 32) -> Any:
    """Combines the values of each run of `width` lanes, and gives all of them the result."""
    if op not in _COMBINERS:
        raise CompileError(f"there is no reduction {op!r}", fix="choose from sum, max, min")
    for step in reversed(range(_power_of_two("width", width).bit_length() - 1)):
        value = frozen(value)
        value = _COMBINERS[op](value, _shuffle("bfly", 0xFFFFFFFF, value, 1 << step))
    return value


def cta_reduce(value: Value, op: str, num_warps: int, scratch: Expr) -> Any:
    """Combines every thread's value, through `num_warps` elements of shared memory."""
    total = frozen(warp_reduce(value, op))
    partials = T.decl_buffer((_power_of_two("num_warps", num_warps),), total.dtype, scratch)
    thread = T.cuda.thread_rank()
    with when(thread % 32 == 0):
        partials[thread // 32] = total
    T.cuda.cta_sync()
    result = frozen(warp_reduce(partials[thread % num_warps], op, num_warps))
    T.cuda.cta_sync()  # so that the caller may use the scratch again at once
    return result


def _specialized(reduction: Callable[..., Any], op: str) -> Callable[..., Any]:
    return lambda value, *args, **options: reduction(value, op, *args, **options)


SHUFFLES = {
    "tvm_warp_shuffle": partial(_shuffle, "idx"),
    "tvm_warp_shuffle_up": partial(_shuffle, "up"),
    "tvm_warp_shuffle_down": partial(_shuffle, "down"),
    "tvm_warp_shuffle_xor": partial(_shuffle, "bfly"),
}

CUDA = {
    "atomic_add": partial(T.ptx.atom, "add"),
    "ballot_sync": T.ptx.ballot_sync,
    "cta_reduce": cta_reduce,
    "thread_fence": partial(T.ptx.fence.acq_rel, "gpu"),
    "warp_reduce": warp_reduce,
    **{f"cta_{op}": _specialized(cta_reduce, op) for op in _COMBINERS},
    **{f"warp_{op}": _specialized(warp_reduce, op) for op in _COMBINERS},
}
