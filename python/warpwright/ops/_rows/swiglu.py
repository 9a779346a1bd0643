"""`ops.swiglu`."""

from __future__ import annotations

from typing import Any

from warpwright.kernels.rows import swiglu as kernels
from warpwright.ops._core import Array, Cut, Plan, Tensor, op, rules
from warpwright.ops._rows import planning
from warpwright.ops._rows.planning import read, written


@op()
def swiglu(
    gate: Tensor, up: Tensor, *, out: Tensor | None = None, target: str | None = None
) -> Any:
    """`silu(gate) * up`, computed in float32 and rounded once.

    The two have one shape and one dtype: float16, bfloat16 or float32. They are read in place if
    they are the halves of one projection's result.
    """
    planning.check_rows(gate)
    rules.check_alike(rules.FLOATS, gate, up)
    rules.check_shape(up, gate.shape, "that of gate")
    return gate.like()


@swiglu.variant()
def _plan(plan: Plan, result: Array, gate: Array, up: Array) -> None:
    arguments = read(plan, gate), read(plan, up), written(plan, result)
    plan.launch_fitted(kernels.swiglu, *arguments, tiling=planning.elementwise(gate))


@swiglu.gradient("gate", "up")
def _gradient(grad: Any, gate: Any, up: Any, target: Any) -> Any:
    return _swiglu_backward(grad, gate, up, target=target)


@swiglu.sharding
def _cuts(gate: Array) -> list[Cut]:
    return [Cut([axis], {"gate": axis, "up": axis}) for axis in range(gate.ndim)]


@swiglu.reference
def _reference(gate: Any, up: Any) -> Any:
    import numpy as np

    return gate / (1 + np.exp(-gate)) * up


@swiglu.samples
def _samples(random: Any, n: int) -> list[dict[str, Any]]:
    return [{name: random((2, n, 40), "bfloat16") for name in ("gate", "up")}]


@op()
def _swiglu_backward(dy: Tensor, gate: Tensor, up: Tensor, *, target: str | None = None) -> Any:
    return gate.like(), up.like()


@_swiglu_backward.variant()
def _plan_backward(plan: Plan, results: Any, dy: Array, gate: Array, up: Array) -> None:
    arguments = *(read(plan, x) for x in (dy, gate, up)), *(written(plan, x) for x in results)
    plan.launch_fitted(kernels.swiglu_backward, *arguments, tiling=planning.elementwise(gate))
