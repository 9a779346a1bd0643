"""`ops.scaled_matmul`: checks its arguments, and passes them to their format's kernel."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from warpwright._base import devices
from warpwright._base.errors import ArgumentError
from warpwright.kernels.common.formats import E4M3, E5M2, FORMATS, Format
from warpwright.ops import _arrays, _formats, _fp8, _microscaled
from warpwright.ops._epilogues import own_arguments, own_arrays, with_columns
from warpwright.ops._gemm import Epilogue
from warpwright.ops._plans import Plans
from warpwright.ops._scaled_operands import OP, Operand, arrays_in, operands
from warpwright.ops._scaled_plan import Plan, are_views

_OUT_DTYPES = ("bfloat16", "float16", "float32", E4M3, E5M2)
_HOPPER, _BLACKWELL = ("sm_90a",), ("sm_100a", "sm_103a")

# The formats that a may have, those that b may then have, and the targets that multiply them.
_PRODUCTS = (
    (("fp8_tensor", "fp8_row"), ("fp8_tensor", "fp8_row"), _HOPPER + _BLACKWELL),
    (("fp8_1x128",), ("fp8_128x128",), _HOPPER),
    (("mxfp8", "mxfp4"), ("mxfp8", "mxfp4"), _BLACKWELL),
    (("nvfp4",), ("nvfp4",), _BLACKWELL),
)
TARGETS = {(a, b): targets for all_a, all_b, targets in _PRODUCTS for a in all_a for b in all_b}
_plans = Plans[Plan]()


def scaled_matmul(
    a: Any,
    b: Any,
    scale_a: Any,
    scale_b: Any,
    format: str | tuple[str, str],
    *,
    out_dtype: object = None,
    out: Any = None,
    target: str | None = None,
    fast_accum: bool = False,
    epilogue: Any = None,
    epilogue_columns: int = 64,
    **epilogue_arguments: Any,
) -> Any:
    """`(a * scale_a) @ (b * scale_b)` in fp8 or fp4, with the tensors of `torch._scaled_mm`.

    [low-precision.md](low-precision.md) has each format's dtypes, shapes and targets.

    Args:
        a: [M, K]. fp4 is packed in pairs along K.
        b: [K, N]. Either is copied unless it is contiguous along K.
        scale_a: As `ops.quantize(x, format)` gives it.
        scale_b: As `ops.quantize(w, format, axis=0)` gives it.
        format: That of both, or a pair.
        out_dtype: bfloat16 by default, float16, float32 or fp8.
        out: Where to write the result.
        target: What NumPy arrays and CPU tensors are simulated as.
        fast_accum: On Hopper, leaves all of a sum to the tensor cores, which keep about 14 bits.
        epilogue: `epilogue(tile, at)`, an inline function, may change each scaled float32 tile.
        epilogue_columns: The width of those tiles: 32, 64 or 128.
        epilogue_arguments: The keyword-only parameters of `epilogue`.
    """
    extras = own_arguments(OP, epilogue, epilogue_arguments)
    inputs, extra_arrays = _in_kernel_order(a, b, scale_a, scale_b), own_arrays(epilogue_arguments)
    read = *inputs, *extra_arrays.values()
    options = format, out_dtype, target, fast_accum, epilogue, epilogue_columns
    key, plan = _plans.find((*read, out), options)
    if plan is not None and not (out is not None and plan.footprints.overlap(read, out)):
        return plan.run(inputs, out, extras)

    forms = _pair_of_formats(format)
    if not isinstance(fast_accum, bool):
        raise ArgumentError(
            f"{OP}: fast_accum is a {type(fast_accum).__name__}, but must be a bool"
        )
    change = with_columns(OP, epilogue, epilogue_columns)
    arrays = {"a": a, "b": b, **arrays_in("scale_a", scale_a), **arrays_in("scale_b", scale_b)}
    arrays |= extra_arrays
    _arrays.check_together(OP, **arrays, **({} if out is None else {"out": out}))
    left, right = operands(a, b, scale_a, scale_b, forms)
    shape = left.rows, right.rows
    dtype = _result_dtype(out_dtype, out, shape)
    target = _target(forms, devices.gpu_of((a,)), target)

    result = out
    if (
        out is None
        or not _arrays.is_plain(out)
        or any(_arrays.may_overlap(out, x) for x in arrays.values())
    ):
        result = _arrays.empty(shape, a, dtype)
    if 0 not in shape:
        gemm, passed = _prepare(left, right, result, fast_accum, change, target)
        gemm(*passed[:2], result, *passed[2:], *extras)
        if key is not None and (out is None or out is result) and are_views(passed, inputs):
            _plans.keep(key, Plan(gemm, inputs, passed, read, result))
    if out is None or out is result:
        return result
    out[...] = result
    return out


def _in_kernel_order(a: Any, b: Any, scale_a: Any, scale_b: Any) -> tuple[Any, ...]:
    if type(scale_a) is type(scale_b) is tuple and len(scale_a) == len(scale_b) == 2:
        return a, b, scale_a[0], scale_b[0], scale_a[1], scale_b[1]
    return a, b, scale_a, scale_b


def _pair_of_formats(format: Any) -> tuple[Format, Format]:
    is_pair = isinstance(format, tuple | list) and len(format) == 2
    first, second = format if is_pair else (format, format)
    forms = _formats.format_named(OP, first), _formats.format_named(OP, second)
    if (first, second) not in TARGETS:
        known = "; ".join(f"{' or '.join(a)} by {' or '.join(b)}" for a, b, _ in _PRODUCTS)
        raise ArgumentError(
            f"{OP}: cannot multiply {first} by {second}. format is one name or a pair, for {known}"
        )
    return forms


def _result_dtype(out_dtype: object, out: Any, shape: tuple[int, int]) -> str:
    asked = _OUT_DTYPES[0]
    if out_dtype is not None:
        asked = _formats.dtype_among(OP, "out_dtype", out_dtype, _OUT_DTYPES)
    if out is None:
        return asked
    _arrays.check_out(OP, out, shape)
    _arrays.check_dtype(OP, "out", out, _OUT_DTYPES)
    dtype = _arrays.dtype_of(out)
    if out_dtype is not None and dtype != asked:
        raise ArgumentError(f"{OP}: out is {dtype}, but out_dtype is {asked}")
    return dtype


def _target(forms: tuple[Format, Format], gpu: devices.Gpu | None, asked: str | None) -> str:
    first, second = (form.name for form in forms)
    targets = TARGETS[first, second]
    if asked is None and gpu is None and targets == _HOPPER:
        return targets[0]
    target = _arrays.choose_target(OP, gpu, asked)
    if target not in targets:
        way_on = "; pass CPU tensors to run it in the simulator" if gpu else ""
        raise ArgumentError(
            f"{OP}: {first} by {second} needs {' or '.join(targets)}, but the target is "
            f"{target}{way_on}"
        )
    return target


def _zeros(matrix: Operand) -> Operand:
    """What stands in for an operand with no columns, so that the epilogue still runs."""
    data = _formats.viewed(_formats.filled((matrix.rows, 16), 0, matrix.data, "uint8"), E4M3)
    ones = _formats.filled((matrix.rows,), 1, matrix.data, "float32")
    return Operand(FORMATS["fp8_row"], E4M3, data, matrix.rows, 16, ones)


def _prepare(
    a: Operand, b: Operand, out: Any, fast_accum: bool, epilogue: Epilogue | None, target: str
) -> tuple[Callable[..., None], list[Any]]:
    """The kernel, and the operands and scales as it takes them."""
    if a.depth == 0:
        a, b = _zeros(a), _zeros(b)
    if a.form.is_microscaled:
        return _microscaled.prepare(a, b, out, epilogue, target)
    return _fp8.prepare(a, b, out, epilogue, target, fast_accum)
