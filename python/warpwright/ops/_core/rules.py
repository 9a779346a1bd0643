"""The rules that declarations hold their arguments to. Sizes and numbers may be torch's symbols."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from warpwright._base.dtypes import dtype_name
from warpwright.ops._core.arrays import Array

HALVES = ("float16", "bfloat16")
FLOATS = (*HALVES, "float32")
FP8 = ("float8_e4m3fn", "float8_e5m2")


class Refusal(Exception):
    """What is wrong with a call. The driver makes it an ArgumentError that names the op."""


def check_is_array(name: str, value: object) -> None:
    if type(value) is not Array:
        kind = type(value).__name__
        raise Refusal(f"{name} is a {kind}, but must be an array of torch, NumPy, CuPy or JAX")


def check_dtype(array: Array, allowed: Sequence[str]) -> None:
    if array.dtype not in allowed:
        raise Refusal(f"{array.name} is {array.dtype}, but must be {' or '.join(allowed)}")


def check_alike(allowed: Sequence[str], first: Array, *others: Array) -> None:
    """That they have one dtype, of those `allowed`."""
    for each in others:
        if each.dtype != first.dtype:
            theirs = f"that of {first.name} is {first.dtype}"
            raise Refusal(f"the dtype of {each.name} is {each.dtype}, but {theirs}")
    check_dtype(first, allowed)


def check_shape(array: Array, shape: tuple[int, ...], meaning: str) -> None:
    if array.ndim != len(shape) or array.shape != shape:
        raise Refusal(f"{array.name} has shape {array.shape}, but needs {shape}: {meaning}")


def check_among(name: str, value: object, allowed: Sequence[object]) -> None:
    if isinstance(value, float) or value not in allowed:
        raise Refusal(f"{name} is {value!r}, but must be {' or '.join(map(repr, allowed))}")


def bad_shapes(reason: str, first: Array, *others: Array) -> Refusal:
    rest = "".join(f" and {each.name} has {each.shape}" for each in others)
    return Refusal(f"{first.name} has shape {first.shape}{rest}, but {reason}")


def dtype_among(name: str, dtype: object, allowed: Sequence[str], default: str) -> str:
    """The name of a dtype that was given in any library's way, or as None."""
    try:
        found = default if dtype is None else dtype_name(dtype)
    except ValueError:
        found = repr(dtype)
    if found not in allowed:
        raise Refusal(f"{name} is {found}, but must be {' or '.join(allowed)}")
    return found


def is_integer(value: Any) -> bool:
    return hasattr(value, "__index__")


def is_number(value: Any) -> bool:
    return hasattr(value, "__float__") and not isinstance(value, bool)


def check_ascending(name: str, bounds: Any, rows: int) -> None:
    """For `Plan.check`: that a vector cuts `rows` into runs."""
    least = 0
    for i, bound in enumerate(bounds.tolist()):
        if not least <= bound <= rows:
            raise Refusal(
                f"{name}[{i}] is {bound}, but must be from {least} to {rows}: "
                "these never fall, and stay within the rows"
            )
        least = bound
