"""What names mean in one call of a kernel or an inline function."""

from __future__ import annotations

import difflib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from types import ModuleType
from typing import Any

from warpwright._errors import CompileError
from warpwright._frontend.build import current

UNBOUND = object()


class Names:
    """A dictionary for each open run-time block, over those of the code around the function."""

    def __init__(self, outer: Sequence[Mapping[str, Any]], enclosing: Names | None = None) -> None:
        self._blocks: list[dict[str, Any]] = [{}]
        self._enclosing = list(enclosing._visible()) if enclosing else []
        self._outer = outer
        self._ended: dict[str, int] = {}  # names whose block has closed, with its line

    def inner(self) -> Names:
        """For a function or a comprehension that is written here."""
        return Names(self._outer, self)

    def _visible(self) -> Iterator[dict[str, Any]]:
        yield from reversed(self._blocks)
        yield from self._enclosing

    @property
    def in_block(self) -> bool:
        return len(self._blocks) > 1

    @contextmanager
    def block(self, line: int) -> Iterator[None]:
        self._blocks.append({})
        yield
        self._ended.update(dict.fromkeys(self._blocks.pop(), line))

    def bind(self, name: str, value: object) -> None:
        self._blocks[-1][name] = value

    def local(self, name: str) -> Any:
        """What the kernel's own code has bound `name` to, or UNBOUND."""
        for block in self._visible():
            if name in block:
                return block[name]
        return UNBOUND

    def is_from_outer_block(self, name: str) -> bool:
        return name not in self._blocks[-1] and any(name in block for block in self._blocks)

    def __getitem__(self, name: str) -> Any:
        if (value := self.local(name)) is not UNBOUND:
            return value
        if name in self._ended:
            raise CompileError(
                f"{name} is bound only inside the block that starts on line {self._ended[name]}",
                fix=f"declare it before that block, as in `{name}: T.int32`, and assign it inside",
            )
        for namespace in self._outer:
            if name in namespace:
                value = namespace[name]
                if not isinstance(value, ModuleType | type):
                    current().captured.append((namespace, name, value))
                return value
        known = [each for names in (*self._visible(), *self._outer) for each in names]
        raise CompileError(
            f"the name {name} is not defined",
            fix=did_you_mean(name, known) or "define it before this line, or import it",
        )


def did_you_mean(name: str, known: Sequence[str]) -> str:
    close = difflib.get_close_matches(
        name, [each for each in known if each[0] != "_"], n=1, cutoff=0.5
    )
    return f"did you mean {close[0]}?" if close else ""
