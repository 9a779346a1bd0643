"""`ops.attention`: checks a call, and picks a kernel for it."""

from __future__ import annotations

from functools import lru_cache
from math import gcd, inf
from numbers import Integral
from operator import is_
from typing import Any, NamedTuple

from warpwright._base import devices
from warpwright._base.errors import ArgumentError
from warpwright.kernels.attention import blackwell, hopper, masks, sequences, tasks
from warpwright.ops import _arrays, _heads, _tuning
from warpwright.ops._epilogues import function_arguments, own_arrays
from warpwright.ops._plans import Plans
from warpwright.ops._specialized import Specialized

_OP = "attention"
_MOST_PACKED = 16  # heads in a tile, since a warp stores 16 rows

# The rule's choice, and then what `warpwright bench --tune` also tries. On Hopper, a small head has
# more softmax for each MMA, so needs a third warpgroup to hide it. A large one fills shared memory.
_HOPPER_TILINGS: dict[int, list[dict[str, int]]] = {
    64: [{"warpgroups": 3, "stages": 3}, {"stages": 3}, {"block": 192}],
    128: [{}, {"block": 64, "stages": 4}, {"block": 160, "query_stages": 1}],
    256: [{"block": 64, "query_stages": 1}],
}
_BLACKWELL_TILINGS = [{}, {"emulated": 0}, {"emulated": 4}]


class _Problem(NamedTuple):
    """What a tuned choice is remembered for. Lengths count by their number of bits."""

    dtype: str
    dim: int
    pack: int
    is_causal: bool
    query_bits: int
    key_bits: int


class _Plan(NamedTuple):
    kernel: Specialized | None  # None if there are no queries, or no keys
    scalars: tuple[float, ...]
    footprints: _arrays.Footprints | None  # if the kernel can write to an `out` like this one


_plans = Plans[_Plan]()


def attention(
    q: Any,
    k: Any,
    v: Any,
    causal: bool = False,
    scale: float | None = None,
    return_lse: bool = False,
    *,
    window: int | tuple[int | None, int | None] | None = None,
    query_starts: Any = None,
    key_starts: Any = None,
    score: Any = None,
    mask: Any = None,
    out: Any = None,
    target: str | None = None,
    **arguments: Any,
) -> Any:
    """`softmax(scale * q @ k.T) @ v` for each head. A query that sees no key gives zeros.

    Args:
        q: [batch, queries, heads, dim], in float16 or bfloat16, with a dim of 64, 128 or 256.
        k: [batch, keys, kv heads, dim]. Neighbouring heads of q share each of its heads.
        v: As k.
        causal: A query sees no later key. The last query stands at the last key.
        scale: Of the scores; by default `dim ** -0.5`.
        return_lse: Also gives the scores' log-sum-exp, float32 [batch, heads, queries].
        window: A query sees only keys that are fewer than this many places away or, for a pair,
            at most that many before and after it. In a pair, None is no limit.
        query_starts: int32 [sequences + 1], the row at which each packed sequence starts, and
            then the last one's end. No array has a batch dimension then.
        key_starts: The same for k and v; by default `query_starts`.
        score: `score(value, batch, head, query, key)`, an inline function, replaces a scaled score.
        mask: `mask(batch, head, query, key)`, an inline function, says whether a key is seen.
        out: Where to write the result, which has the shape of q.
        target: What NumPy arrays and CPU tensors are simulated as.
        arguments: The keyword-only parameters of `score` and `mask`.
    """
    extras = function_arguments(_OP, {"score": score, "mask": mask}, arguments)
    key_starts = query_starts if key_starts is None else key_starts
    is_packed = key_starts is not None
    options = causal, scale, window, return_lse, score, mask, target
    own = own_arrays(arguments).values()
    key, plan = _plans.find((q, k, v, out, query_starts, key_starts, *own), options)
    if plan is None:
        _heads.check_heads(_OP, q, k, v, out, is_packed=is_packed)
        if is_packed:
            _check_starts(q, query_starts, key_starts)

    given, starts = out, []
    if is_packed:
        q, k, v, out = (None if each is None else each[None] for each in (q, k, v, out))
        starts = [_arrays.plain(query_starts), _arrays.plain(key_starts)]
    if plan is None:
        given_heads = q, k, v
        q, k, v = map(_heads.readable, given_heads)
        is_writable = out is not None and _heads.has_aligned_rows(out)
        footprints = _arrays.Footprints((q, k, v, *starts, *own), out) if is_writable else None
        plan = _Plan(*_kernel_and_scalars(q, k, is_packed, *options), footprints)
        if all(map(is_, given_heads, (q, k, v))):
            _plans.keep(key, plan)

    batch, queries, heads, _ = shape = q.shape
    is_direct = plan.footprints and not plan.footprints.overlap((q, k, v, *starts, *own), out)
    result = out if is_direct else _arrays.empty(shape, like=q)
    lse = [_arrays.empty((batch, heads, queries), q, "float32")] if return_lse else []
    if plan.kernel is None:
        for array, value in zip((result, *lse), (0, -inf), strict=False):
            array[...] = value
    else:
        plan.kernel(q, k, v, result, *plan.scalars, *starts, *lse, *extras)

    if out is not None and not is_direct:
        out[...] = result
    if is_packed:
        result, *lse = (each[0] for each in (result, *lse))
    result = result if given is None else given
    return (result, *lse) if return_lse else result


def _kernel_and_scalars(
    q: Any,
    k: Any,
    is_packed: bool,
    causal: object,
    scale: object,
    window: object,
    has_lse: object,
    score: Any,
    mask: Any,
    target: str | None,
) -> tuple[Specialized | None, tuple[float, ...]]:
    _, queries, heads, dim = q.shape
    _, keys, kv_heads, _ = k.shape
    before, after = reach(causal, window)
    scale = _heads.checked_scale(_OP, scale, dim)
    gpu = devices.gpu_of((q,))
    target = _arrays.choose_target(_OP, gpu, target)
    if 0 in q.shape or keys == 0:
        return None, ()
    if score is None and scale < 1 / _heads.MAX_SCALE:
        score = masks.unchanged  # so that scaling comes before the search for the peak
    pack = gcd(heads // kv_heads, _MOST_PACKED)
    dtype = _arrays.dtype_of(q)
    problem = _Problem(dtype, dim, pack, after == 0, queries.bit_length(), keys.bit_length())
    tilings = _HOPPER_TILINGS[dim] if target == "sm_90a" else _BLACKWELL_TILINGS
    constexprs = {
        "dtype": dtype,
        "dim": dim,
        "pack": pack,
        "sequences": sequences.packed if is_packed else sequences.Batched,
        "lse": tasks.with_lse if has_lse else None,
        "score": score,
        "mask": mask,
    }
    by_rule = tilings[0]
    if by_rule.get("warpgroups") == 3:
        # Both are made ready at once, so that a new length never waits for the compiler.
        for each in tilings[:2]:
            _kernel(target, gpu, **constexprs, **each)
        by_rule = tilings[_is_short(queries * pack, keys * pack, after == 0)]
    tiling = _tuning.choose(_OP, gpu, problem, by_rule, lambda: tilings)
    scalars = scale, min(before, keys), min(after, queries)
    return _kernel(target, gpu, **constexprs, **tiling), scalars


def _is_short(rows: int, keys: int, is_causal: bool) -> bool:
    """Whether tiles of 192 rows waste more than a third warpgroup gains over two."""
    return (is_causal and keys < 2048) or -(-rows // 192) * 192 > 1.15 * -(-rows // 128) * 128


def _check_starts(q: Any, query_starts: Any, key_starts: Any) -> None:
    if query_starts is None:
        raise ArgumentError(f"{_OP}: is given key_starts, but no query_starts")
    starts = {"query_starts": query_starts, "key_starts": key_starts}
    _arrays.check_together(_OP, q=q, **starts)
    for name, array in starts.items():
        _arrays.check_dtype(_OP, name, array, ("int32",))
        if array.ndim != 1 or array.shape != query_starts.shape or len(array) == 0:
            raise ArgumentError(
                f"{_OP}: {name} has shape {tuple(array.shape)}, but query_starts and key_starts "
                "must both be [sequences + 1]"
            )


def reach(causal: object, window: Any) -> tuple[int, int]:
    """How many keys a query sees before its own position, and after it."""
    if causal not in (False, True):
        raise ArgumentError(f"{_OP}: causal is {causal!r}, but must be True or False")
    sides: Any = (window - 1,) * 2 if isinstance(window, Integral) else window
    if sides is None:
        sides = None, None
    is_pair = isinstance(sides, tuple | list) and len(sides) == 2
    if not is_pair or not all(
        n is None or (isinstance(n, Integral) and int(n) >= 0) for n in sides
    ):
        raise ArgumentError(
            f"{_OP}: window is {window!r}, but must be a positive integer, or a pair (before, "
            "after) of which each is None or at least 0"
        )
    before, after = (tasks.MAX_LENGTH if n is None else int(n) for n in sides)
    return before, 0 if causal else after


@lru_cache(maxsize=256)
def _kernel(target: str, gpu: devices.Gpu | None, **constexprs: object) -> Specialized:
    module = hopper if target == "sm_90a" else blackwell
    return Specialized(module.attention, target, constexprs, load_on=gpu)
