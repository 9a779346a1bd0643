"""The arguments that an op passes on to a user's epilogue."""

from __future__ import annotations

from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from warpwright._base.errors import ArgumentError
from warpwright._frontend.statements import InlineFunction
from warpwright.ops._arrays import is_array
from warpwright.ops._gemm import Epilogue

_COLUMNS = (32, 64, 128)


def with_columns(op: str, function: Any, columns: int) -> Epilogue | None:
    if type(columns) is not int or columns not in _COLUMNS:
        known = ", ".join(map(str, _COLUMNS))
        raise ArgumentError(f"{op}: epilogue_columns is {columns!r}, but must be one of {known}")
    return None if function is None else Epilogue(function, columns)


def own_arguments(op: str, epilogue: object, given: Mapping[str, Any]) -> tuple[Any, ...]:
    """The op's extra keywords, in the order in which the epilogue's kernel takes them."""
    if epilogue is None and not given:
        return ()
    return function_arguments(op, {"epilogue": epilogue}, given)


def own_arrays(given: Mapping[str, Any]) -> dict[str, Any]:
    """The arrays among an op's extra keywords. They are inputs too, which `out` may overlap."""
    return {name: value for name, value in given.items() if is_array(value)} if given else {}


def function_arguments(
    op: str, functions: Mapping[str, object], given: Mapping[str, Any]
) -> tuple[Any, ...]:
    """The op's extra keywords, in the order in which a kernel with these functions takes them."""
    names: list[str] = []
    takers = []
    for role, function in functions.items():
        if isinstance(function, InlineFunction):
            names += _own_parameters(function)
            takers.append(f"the {role} {function.name}")
        elif function is not None:
            kind = type(function).__name__
            raise ArgumentError(f"{op}: {role} is a {kind}, but must be a @T.inline function")
    if given and not takers:
        roles = " or ".join(functions)
        raise ArgumentError(
            f"{op}: has no argument {', '.join(given)}, and no {roles} to pass it to"
        )
    if set(names) != set(given):
        raise ArgumentError(
            f"{op}: {' with '.join(takers)} takes {', '.join(names) or 'nothing'} by keyword, "
            f"but is given {', '.join(given) or 'nothing'}"
        )
    return tuple(given[name] for name in names)


@lru_cache(maxsize=256)
def _own_parameters(epilogue: InlineFunction) -> tuple[str, ...]:
    return tuple(
        each.name
        for each in epilogue._signature.parameters.values()
        if each.kind is each.KEYWORD_ONLY and each.default is each.empty
    )
