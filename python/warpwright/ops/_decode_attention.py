"""`ops.decode_attention`: checks a call, and launches the kernel that suits it."""

from __future__ import annotations

from functools import cache
from itertools import count
from numbers import Integral
from operator import is_
from random import SystemRandom
from typing import Any, NamedTuple

from warpwright._base import devices
from warpwright._base.errors import ArgumentError
from warpwright._jit.compile import compile
from warpwright._launch.compiled import CompiledKernel
from warpwright.kernels.attention import tasks
from warpwright.kernels.attention.decode import kernel, merge
from warpwright.ops import _arrays, _decode_tiling, _heads
from warpwright.ops._decode_tiling import Problem, Tiling
from warpwright.ops._plans import Plans

_OP = "decode_attention"
# A new one for each call, since one that is interrupted leaves its marks in freed memory.
_marks = count(1 + SystemRandom().getrandbits(merge.MARK_BITS - 1))


class _Plan(NamedTuple):
    kernel: CompiledKernel
    workspace_size: int
    scalars: tuple[float, ...]
    footprints: _arrays.Footprints | None  # if the kernel can write to an `out` like this one


_plans = Plans[_Plan]()


def decode_attention(
    q: Any,
    k: Any,
    v: Any,
    lengths: Any = None,
    page_table: Any = None,
    *,
    scale: float | None = None,
    window: int | None = None,
    return_lse: bool = False,
    out: Any = None,
    target: str | None = None,
) -> Any:
    """Causal attention of each sequence's last few positions over its KV cache.

    Args:
        q: [batch, queries, heads, dim]. The queries' own keys are the last in the cache.
        k: [batch, capacity, kv heads, dim] or, if paged, [pages, page size, kv heads, dim].
        v: As k.
        lengths: int32 [batch], the keys in each sequence. By default, all that there is room for.
        page_table: int32 [batch, most pages], each sequence's pages in order.
        scale: Of the scores; by default `dim ** -0.5`.
        window: A query sees this many keys at most, its own included.
        return_lse: Also gives the scores' log-sum-exp, float32 [batch, heads, queries].
        out: Where to write the result, which has the shape of q.
        target: What NumPy arrays and CPU tensors are simulated as.
    """
    arrays = q, k, v, lengths, page_table
    key, plan = _plans.find((*arrays, out), (scale, window, return_lse, target))
    if plan is None:
        _heads.check_heads(_OP, q, k, v, out, is_paged=page_table is not None)
        _check_tables(q, lengths, page_table)
        q, k, v = map(_heads.readable, (q, k, v))
        lengths, page_table = (x if x is None else _arrays.plain(x) for x in (lengths, page_table))
        inputs = q, k, v, lengths, page_table
        plan = _plan(inputs, out, scale, window, bool(return_lse), target)
        if plan is not None and all(map(is_, arrays, inputs)):
            _plans.keep(key, plan)

    batch, queries, heads, _ = shape = q.shape
    tables = [table for table in (lengths, page_table) if table is not None]
    is_direct = plan and plan.footprints and not plan.footprints.overlap((q, k, v, *tables), out)
    result = out if is_direct else _arrays.empty(shape, like=q)
    lse = [_arrays.empty((batch, heads, queries), q, "float32")] if return_lse else []
    if plan is not None:
        workspace = _arrays.empty((plan.workspace_size,), q, "float32")
        plan.kernel(q, k, v, result, workspace, next(_marks), *plan.scalars, *tables, *lse)
    if out is not None and not is_direct:
        out[...] = result
        result = out
    return (result, *lse) if return_lse else result


def _check_tables(q: Any, lengths: Any, page_table: Any) -> None:
    for name, table, rank in (("lengths", lengths, 1), ("page_table", page_table, 2)):
        if table is None:
            continue
        _arrays.check_together(_OP, q=q, **{name: table})
        _arrays.check_dtype(_OP, name, table, ("int32",))
        if table.ndim != rank or len(table) != len(q):
            raise ArgumentError(
                f"{_OP}: {name} has shape {tuple(table.shape)}, but must be "
                f"[batch{', most pages' * (rank - 1)}], and the batch of q is {len(q)}"
            )


def _checked_window(window: object) -> int:
    if window is None:
        return int(tasks.MAX_LENGTH)
    if not isinstance(window, Integral) or int(window) < 1:
        raise ArgumentError(f"{_OP}: window is {window!r}, but must be a positive integer")
    return min(int(window), int(tasks.MAX_LENGTH))


def _plan(
    inputs: tuple[Any, ...],
    out: Any,
    scale: float | None,
    window: int | None,
    has_lse: bool,
    target: str | None,
) -> _Plan | None:
    """None if there is nothing to do."""
    q, k, _, lengths, page_table = inputs
    batch, queries, heads, dim = q.shape
    _, page_size, kv_heads, _ = k.shape
    scale, window = _heads.checked_scale(_OP, scale, dim), _checked_window(window)
    gpu = devices.gpu_of((q,))
    target = _arrays.choose_target(_OP, gpu, target)
    if 0 in q.shape:
        return None

    is_listed, is_paged = lengths is not None, page_table is not None
    capacity = page_size * page_table.shape[1] if is_paged else page_size
    rows = queries * heads // kv_heads
    keys, sm_count = min(capacity, window + queries - 1), _arrays.sm_count(gpu)
    problem = Problem(batch, keys, kv_heads, rows, dim, is_paged, target, sm_count)
    tiling, shares = _decode_tiling.choose(problem, gpu)
    is_direct = out is not None and _heads.has_aligned_rows(out)
    return _Plan(
        _kernel(target, _arrays.dtype_of(q), dim, tiling, is_listed, is_paged, has_lse),
        _decode_tiling.workspace_size(problem, tiling, shares),
        (shares, capacity, window, scale),
        _arrays.Footprints([x for x in inputs if x is not None], out) if is_direct else None,
    )


@cache
def _kernel(
    target: str,
    dtype: str,
    dim: int,
    tiling: Tiling,
    is_listed: bool,
    is_paged: bool,
    has_lse: bool,
) -> CompiledKernel:
    specialized = kernel.decode.specialize(
        dtype=dtype,
        dim=dim,
        **tiling._asdict(),
        length_of=kernel.listed_length if is_listed else None,
        page_of=kernel.listed_page if is_paged else None,
        lse=tasks.with_lse if has_lse else None,
    )
    return compile(specialized, target)
