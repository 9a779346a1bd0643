"""What the mathematical functions of both widths are written with."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from warpwright import _compiler
from warpwright._frontend.build import current
from warpwright._frontend.values import Expr, Scalar, Value, cast, node
from warpwright.lang import _arithmetic as base


def let(value: Value) -> Expr:
    """Names a value, so that using it twice does not double the expression."""
    return Expr(current().ir.let("term", _compiler.literal(node(value), None)))


def polynomial(x: Expr, coefficients: Sequence[float]) -> Expr:
    """The lowest power comes first."""
    total: Any = coefficients[-1]
    for coefficient in coefficients[-2::-1]:
        total = base.fma(total, x, coefficient)
    return let(total)


def nearest_quarter_turn(size: Expr, half_pi: Sequence[float]) -> tuple[Scalar, Scalar]:
    """The quarter turns in an angle, and what is left. `half_pi` is in parts, the largest first.

    They are variables, since a large angle needs a slower way, which then overwrites them.
    """
    nearest = let(base.round(size * (2 / math.pi)))
    turns, rest = Scalar.holding("turns", cast(nearest, "int32")), Scalar.holding("rest", size)
    for part in half_pi:
        rest.assign(base.fma(nearest, -part, rest))
    return turns, rest


def with_sign_of(x: Expr, magnitude: Expr) -> Expr:
    bits = _compiler.bits_of(x.dtype)
    sign = base.reinterpret(f"uint{bits}", x) >> (bits - 1) << (bits - 1)
    return base.reinterpret(x.dtype, base.reinterpret(f"uint{bits}", magnitude) | sign)


def split_float64(x: Expr) -> tuple[Expr, Expr]:
    """A positive, normal float64 as m * 2 ** e, with m between the roots of 1/2 and 2."""
    bits = let(base.reinterpret("int64", x))
    exponent = let((bits - base.reinterpret("int64", cast(math.sqrt(0.5), "float64"))) >> 52)
    return let(base.reinterpret("float64", bits - (exponent << 52))), exponent
