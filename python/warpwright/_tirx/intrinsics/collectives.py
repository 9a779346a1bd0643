"""TIRx's shuffles, votes and reductions."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from warpwright import lang as T
from warpwright._frontend.flow import when
from warpwright._frontend.values import Expr, Value, frozen
from warpwright._tirx.intrinsics.table import spelled
from warpwright.lang._warps import COMBINERS, power_of_two, shuffle, warp_reduce


def _shuffle(
    mode: Any, mask: Value, value: Any, lane: Value, width: int = 32, warp_size: int = 32
) -> Expr:
    return shuffle(mode, mask, value[0] if isinstance(value, T.Tile) else value, lane, width)


@spelled("cuda.cta_reduce")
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


def _redux(op: str, mask: Value, value: Value) -> Any:
    text = f"redux.sync.{op}.u32 %0, %1, %2;"
    return T.ptx.inline(text, T.uint32(value), T.uint32(mask), return_type="uint32", volatile=True)


def _cta_vote(op: str, cond: Value) -> Expr:
    T.cuda.warp_sync()
    text = f"bar.red.{op}.pred %0, 0, %1;"
    return T.int32(T.ptx.inline(text, T.bool(cond), return_type="bool", volatile=True))


@spelled("cuda.__activemask")
def active_lanes() -> Any:
    return T.ptx.inline("activemask.b32 %0;", return_type="uint32", volatile=True)


for _name, _mode in (("", "idx"), ("_up", "up"), ("_down", "down"), ("_xor", "bfly")):
    spelled(f"cuda.__shfl{_name}_sync")(partial(_shuffle, _mode))
for _op in COMBINERS:
    spelled(f"cuda.cta_{_op}")(_specialized(cta_reduce, _op))
    spelled(f"cuda.warp_{_op}")(_specialized(warp_reduce, _op))
spelled("cuda.warp_reduce")(warp_reduce)
spelled("cuda.ballot_sync")(T.ptx.ballot_sync)
spelled("cuda.reduce_add_sync_u32")(partial(_redux, "add"))
spelled("cuda.reduce_min_sync_u32")(partial(_redux, "min"))
spelled("cuda.syncthreads_and")(partial(_cta_vote, "and"))
spelled("cuda.syncthreads_or")(partial(_cta_vote, "or"))
