"""`ops.moe`: checks an expert layer's arguments, and brings them to what its kernels take."""

from __future__ import annotations

from numbers import Integral
from operator import is_
from typing import Any

from warpwright._base import devices
from warpwright._base.errors import ArgumentError
from warpwright.ops import _arrays
from warpwright.ops._moe_layer import Layer, Routing, whole_vectors
from warpwright.ops._plans import Plans

_MAX_EXPERTS = 1024  # a warp holds a token's scores in its registers
_MAX_TOP_K = 32
_layers = Plans[Layer]()


def moe(
    x: Any,
    scores: Any,
    gate: Any,
    up: Any,
    down: Any,
    top_k: int,
    *,
    renormalize: bool = True,
    experts: range | None = None,
    out: Any = None,
    target: str | None = None,
) -> Any:
    """Each token's `top_k` best experts' `down(silu(gate(x)) * up(x))`, weighted and summed.

    `x` is [tokens, hidden] and `scores` [tokens, experts]. `gate` and `up` are [experts,
    intermediate, hidden] and `down` [experts, hidden, intermediate], as linear layers keep them.
    The weights are the scores' softmax over the chosen experts or, without `renormalize`, over all.
    If the three hold only a range of the `experts`, the result is that range's part of the sum.
    """
    given = x, scores, gate, up, down, out
    key, layer = _layers.find(given, (top_k, bool(renormalize), experts, target))
    if layer:
        return layer(*given)

    _check_arrays(*given)
    experts = _check_routing(scores.shape[1], gate.shape[0], top_k, experts)
    gpu = devices.gpu_of((x,))
    target = _arrays.choose_target("moe", gpu, target)
    if 0 in x.shape or 0 in gate.shape:
        out = _arrays.empty(x.shape, x) if out is None else out
        out[...] = 0
        return out

    fitted, majors = _fit(*given)
    routing = Routing(int(top_k), bool(renormalize), experts)
    layer = Layer(x, scores, gate, majors, routing, target, gpu)
    if all(map(is_, fitted, given)):
        _layers.keep(key, layer)
    result = layer(*fitted)
    if out is None:
        out = result if result.shape == x.shape else _arrays.empty(x.shape, x)
    if out is not result:
        out[...] = result[:, : x.shape[1]]
    return out


def _fit(
    x: Any, scores: Any, gate: Any, up: Any, down: Any, out: Any
) -> tuple[tuple[Any, ...], tuple[str, str]]:
    """The arrays, or copies of those that the kernels cannot take, and the weights' majorness."""
    if not _arrays.has_whole_rows(x):
        padded = _arrays.empty((x.shape[0], whole_vectors(x.shape[1])), x)
        padded[:, : x.shape[1]] = x
        x = padded
    (gate, major), (up, up_major), (down, down_major) = map(_arrays.as_operand, (gate, up, down))
    if major != up_major:  # they share their stages
        gate, up, major = _arrays.with_tma_rows(gate), _arrays.with_tma_rows(up), "K"
    # Only the last kernel writes it, and that reads no argument, so it may overlap any.
    out = out if out is not None and _arrays.has_whole_rows(out) else None
    return (x, _arrays.plain(scores), gate, up, down, out), (major, down_major)


def _check_arrays(x: Any, scores: Any, gate: Any, up: Any, down: Any, out: Any) -> None:
    _arrays.check_alike(
        "moe", x=x, gate=gate, up=up, down=down, **({} if out is None else {"out": out})
    )
    _arrays.check_together("moe", x=x, scores=scores)
    _arrays.check_dtype("moe", "x", x, ["float16", "bfloat16"])
    _arrays.check_dtype("moe", "scores", scores, ["float32", "float16", "bfloat16"])
    if x.ndim != 2 or scores.ndim != 2 or x.shape[0] != scores.shape[0]:
        raise ArgumentError(
            f"moe: x has shape {tuple(x.shape)} and scores has {tuple(scores.shape)}, "
            "but they must be (tokens, hidden) and (tokens, experts)"
        )
    if gate.ndim != 3 or gate.shape[2] != x.shape[1]:
        raise ArgumentError(
            f"moe: gate has shape {tuple(gate.shape)}, "
            f"but needs (experts, intermediate, hidden), where hidden = {x.shape[1]} from x"
        )
    held, intermediate, hidden = gate.shape
    _arrays.check_shape("moe", "up", up, gate.shape, "that of gate")
    _arrays.check_shape(
        "moe", "down", down, (held, hidden, intermediate), "(experts, hidden, intermediate)"
    )
    if out is not None:
        _arrays.check_out("moe", out, tuple(x.shape))


def _check_routing(scored: int, held: int, top_k: object, experts: object) -> range:
    """The experts that are held."""
    if not 1 <= scored <= _MAX_EXPERTS:
        raise ArgumentError(f"moe: scores has {scored} experts, but needs 1 to {_MAX_EXPERTS}")
    most = min(scored, _MAX_TOP_K)
    if not isinstance(top_k, Integral) or not 1 <= int(top_k) <= most:
        raise ArgumentError(f"moe: top_k is {top_k!r}, but must be an integer from 1 to {most}")
    if experts is None:
        if held != scored:
            raise ArgumentError(
                f"moe: scores has {scored} experts, but gate has {held}; "
                "to hold only some, say which with experts=range(first, stop)"
            )
        return range(held)
    if (
        not isinstance(experts, range)
        or experts.step != 1
        or not 0 <= experts.start <= experts.stop <= scored
    ):
        raise ArgumentError(
            f"moe: experts is {experts!r}, "
            f"but must be a range within range({scored}), with a step of 1"
        )
    if len(experts) != held:
        raise ArgumentError(
            f"moe: experts is {experts}, which has {len(experts)}, but gate has {held}"
        )
    return experts
