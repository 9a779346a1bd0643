"""Rotary position embedding, which turns each element of a head's first half with its twin in the
second."""

from __future__ import annotations

from typing import Any

from warpwright import lang as T
from warpwright.lang import tile as Tx


def _halves(name: str, *sizes: str) -> Any:
    strides = [f"{name}_{size}_step: int64" for size in (*sizes, "half")]
    return T.Buffer((*sizes, 2, "pairs"), T.floating, strides=(*strides, 1))


@T.jit
def rope(
    X: _halves("x", "batch", "length", "heads"),
    Cos: _halves("cos", "batch", "length"),
    Sin: _halves("sin", "batch", "length"),
    Y: _halves("y", "batch", "length", "heads"),
    tile: T.constexpr,
    threads: T.constexpr,
    transposes: T.constexpr,
) -> None:
    """A CTA takes a `tile` of tokens, heads and pairs. The transposed turn is the gradient."""
    down, across, deep = (T.ceildiv(X.shape[d], n) for d, n in zip((1, 2, 4), tile, strict=True))
    T.device_entry()
    b, rest = divmod(T.cta_id([X.shape[0] * down * across * deep]), down * across * deep)
    T.thread_id([threads])
    places = *divmod(rest // deep, across), rest % deep
    t, h, p = (slice(i * n, i * n + n) for i, n in zip(places, tile, strict=True))
    x = [Tx.cta.load(X[b, t, h, half, p], dtype="float32") for half in (0, 1)]
    cos = [Tx.cta.load(Cos[b, t, half, p], dtype="float32")[:, None] for half in (0, 1)]
    sin = [Tx.cta.load(Sin[b, t, half, p], dtype="float32")[:, None] for half in (0, 1)]
    low, high = (sin[1], -sin[0]) if transposes else (-sin[0], sin[1])
    Tx.cta.store(Y[b, t, h, 0, p], T.fma(x[1], low, x[0] * cos[0]))
    Tx.cta.store(Y[b, t, h, 1, p], T.fma(x[0], high, x[1] * cos[1]))
