"""The float64 halves of the mathematical functions. Each takes a magnitude: signs and special cases
are dealt with in _functions.py."""

from __future__ import annotations

import math
from fractions import Fraction
from typing import Any

from warpwright._frontend.flow import when
from warpwright._frontend.values import Expr, cast
from warpwright.lang import _arithmetic as base
from warpwright.lang._instructions import ptx
from warpwright.lang._series import let, nearest_quarter_turn, polynomial, split_float64

# Taylor's series: in x * x, or in x for the last.
SINE = tuple((-1) ** n / math.factorial(2 * n + 1) for n in range(1, 9))
COSINE = tuple((-1) ** n / math.factorial(2 * n) for n in range(9))
_ERF = tuple(
    2 / math.sqrt(math.pi) * (-1) ** n / math.factorial(n) / (2 * n + 1) for n in range(19)
)
_EXPM1 = tuple(1 / math.factorial(n) for n in range(2, 22))
# A Chebyshev fit of erfc(x) * exp(x * x) from 1 to 6, in (x - 2.5) / (x + 2.5).
_SCALED_ERFC = (
    0.2108063640611436, -0.37173673394897294, 0.2517131932174488, -0.12503305237891782,
    0.03992253907546523, -0.003993701160123029, -0.0026423659518134547, 0.0008759152875774328,
    0.0002283799633257643, -0.00012887483134837842, -3.4175718896856294e-05,
    1.8596747731144528e-05, 7.499735050763299e-06, -2.2328516517555215e-06, -1.587633893127344e-06,
)  # fmt: skip

_HALF_PI = math.pi / 2, 6.123233995736766e-17, -1.4973849048591698e-33
_LN2 = math.log(2), 2.3190468138462996e-17
_TWO_THIRDS = 2 / 3, float(Fraction(2, 3) - Fraction(2 / 3))
# The words of 2 / pi, from its whole part on.
_TWO_OVER_PI = (
    0, 0xA2F9836E4E441529, 0xFC2757D1F534DDC0, 0xDB6295993C439041, 0xFE5163ABDEBBC561,
    0xB7246E3A424DD2E0, 0x06492EEA09D1921C, 0xFE1DEB1CB129A73E, 0xE88235F52EBB4484,
    0xE99C7026B45F7E41, 0x3991D639835339F4, 0x9C845F8BBDF9283B, 0x1FF897FFDE05980F,
    0xEF2F118B5A0A6D1F, 0x6D367ECF27CB09B7, 0x4F463F669E5FEA2D, 0x7527BAC7EBE5F17B,
    0x3D0739F78A5292EA, 0x6BFB5FB11F8D5D08, 0x56033046FC7B6BAB,
)  # fmt: skip

_choose = base.if_then_else
# A number as its nearest float64, and what that leaves.
_Pair = tuple[Any, Any]


def tanh_near_zero(size: Expr) -> Expr:
    twice = let(2 * size)
    excess = let(base.fma(polynomial(twice, _EXPM1) * twice, twice, twice))
    return excess / (excess + 2)


def erf(size: Expr) -> Expr:
    near = polynomial(let(size * size), _ERF) * size
    x = let(base.min(size, 6))
    far = 1 - base.exp(-x * x) * polynomial(let((x - 2.5) / (x + 2.5)), _SCALED_ERFC)
    return let(_choose(size >= 1, far, near))


def quarter_turns(size: Expr) -> tuple[Expr, Expr]:
    turns, rest = nearest_quarter_turn(size, _HALF_PI)
    with when((size > 2**20) & (size < math.inf)):
        high, low = _times_two_over_pi(size)
        turns.assign(cast((high + 2**61) >> 62, "int32"))
        whole = (cast(high << 2, "int64") >> 2) + cast(low >> 63, "int64")
        part_of_one = cast(cast(low, "int64"), "float64") * 2.0**-64
        rest.assign((cast(whole, "float64") + part_of_one) * (math.pi / 2**63))
    return let(turns), let(rest)


def _times_two_over_pi(size: Expr) -> tuple[Expr, Expr]:
    """Modulo 4, in two words. Only the 192 bits of 2 / pi that bear on those are multiplied."""
    bits = let(base.reinterpret("uint64", size))
    mantissa = let(bits & (2**52 - 1) | 2**52)
    place = let((bits >> 52) - 1013)

    def word(offset: int) -> Expr:
        found = cast(0, "uint64")
        for i, value in enumerate(_TWO_OVER_PI[offset:]):
            found = _choose(place // 64 == i, cast(value, "uint64"), found)
        return let(found)

    def upper_product(factor: Expr) -> Expr:
        return let(ptx.inline("mul.hi.u64 %0, %1, %2;", mantissa, factor, return_type="uint64"))

    words, shift = [word(i) for i in range(4)], place % 64
    first, second, third = (let(words[i] << shift | words[i + 1] >> 64 - shift) for i in range(3))
    middle = let(mantissa * second)
    low = let(middle + upper_product(third))
    return let(mantissa * first + upper_product(second) + cast(low < middle, "uint64")), low


def _sum(a: _Pair, b: _Pair) -> _Pair:
    total = let(a[0] + b[0])
    from_b = let(total - a[0])
    return total, let((a[0] - (total - from_b)) + (b[0] - from_b) + (a[1] + b[1]))


def _product(a: _Pair, b: _Pair) -> _Pair:
    total = let(a[0] * b[0])
    return total, let(base.fma(a[0], b[0], -total) + (a[0] * b[1] + a[1] * b[0]))


def _wide_log(size: Expr) -> _Pair:
    """To about 65 bits: a power multiplies its error by up to 745."""
    is_tiny = let(size < 2.0**-1000)
    m, exponent = split_float64(_choose(is_tiny, size * 2.0**64, size))
    whole = let(cast(exponent - _choose(is_tiny, 64, 0), "float64"))
    above, above_rest = _sum((m, 0.0), (1.0, 0.0))
    ratio = let((m - 1) / above)
    s = ratio, let((base.fma(-ratio, above, m - 1) - ratio * above_rest) / above)
    square = _product(s, s)
    tail = let(square[0] * polynomial(square[0], [2 / odd for odd in range(5, 29, 2)]))
    series = _product(_product(square, s), _sum(_TWO_THIRDS, (tail, 0.0)))
    return _sum(_product((whole, 0.0), _LN2), _sum((2 * s[0], 2 * s[1]), series))


def power(size: Expr, y: Expr) -> Expr:
    logarithm, rest = _wide_log(size)
    logarithm = let(_choose((size > 0) & (size < math.inf), logarithm, base.log(size)))
    exponent, lost = _product((y, 0.0), (logarithm, rest))
    rough = let(base.exp(exponent))
    return let(_choose((rough > 0) & (rough < math.inf), base.fma(rough, lost, rough), rough))
