"""The arguments that an op passes on to a user's epilogue."""

from __future__ import annotations

from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from warpwright._errors import ArgumentError
from warpwright._frontend.statements import InlineFunction


def own_arguments(op: str, epilogue: object, given: Mapping[str, Any]) -> tuple[Any, ...]:
    """The op's extra keywords, in the order in which the epilogue's kernel takes them."""
    if epilogue is None:
        if given:
            raise ArgumentError(
                f"{op}: has no argument {', '.join(given)}, and no epilogue to pass it to"
            )
        return ()
    if not isinstance(epilogue, InlineFunction):
        kind = type(epilogue).__name__
        raise ArgumentError(f"{op}: epilogue is a {kind}, but must be a @T.inline function")
    names = _own_parameters(epilogue)
    if set(names) != set(given):
        raise ArgumentError(
            f"{op}: the epilogue {epilogue.name} takes {', '.join(names) or 'nothing'} by keyword, "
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
