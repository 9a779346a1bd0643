"""`ops.matmul`."""

from __future__ import annotations

from itertools import product, zip_longest
from typing import Any

from warpwright.kernels.gemm.repack import repack
from warpwright.ops._core import SUM, Array, Cut, Function, Plan, Refusal, Tensor, op, rules
from warpwright.ops._core.arrays import L2_LINE_BYTES, has_whole_rows, major_of
from warpwright.ops._matmul.gemm import EPILOGUE_COLUMNS, multiply, zeros_for
from warpwright.ops._matmul.matrices import as_matrices

_MOST_BATCH_DIMS = 3  # TMA has five dimensions
_OUT_DTYPES = (*rules.FLOATS, *rules.FP8)


@op(autocast=("a", "b"), linear_in=("a", "b"))
def matmul(
    a: Tensor,
    b: Tensor,
    out: Tensor | None = None,
    target: str | None = None,
    *,
    out_dtype: object = None,
    epilogue: Function = None,
    epilogue_columns: int = 64,
    **epilogue_arguments: Any,
) -> Any:
    """`a @ b` as torch.matmul defines it, in float16, bfloat16 or float32, accumulated in float32.

    float32 is exact, or tf32 for torch's tensors while `torch.backends.cuda.matmul` allows that.
    The result has their dtype, unless `out_dtype` gives another. `epilogue(tile, at, ...)` may
    change each float32 tile, `epilogue_columns` wide, before it is rounded, and gets the remaining
    keywords. GPU tensors run on their GPU. NumPy arrays and CPU tensors run in the simulator, as
    `target`.
    """
    rules.check_alike(rules.FLOATS, a, b)
    rules.check_among("epilogue_columns", epilogue_columns, EPILOGUE_COLUMNS)
    if a.ndim == 0 or b.ndim == 0:
        raise rules.bad_shapes("each needs at least one dimension", a, b)
    if a.shape[-1] != b.shape[-min(b.ndim, 2)]:
        raise rules.bad_shapes("a's columns must be as many as b's rows", a, b)
    shape = [*a.shape[-2:-1], *(b.shape[-1:] if b.ndim > 1 else ())]
    for left, right in zip_longest(a.shape[-3::-1], b.shape[-3::-1], fillvalue=1):
        if left != 1 and right != 1 and left != right:
            raise rules.bad_shapes("their batches do not broadcast", a, b)
        shape.insert(0, right if left == 1 else left)
    return Array(shape, rules.dtype_among("out_dtype", out_dtype, _OUT_DTYPES, a.dtype))


@matmul.variant()
def _plan(
    plan: Plan, result: Array, a: Array, b: Array, epilogue: Any, epilogue_columns: int
) -> None:
    # An epilogue is told where its tile lies, so then the result must keep its dimensions.
    a, b, d = as_matrices(a, b, result, merge=epilogue is None)
    if epilogue is None and not has_whole_rows(d) and has_whole_rows(d.mT):
        a, b, d = b, a, d.mT  # by columns, the result is the transposed product's by rows
    a, b = _operand(plan, a), _operand(plan, b)
    outer = d.shape[: -2 - _MOST_BATCH_DIMS]
    if not outer:
        return multiply(plan, a, b, d, epilogue=epilogue, epilogue_columns=epilogue_columns)
    if epilogue:
        raise Refusal(
            f"the result has shape {result.shape}, but with an epilogue it may have at most "
            f"{_MOST_BATCH_DIMS} batch dimensions"
        )
    for index in product(*map(range, outer)):
        multiply(plan, a[index], b[index], d[index])  # indices wrap, so an extent of 1 broadcasts


def _operand(plan: Plan, matrices: Array) -> Array:
    """(..., rows, K) matrices that TMA can walk."""
    if matrices.shape[-1] == 0:
        return zeros_for(plan, matrices, matrices.dtype)
    if major_of(matrices):
        return matrices
    turns = 0 < matrices.strides[-2] < matrices.strides[-1]  # the copy reads by the shorter step
    source = matrices.mT if turns else matrices
    padded = source.padded_like(L2_LINE_BYTES)
    plan.launch(repack, source, padded.root, dtype=source.dtype, batch_dims=source.ndim - 2)
    return padded.mT if turns else padded


def _as_matrix(grad: Any, shapes: Any, dtype: Any) -> Any:
    """A vector is a matrix of one column on the right, and of one row on the left."""
    grad = grad.unsqueeze(-1) if len(shapes["b"]) == 1 else grad
    return (grad.unsqueeze(-2) if len(shapes["a"]) == 1 else grad).to(dtype)


@matmul.gradient("a")
def _gradient_of_a(grad: Any, b: Any, shapes: Any, target: str | None) -> Any:
    right = b.unsqueeze(0) if b.ndim == 1 else b.mT
    found = matmul(_as_matrix(grad, shapes, b.dtype), right, target=target)
    return (found.squeeze(-2) if len(shapes["a"]) == 1 else found).sum_to_size(shapes["a"])


@matmul.gradient("b")
def _gradient_of_b(grad: Any, a: Any, shapes: Any, target: str | None) -> Any:
    grad, a = _as_matrix(grad, shapes, a.dtype), a.unsqueeze(0) if a.ndim == 1 else a
    if len(shapes["b"]) <= 2:  # one product then sums over the batch too
        a, grad = a.flatten(0, -2), grad.flatten(0, -2)
    found = matmul(a.mT, grad, target=target)
    return (found.squeeze(-1) if len(shapes["b"]) == 1 else found).sum_to_size(shapes["b"])


@matmul.sharding
def _cuts(a: Any, b: Any) -> list[Cut]:
    batch = max(a.ndim, b.ndim, 2) - 2
    cuts = [Cut([batch], {"a": a.ndim - 2})] if a.ndim > 1 else []
    if b.ndim > 1:
        cuts.append(Cut([batch + (a.ndim > 1)], {"b": b.ndim - 1}))
    for axis in range(batch):
        own = [(name, x, axis - batch + x.ndim - 2) for name, x in (("a", a), ("b", b))]
        if walked := {name: i for name, x, i in own if i >= 0 and x.shape[i] > 1}:
            cuts.append(Cut([axis], walked))
    return [*cuts, Cut([SUM], {"a": a.ndim - 1, "b": max(b.ndim - 2, 0)})]


@matmul.reference
def _reference(a: Any, b: Any) -> Any:
    return a @ b


@matmul.samples
def _samples(random: Any, n: int) -> list[dict[str, Any]]:
    return [
        {"a": random((n, 24), "float16"), "b": random((24, 24), "float16")},
        {"a": random((2, n, 20), "bfloat16"), "b": random((3, 1, 20, n + 3), "bfloat16")},
        {"a": random((n, 21), "float32"), "b": random((21, 12), "float32")},
    ]
