"""`ops.softmax`."""

from __future__ import annotations

from typing import Any

from warpwright.kernels.rows import softmax as kernels
from warpwright.ops._core import Array, Cut, Plan, Tensor, op
from warpwright.ops._rows import planning
from warpwright.ops._rows.planning import read, written


@op(autocast=["x"], autocast_to="float32")
def softmax(x: Tensor, *, out: Tensor | None = None, target: str | None = None) -> Any:
    """The softmax of each row of `x`, which is (..., n), in float16, bfloat16 or float32.

    It computes in float32. As in torch, a row of nothing but -inf gives NaN.
    """
    planning.check_rows(x)
    return x.like()


@softmax.variant()
def _plan(plan: Plan, result: Array, x: Array) -> None:
    tiling = planning.along_rows(plan, x)
    planning.launch(plan, kernels.softmax, tiling, 2, read(plan, x), written(plan, result))


@softmax.gradient("x")
def _gradient(grad: Any, result: Any, target: Any) -> Any:
    return _softmax_backward(grad, result, target=target)


@softmax.sharding
def _cuts(x: Array) -> list[Cut]:
    return planning.cuts_between_rows(x, 1, ["x"])


@softmax.reference
def _reference(x: Any) -> Any:
    import numpy as np

    powers = np.exp(x - x.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


@softmax.samples
def _samples(random: Any, n: int) -> list[dict[str, Any]]:
    return [{"x": random((2, n, 40), "float16")}]


@op()
def _softmax_backward(dy: Tensor, y: Tensor, *, target: str | None = None) -> Any:
    return y.like()


@_softmax_backward.variant()
def _plan_backward(plan: Plan, result: Array, dy: Array, y: Array) -> None:
    tiling = planning.along_rows(plan, y, each=32)
    arguments = read(plan, dy), read(plan, y), written(plan, result)
    planning.launch(plan, kernels.softmax_backward, tiling, 1, *arguments)
