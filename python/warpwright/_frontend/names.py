"""What names mean in one call of a kernel or an inline function."""

from __future__ import annotations

import difflib
from collections.abc import Mapping, Sequence
from types import ModuleType
from typing import Any

from warpwright._base.errors import CompileError
from warpwright._frontend.build import current

UNBOUND = object()


class Names:
    """A dictionary for each open run-time block, over those of the code around the function."""

    def __init__(self, outer: Sequence[Mapping[str, Any]], enclosing: Names | None = None) -> None:
        # The innermost comes first, and those of `enclosing` last.
        self._blocks: list[dict[str, Any]] = [{}, *enclosing._blocks] if enclosing else [{}]
        self._depth = 0
        self._outer = outer
        self._ended: dict[str, int] = {}  # names whose block has closed, with its line

    def inner(self) -> Names:
        """For a function or a comprehension that is written here."""
        return Names(self._outer, self)

    @property
    def in_block(self) -> bool:
        return self._depth > 0

    def open_block(self) -> None:
        self._blocks.insert(0, {})
        self._depth += 1

    def close_block(self, first_line: int) -> None:
        self._ended.update(dict.fromkeys(self._blocks.pop(0), first_line))
        self._depth -= 1

    def bind(self, name: str, value: object) -> None:
        self._blocks[0][name] = value

    def local(self, name: str) -> Any:
        """What the kernel's own code has bound `name` to, or UNBOUND."""
        for block in self._blocks:
            if name in block:
                return block[name]
        return UNBOUND

    def is_from_outer_block(self, name: str) -> bool:
        own = self._blocks[: self._depth + 1]
        return name not in own[0] and any(name in block for block in own)

    def __getitem__(self, name: str) -> Any:
        for block in self._blocks:
            if name in block:
                return block[name]
        if name in self._ended:
            raise CompileError(
                f"{name} is bound only inside the block that starts on line {self._ended[name]}",
                fix=f"declare it before that block, as in `{name}: T.int32`, and assign it inside",
            )
        for namespace in self._outer:
            if name in namespace:
                value = namespace[name]
                if not isinstance(value, (ModuleType, type)):
                    current().captured.append((namespace, name, value))
                return value
        known = [each for names in (*self._blocks, *self._outer) for each in names]
        raise CompileError(
            f"the name {name} is not defined",
            fix=did_you_mean(name, known) or "define it before this line, or import it",
        )


def did_you_mean(name: str, known: Sequence[str]) -> str:
    close = difflib.get_close_matches(
        name, [each for each in known if each[0] != "_"], n=1, cutoff=0.5
    )
    return f"did you mean {close[0]}?" if close else ""
