"""`ops.grouped_matmul`: checks its arguments, and brings them to what the grouped GEMM takes."""

from __future__ import annotations

from functools import lru_cache
from operator import is_
from typing import Any, NamedTuple

from warpwright._base import devices
from warpwright._base.errors import ArgumentError
from warpwright.kernels.gemm.grouped import grouped_gemm, scale_rows
from warpwright.ops import _arrays
from warpwright.ops._epilogues import own_arguments, own_arrays, with_columns
from warpwright.ops._gemm import Epilogue
from warpwright.ops._grouped_tiling import Groups, choose_tiling
from warpwright.ops._plans import Plans
from warpwright.ops._specialized import Specialized

_OP = "grouped_matmul"
_HALVES = ("float16", "bfloat16")
_FP8 = ("float8_e4m3fn", "float8_e5m2")


class _Plan(NamedTuple):
    kernel: Specialized
    footprints: _arrays.Footprints


_plans = Plans[_Plan]()


def grouped_matmul(
    a: Any,
    b: Any,
    ends: Any,
    scale_a: Any = None,
    scale_b: Any = None,
    *,
    fast_accum: bool = False,
    out: Any = None,
    target: str | None = None,
    epilogue: Any = None,
    epilogue_columns: int = 64,
    **epilogue_arguments: Any,
) -> Any:
    """`a[ends[g - 1] : ends[g]] @ b[g]` for each group g, in one launch that reads `ends` itself.

    `a` is [rows, K], `b` is [groups, K, N], and `ends` holds int32 running totals of rows. Rows
    past the last group are zero. fp8 operands take float32 scales, of [rows] and [groups, N], and
    give bfloat16. `epilogue(tile, at, ...)` is as matmul's, and finds its group in `at.batch`.
    """
    extras = own_arguments(_OP, epilogue, epilogue_arguments)
    fast_accum, extra_arrays = bool(fast_accum), own_arrays(epilogue_arguments)
    options = fast_accum, target, epilogue, epilogue_columns
    key, plan = _plans.find((a, b, ends, scale_a, scale_b, out, *extra_arrays.values()), options)
    if plan is None:
        _check(a, b, ends, scale_a, scale_b, out)
        _arrays.check_together(_OP, a=a, **extra_arrays)
    scales = () if scale_a is None else (scale_a, scale_b)
    inputs = a, b.mT, ends, *scales
    read = *inputs, *extra_arrays.values()
    shape, dtype = (a.shape[0], b.shape[2]), "bfloat16" if scales else None
    result = _arrays.empty(shape, a, dtype) if out is None else out
    if plan is not None and not (out is not None and plan.footprints.overlap(read, out)):
        plan.kernel(*inputs[:3], result, *scales, *extras)
        return result

    gpu = devices.gpu_of((a,))
    target = _arrays.choose_target(_OP, gpu, target)
    change = with_columns(_OP, epilogue, epilogue_columns)
    if 0 in shape or b.shape[0] == 0:
        result[...] = 0
        return result
    fitted, major = _fit(*inputs)
    clobbers = out is not None and any(_arrays.may_overlap(out, each) for each in read)
    is_direct = _arrays.has_whole_rows(result) and not clobbers
    written = result if is_direct else _arrays.empty_for_tma(shape, result)
    dtypes = _arrays.dtype_of(a), _arrays.dtype_of(b)
    groups = Groups(shape[0], b.shape[0], a.shape[1], shape[1], dtypes[0], chunk=epilogue_columns)
    tiling = choose_tiling(groups, target, gpu, fast_accum and bool(scales))
    kernel = grouped_kernel(target, tiling, dtypes, major, clears_rest=True, epilogue=change)
    kernel(*fitted[:3], written, *fitted[3:], *extras)
    if not is_direct:
        result[...] = written
    elif all(map(is_, fitted, inputs)):
        _plans.keep(key, _Plan(kernel, _arrays.Footprints(read, result)))
    return result


def _fit(a: Any, b: Any, *vectors: Any) -> tuple[tuple[Any, ...], str]:
    """The arrays, or copies of those that the kernel cannot take, and the majorness of b."""
    if a.shape[1] == 0:  # an epilogue still needs its tiles
        a, b = (_arrays.empty_for_tma((*each.shape[:-1], 1), each) for each in (a, b))
        a[...], b[...] = 0, 0
    # Hopper's tensor cores take fp8 only along K.
    b, major = (_arrays.with_tma_rows(b), "K") if b.itemsize == 1 else _arrays.as_operand(b)
    return (_arrays.with_tma_rows(a), b, *map(_arrays.plain, vectors)), major


def _check(a: Any, b: Any, ends: Any, scale_a: Any, scale_b: Any, out: Any) -> None:
    optional = {"scale_a": scale_a, "scale_b": scale_b, "out": out}
    given = {name: array for name, array in optional.items() if array is not None}
    _arrays.check_together(_OP, a=a, b=b, ends=ends, **given)
    if a.ndim != 2 or b.ndim != 3 or a.shape[1] != b.shape[1]:
        raise ArgumentError(
            f"{_OP}: a has shape {tuple(a.shape)} and b has {tuple(b.shape)}, "
            "but they must be (rows, K) and (groups, K, N)"
        )
    rows, (groups, _, columns) = a.shape[0], b.shape
    _arrays.check_shape(_OP, "ends", ends, (groups,), "one running total of rows for each group")
    _arrays.check_dtype(_OP, "ends", ends, ["int32"])
    _arrays.check_dtype(_OP, "a", a, _HALVES + _FP8)
    is_fp8 = _arrays.dtype_of(a) in _FP8
    _arrays.check_dtype(_OP, "b", b, _FP8 if is_fp8 else [_arrays.dtype_of(a)])
    _check_scale("scale_a", scale_a, (rows,) if is_fp8 else None)
    _check_scale("scale_b", scale_b, (groups, columns) if is_fp8 else None)
    if out is not None:
        _arrays.check_dtype(_OP, "out", out, ["bfloat16" if is_fp8 else _arrays.dtype_of(a)])
        _arrays.check_out(_OP, out, (rows, columns))


def _check_scale(name: str, scale: Any, shape: tuple[int, ...] | None) -> None:
    if shape is None:
        if scale is not None:
            raise ArgumentError(f"{_OP}: {name} is given, but only fp8 operands have scales")
    elif scale is None:
        raise ArgumentError(f"{_OP}: fp8 operands need {name}, in float32, of shape {shape}")
    else:
        each = "row of a" if name == "scale_a" else "column of each group's b"
        _arrays.check_shape(_OP, name, scale, shape, f"one scale for each {each}")
        _arrays.check_dtype(_OP, name, scale, ["float32"])


@lru_cache(maxsize=256)
def grouped_kernel(
    target: str,
    tiling: Any,
    dtypes: tuple[str, str],
    major: str,
    *,
    clears_rest: bool,
    epilogue: Epilogue | None = None,
) -> Specialized:
    is_fp8 = dtypes[0] in _FP8
    constexprs = {
        "tiling": tiling,
        "dtype": dtypes,
        "out_dtype": "bfloat16" if is_fp8 else dtypes[0],
        "b_major": major,
        "clears_rest": clears_rest,
        "scaling": scale_rows if is_fp8 else None,
        "epilogue": epilogue and epilogue.function,
        "epilogue_columns": epilogue.columns if epilogue else 64,
    }
    return Specialized(grouped_gemm, target, constexprs)
