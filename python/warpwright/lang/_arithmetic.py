"""Functions of numbers. Given only Python integers, the integer ones give Python integers."""

from __future__ import annotations

import builtins
import operator
from collections.abc import Callable
from typing import Any

from warpwright import _compiler
from warpwright._frontend.values import (
    Expr,
    Value,
    apply,
    frozen,
    is_pointer,
    lifted,
    node,
    nodes,
    type_name,
)


def _function(
    spelling: str, doc: str, on_integers: Callable[..., Any] | None = None
) -> Callable[..., Any]:
    """One of the compiler's operations, by the spelling that it has there."""

    def function(*operands: Value) -> Any:
        if on_integers and all(isinstance(operand, int) for operand in operands):
            return on_integers(*operands)
        return apply(spelling, *operands)

    function.__doc__ = doc
    function.__name__ = function.__qualname__ = spelling
    return lifted(function)


def _truncdiv(a: int, b: int) -> int:
    return a // b if (a < 0) == (b < 0) else -(-a // b)


min = _function("min", "The smaller of two values; a NaN loses.", builtins.min)
max = _function("max", "The larger of two values; a NaN loses.", builtins.max)
abs = _function("abs", "The magnitude.", builtins.abs)
ceildiv = _function("ceildiv", "Divides, rounding up.", lambda a, b: -(-a // b))
truncdiv = _function("truncdiv", "Divides, rounding toward zero.", _truncdiv)
truncmod = _function("truncmod", "What truncdiv leaves.", lambda a, b: a - _truncdiv(a, b) * b)
bitwise_and = _function("&", "`a & b`", operator.and_)
bitwise_or = _function("|", "`a | b`", operator.or_)
bitwise_xor = _function("^", "`a ^ b`", operator.xor)
bitwise_not = _function("~", "`~a`")
shift_left = _function("<<", "`a << b`", operator.lshift)
shift_right = _function(">>", "`a >> b`", operator.rshift)
sqrt = _function("sqrt", "The square root, correctly rounded.")
exp = _function("exp", "`e ** x`")
exp2 = _function("exp2", "`2 ** x`")
log = _function("log", "The natural logarithm.")
log2 = _function("log2", "The base-2 logarithm.")
floor = _function("floor", "Rounds a float down.")
ceil = _function("ceil", "Rounds a float up.")
round = _function("round", "Rounds a float to the nearest, and ties to even.")
fma = _function("fma", "`fma(a, b, c)` is `a * b + c`, rounded once.")
if_then_else = _function("if_then_else", "`if_then_else(c, a, b)` reads only `a` if `c`, else `b`.")
within = _function(
    "within", "`within(i, n)` is `i`. As an index, the simulator checks that it is below `n`."
)
byte_offset = _function("byte_offset", "`byte_offset(p, n)` is the pointer `n` bytes after `p`.")


@lifted
def where(condition: Value, a: Value, b: Value) -> Any:
    """`a` where `condition` holds, and otherwise `b`. Tiles broadcast."""
    return apply("if_then_else", condition, a, b)


@lifted
def Select(condition: Value, a: Value, b: Value) -> Expr:
    """Chooses between two values, both of which are read."""
    return apply("if_then_else", condition, frozen(a), frozen(b))


@lifted
def reinterpret(dtype: object, value: Value) -> Expr:
    """The same bits as another type. "handle" is a pointer; one made from an integer is global."""
    name = type_name(dtype)
    if name == "handle":
        name = value.dtype if isinstance(value, Expr) and is_pointer(value) else "global pointer"
    return Expr(_compiler.reinterpret(node(value), name))


def vector(*lanes: Value) -> Expr:
    """A vector of 2, 4, 8, 16 or 32 values of one type."""
    return Expr(_compiler.vector(nodes(lanes)))
