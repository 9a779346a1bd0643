"""`ops.matmul`: checks a call, and keeps its plan for the next one that looks the same."""

from __future__ import annotations

from typing import Any

from warpwright._base import devices
from warpwright._base.errors import ArgumentError
from warpwright.ops import _arrays
from warpwright.ops._epilogues import own_arguments, own_arrays, with_columns
from warpwright.ops._formats import dtype_among
from warpwright.ops._matmul_plan import Plan
from warpwright.ops._plans import Plans

_OP = "matmul"
_DTYPES = ("float16", "bfloat16")
_OUT_DTYPES = (*_DTYPES, "float32", "float8_e4m3fn", "float8_e5m2")
_plans = Plans[Plan]()


def matmul(
    a: Any,
    b: Any,
    out: Any = None,
    target: str | None = None,
    *,
    out_dtype: object = None,
    epilogue: Any = None,
    epilogue_columns: int = 64,
    **epilogue_arguments: Any,
) -> Any:
    """`a @ b` as torch.matmul defines it, in float16 or bfloat16, accumulated in float32.

    The result has their dtype, unless `out_dtype` gives another. `epilogue(tile, at, ...)` may
    change each float32 tile, `epilogue_columns` wide, before it is rounded, and gets the remaining
    keywords. GPU tensors run on their GPU. NumPy arrays and CPU tensors run in the simulator, as
    `target`.
    """
    extras = own_arguments(_OP, epilogue, epilogue_arguments)
    inputs = (a, b, *filter(_arrays.is_array, extras)) if extras else (a, b)
    key, plan = _plans.find((out, *inputs), (target, out_dtype, epilogue, epilogue_columns))
    if plan is None:
        shape, dtype = _checked(a, b, out, out_dtype, epilogue_arguments)
        target = _arrays.choose_target(_OP, devices.gpu_of((a,)), target)
        a, b = _arrays.plain(a), _arrays.plain(b)
        inputs = a, b, *inputs[2:]
        is_direct = out is not None and _arrays.is_plain(out)
        result = out if is_direct else _arrays.empty(shape, a, dtype)
        plan = Plan(inputs, result, target, with_columns(_OP, epilogue, epilogue_columns))
        _plans.keep(key, plan)
    else:
        result = plan.new_result(a) if out is None else out

    if result is out and plan.footprints.overlap(inputs, out):
        options: dict[str, Any] = {"epilogue": epilogue, "epilogue_columns": epilogue_columns}
        result = matmul(a, b, None, target, out_dtype=out_dtype, **options, **epilogue_arguments)
    else:
        plan.run(a, b, result, extras)
    if out is None or result is out:
        return result
    out[...] = result
    return out


def _checked(
    a: Any, b: Any, out: Any, out_dtype: object, others: dict[str, Any]
) -> tuple[tuple[int, ...], str]:
    """The result's shape and dtype."""
    _arrays.check_alike(_OP, a=a, b=b)
    _arrays.check_dtype(_OP, "a", a, _DTYPES)
    _arrays.check_together(_OP, a=a, **own_arrays(others))
    shape = _result_shape(a, b)
    dtype = dtype_among(_OP, "out_dtype", a.dtype if out_dtype is None else out_dtype, _OUT_DTYPES)
    if out is not None:
        _arrays.check_together(_OP, a=a, out=out)
        _arrays.check_dtype(_OP, "out", out, (dtype,))
        _arrays.check_out(_OP, out, shape)
    return shape, dtype


def _result_shape(a: Any, b: Any) -> tuple[int, ...]:
    def refusal(reason: str) -> ArgumentError:
        return ArgumentError(
            f"{_OP}: a has shape {tuple(a.shape)} and b has {tuple(b.shape)}, but {reason}"
        )

    import numpy as np

    if a.ndim == 0 or b.ndim == 0:
        raise refusal("each needs at least one dimension")
    if a.shape[-1] != b.shape[-min(b.ndim, 2)]:
        raise refusal("a's columns must be as many as b's rows")
    try:
        batch = np.broadcast_shapes(tuple(a.shape[:-2]), tuple(b.shape[:-2]))
    except ValueError:
        raise refusal("their batches do not broadcast") from None
    return (*batch, *a.shape[-2:-1], *(b.shape[-1:] if b.ndim > 1 else ()))
