"""`ops.scaled_matmul`."""

from __future__ import annotations

from typing import Any

from warpwright._base.targets import Target
from warpwright.kernels.common.formats import E4M3, E8M0
from warpwright.kernels.gemm import scaling
from warpwright.ops._core import SUM, Array, Cut, Function, Plan, Refusal, Tensor, op, rules
from warpwright.ops._low_precision import microscaled
from warpwright.ops._low_precision.formats import format_named, repeated, values_of
from warpwright.ops._low_precision.operands import Operand, operand
from warpwright.ops._matmul.gemm import EPILOGUE_COLUMNS, multiply, zeros_for

_OUT_DTYPES = ("bfloat16", "float16", "float32", *rules.FP8)

_FP8, _BLACKWELL = Target.all("fp8"), Target.all("tcgen05")
_MICROSCALED = _BLACKWELL + Target.all("scaled_mma_sync")
# The formats that a may have, those that b may then have, and the targets that multiply them.
_PRODUCTS = (
    (("fp8_tensor", "fp8_row"), ("fp8_tensor", "fp8_row"), _FP8),
    (("fp8_1x128",), ("fp8_128x128",), tuple(x for x in _FP8 if x not in _BLACKWELL)),
    (("mxfp8", "mxfp4"), ("mxfp8", "mxfp4"), _MICROSCALED),
    (("nvfp4",), ("nvfp4",), _MICROSCALED),
)
TARGETS = {(a, b): targets for all_a, all_b, targets in _PRODUCTS for a in all_a for b in all_b}


@op(dtype_from_out="out_dtype")
def scaled_matmul(
    a: Tensor,
    b: Tensor,
    scale_a: Any,
    scale_b: Any,
    format: str | tuple[str, str],
    *,
    out_dtype: object = None,
    out: Tensor | None = None,
    target: str | None = None,
    fast_accum: bool = False,
    epilogue: Function = None,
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
        fast_accum: Leaves all of a sum to the tensor cores. Ada's and Hopper's keep about 14 bits.
        epilogue: `epilogue(tile, at)`, an inline function, may change each scaled float32 tile.
        epilogue_columns: The width of those tiles: 32, 64 or 128.
        epilogue_arguments: The keyword-only parameters of `epilogue`.
    """
    if not isinstance(fast_accum, bool):
        raise Refusal(f"fast_accum is a {type(fast_accum).__name__}, but must be a bool")
    rules.check_among("epilogue_columns", epilogue_columns, EPILOGUE_COLUMNS)
    left, right = _operands(a, b, scale_a, scale_b, format)
    dtype = rules.dtype_among("out_dtype", out_dtype, _OUT_DTYPES, "bfloat16")
    return Array((left.rows, right.rows), dtype)


def _pair(format: Any) -> tuple[Any, ...]:
    return (
        tuple(format) if isinstance(format, tuple | list) and len(format) == 2 else (format, format)
    )


def _operands(
    a: Array, b: Array, scale_a: Any, scale_b: Any, format: Any
) -> tuple[Operand, Operand]:
    first, second = map(format_named, _pair(format))
    if (first.name, second.name) not in TARGETS:
        known = "; ".join(f"{' or '.join(a)} by {' or '.join(b)}" for a, b, _ in _PRODUCTS)
        raise Refusal(
            f"cannot multiply {first.name} by {second.name}. "
            f"format is one name or a pair, for {known}"
        )
    left, right = operand(a, first), operand(b, second)
    if left.depth != right.depth:
        raise Refusal(
            f"a holds {left.rows}x{left.depth} values and b {right.depth}x{right.rows}, "
            "but a's columns must be as many as b's rows"
        )
    return left.with_scale(scale_a), right.with_scale(scale_b)


@scaled_matmul.variant("fp8")
def _plan(plan: Plan, call: Any, result: Array, format: Any) -> str | None:
    if plan.target not in (targets := TARGETS[_pair(format)]):
        needs = f"{' by '.join(_pair(format))} needs {' or '.join(targets)}"
        return f"{needs}, but the target is {plan.target}"
    a, b = _operands(call.a, call.b, call.scale_a, call.scale_b, format)
    finish = {"epilogue": call.epilogue, "epilogue_columns": call.epilogue_columns}
    if a.depth == 0:
        multiply(plan, *[zeros_for(plan, x.data, "bfloat16") for x in (a, b)], result, **finish)
    elif a.form.is_microscaled:
        microscaled.multiply(plan, a, b, result, **finish)
    else:
        scales = [x.scale or repeated(plan, x.tensor_scale, x.rows) for x in (a, b)]
        if a.form.columns:  # a scale for each 1×128 of a, and each 128×128 of b
            finish["sums"] = "blocks"
        else:
            are_uniform = a.scale is None and b.scale is None
            finish["scaling"] = scaling.by_tensor if are_uniform else scaling.by_row
            finish["sums"] = "plain" if call.fast_accum else "promoted"
        multiply(plan, plan.readable(a.data), plan.readable(b.data), result, *scales, **finish)
    return None


@scaled_matmul.sharding
def _cuts(scale_b: Any, format: Any) -> list[Cut]:
    """Scales of blocks cannot be cut just anywhere."""
    first, second = _pair(format)
    if first not in ("fp8_tensor", "fp8_row"):
        return []
    return [
        Cut([0], {"a": 0, "scale_a": 0} if first == "fp8_row" else {"a": 0}),
        Cut([1], {"b": 1, "scale_b": scale_b.ndim - 1} if second == "fp8_row" else {"b": 1}),
        Cut([SUM], {"a": 1, "b": 0}),
    ]


@scaled_matmul.reference
def _reference(a: Any, b: Any, scale_a: Any, scale_b: Any, format: Any) -> Any:
    first, second = _pair(format)
    return values_of(a, scale_a, first) @ values_of(b.T, getattr(scale_b, "T", scale_b), second).T


@scaled_matmul.samples
def _samples(random: Any, n: int) -> list[dict[str, Any]]:
    def call(format: Any, scale_a: Any, scale_b: Any) -> dict[str, Any]:
        a, b = random((n, 32), E4M3), random((32, 32), E4M3).T
        return {"a": a, "b": b, "scale_a": scale_a, "scale_b": scale_b, "format": format}

    return [
        call(("fp8_row", "fp8_tensor"), random((n, 1), "float32"), 0.5),
        call(("fp8_1x128", "fp8_128x128"), random((n, 1), "float32"), random((1, 1), "float32")),
        call("mxfp8", random((512 * (n > 0),), E8M0), random((512,), E8M0)),
    ]
