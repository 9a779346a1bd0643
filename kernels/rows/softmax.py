"""Softmax, and its gradient."""

from __future__ import annotations

import math

from warpwright import lang as T
from warpwright.kernels.rows.parts import exp, matrix, own_part, partials


@T.jit
def softmax(X: matrix("x"), Y: matrix("y"), Partials: partials(), tiling: T.constexpr) -> None:
    part = own_part(X, tiling, Partials)
    x = part.load(X, fill=-math.inf)
    powers = exp(x - part.max(x))
    part.store(Y, powers * (1 / part.sum(powers)))


@T.jit
def softmax_backward(
    DY: matrix("dy"),
    Y: matrix("y"),
    DX: matrix("dx"),
    Partials: partials(),
    tiling: T.constexpr,
) -> None:
    part = own_part(Y, tiling, Partials)
    dy, y = part.load(DY), part.load(Y)
    part.store(DX, y * (dy - part.sum(dy * y)))
