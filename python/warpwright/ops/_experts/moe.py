"""`ops.moe`."""

from __future__ import annotations

from typing import Any

from warpwright.kernels.gemm.grouped import grouped_gemm
from warpwright.kernels.moe.combining import combine
from warpwright.kernels.moe.routing import dispatch, route
from warpwright.kernels.moe.swiglu import swiglu
from warpwright.ops._core import SUM, Array, Cut, Plan, Refusal, Tensor, op, rules
from warpwright.ops._core.arrays import has_whole_rows, major_of
from warpwright.ops._experts.tiling import Groups, choose_tiling, launch

_MAX_EXPERTS = 1024  # a warp holds a token's scores in its registers
_MAX_TOP_K = 32


@op(autocast=("x", "gate", "up", "down"))
def moe(
    x: Tensor,
    scores: Tensor,
    gate: Tensor,
    up: Tensor,
    down: Tensor,
    top_k: int,
    *,
    renormalize: bool = True,
    experts: range | None = None,
    out: Tensor | None = None,
    target: str | None = None,
) -> Any:
    """Each token's `top_k` best experts' `down(silu(gate(x)) * up(x))`, weighted and summed.

    `x` is [tokens, hidden] and `scores` [tokens, experts]. `gate` and `up` are [experts,
    intermediate, hidden] and `down` [experts, hidden, intermediate], as linear layers keep them.
    The weights are the scores' softmax over the chosen experts or, without `renormalize`, over all.
    If the three hold only a range of the `experts`, the result is that range's part of the sum.
    """
    rules.check_alike(rules.HALVES, x, gate, up, down)
    rules.check_dtype(scores, ("float32", *rules.HALVES))
    if x.ndim != 2 or scores.ndim != 2 or x.shape[0] != scores.shape[0]:
        raise rules.bad_shapes("they must be (tokens, hidden) and (tokens, experts)", x, scores)
    if gate.ndim != 3 or gate.shape[2] != x.shape[1]:
        needs = f"needs (experts, intermediate, hidden), where hidden = {x.shape[1]} from x"
        raise rules.bad_shapes(needs, gate)
    (held, intermediate, hidden), scored = gate.shape, scores.shape[1]
    rules.check_shape(up, gate.shape, "that of gate")
    rules.check_shape(down, (held, hidden, intermediate), "(experts, hidden, intermediate)")
    if not 1 <= scored <= _MAX_EXPERTS:
        raise Refusal(f"scores has {scored} experts, but needs 1 to {_MAX_EXPERTS}")
    if not (rules.is_integer(top_k) and 1 <= top_k <= scored and top_k <= _MAX_TOP_K):
        most = min(scored, _MAX_TOP_K)
        raise Refusal(f"top_k is {top_k!r}, but must be an integer from 1 to {most}")
    _check_experts(experts, scored, held)
    return x.like()


def _check_experts(experts: Any, scored: int, held: int) -> None:
    if experts is None:
        if held != scored:
            raise Refusal(
                f"scores has {scored} experts, but gate has {held}; "
                "to hold only some, say which with experts=range(first, stop)"
            )
    elif (
        not (type(experts) is range and 0 <= experts.start <= experts.stop <= scored)
        or experts.step != 1
    ):
        raise Refusal(
            f"experts is {experts!r}, but must be a range within range({scored}), with a step of 1"
        )
    elif len(experts) != held:
        raise Refusal(f"experts is {experts}, which has {len(experts)}, but gate has {held}")


@moe.variant()
def _plan(plan: Plan, call: Any, result: Array, x: Array, scores: Array, gate: Array) -> None:
    if 0 in gate.shape:
        plan.copy(result, 0)
        return
    (tokens, experts), (held, intermediate, hidden) = scores.shape, gate.shape
    dtype, top_k = x.dtype, int(call.top_k)
    by_token = {"top_k": top_k, "capacity": max(1 << (experts - 1).bit_length(), 32)}
    places, weights = Array((tokens, top_k), "int32"), Array((tokens, top_k), "float32")
    counts, ends = Array((min(tokens, plan.sm_count), held), "int32"), Array((held,), "int32")
    plan.launch(
        *(route, scores, places, weights, counts, call.experts.start if call.experts else 0),
        dtype=scores.dtype,
        renormalize=bool(call.renormalize),
        **by_token,
    )
    # Tokens are copied and combined in whole vectors, padding included.
    rows = Array((tokens * min(top_k, held), hidden), dtype).padded_like()
    x = x if has_whole_rows(x) else plan.copy(x.padded_like(), x).root or x
    plan.launch(dispatch, x, places, counts, rows.root, ends, dtype=dtype, **by_token)

    up, major, likely_rows = call.up, major_of(gate), -(-tokens * top_k * held // experts)
    if major is None or major != major_of(up):  # they share their stages
        gate, up, major = plan.readable(gate), plan.readable(up), "K"
    activations = Array((rows.shape[0], intermediate), dtype).padded_like()
    tiling = choose_tiling(plan, Groups(likely_rows, held, hidden, intermediate, dtype, parts=2))
    launch(
        plan,
        swiglu,
        rows,
        gate,
        up,
        ends,
        activations.root,
        tiling=tiling,
        dtype=dtype,
        major=major,
    )
    major = major_of(call.down)
    launch(
        *(plan, grouped_gemm, activations, call.down if major else plan.readable(call.down), ends),
        rows.root,  # the tokens' copies have served
        tiling=choose_tiling(plan, Groups(likely_rows, held, intermediate, hidden, dtype)),
        dtype=dtype,
        b_major=major or "K",
        clears_rest=False,
    )
    plan.release(activations)
    out = plan.writable(result, has_whole_rows)
    out = out if out is result else out.root or out
    plan.launch(combine, rows.root, places, weights, out, dtype=dtype, top_k=top_k)


@moe.sharding
def _cuts() -> list[Cut]:
    return [
        Cut([SUM], {"gate": 0, "up": 0, "down": 0}, range_as="experts"),
        Cut([SUM], {"gate": 1, "up": 1, "down": 2}),
        Cut([0], {"x": 0, "scores": 0}),
    ]


@moe.reference
def _reference(call: Any, x: Any, scores: Any) -> Any:
    import numpy as np

    is_chosen = (-scores).argsort(-1, kind="stable").argsort(-1) < call.top_k
    weights = np.exp(scores) * is_chosen
    weights /= (weights if call.renormalize else np.exp(scores)).sum(-1, keepdims=True)
    gated, plain = x @ call.gate.mT, x @ call.up.mT
    outputs = (gated / (1 + np.exp(-gated)) * plain) @ call.down.mT
    return np.einsum("te,eth->th", weights[:, call.experts or slice(None)], outputs)


@moe.samples
def _samples(random: Any, n: int) -> list[dict[str, Any]]:
    def layer(hidden: int, dtype: str) -> dict[str, Any]:
        gate, up = random((2, 3, 16, hidden), dtype)
        down = random((3, hidden, 16), dtype)
        return {"x": random((n, hidden), dtype), "gate": gate, "up": up, "down": down, "top_k": 2}

    some = {"scores": random((n, 5), "bfloat16"), "experts": range(1, 4), "renormalize": False}
    return [
        layer(16, "float16") | {"scores": random((n, 3), "float32")},
        layer(20, "float16") | some,
    ]
