"""TIRx's shuffles, reductions and atomics, in terms of `T.ptx`."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from warpwright import lang as T
from warpwright._frontend.flow import when
from warpwright._frontend.values import Expr, Value, frozen
from warpwright.lang._warps import COMBINERS, power_of_two, shuffle, warp_reduce


def _shuffle(
    mode: Any, mask: Value, value: Value, lane: Value, width: int = 32, warp_size: int = 32
) -> Expr:
    return shuffle(mode, mask, value, lane, width)


def cta_reduce(value: Value, op: str, num_warps: int, scratch: Expr) -> Any:
    """Combines every thread's value, through `num_warps` elements of shared memory."""
    total = frozen(warp_reduce(value, op))
    partials = T.decl_buffer((power_of_two("num_warps", num_warps),), total.dtype, scratch)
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
    "__shfl_sync": partial(_shuffle, "idx"),
    "atomic_add": partial(T.ptx.atom, "add"),
    "ballot_sync": T.ptx.ballot_sync,
    "cta_reduce": cta_reduce,
    "thread_fence": partial(T.ptx.fence.acq_rel, "gpu"),
    "warp_reduce": warp_reduce,
    **{f"cta_{op}": _specialized(cta_reduce, op) for op in COMBINERS},
    **{f"warp_{op}": _specialized(warp_reduce, op) for op in COMBINERS},
}
