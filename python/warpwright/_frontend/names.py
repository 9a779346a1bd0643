"""Which variable a name means, in one call of a kernel or an inline function."""

from __future__ import annotations

import difflib
from collections.abc import Mapping, Sequence
from typing import Any, NoReturn

from warpwright._base.errors import CompileError
from warpwright._compiler import Location
from warpwright._frontend.build import current
from warpwright._frontend.flow import UNBOUND, Cell, flow


class Names:
    """A function's own names, over those of the code around it, as in Python."""

    def __init__(self, outer: Sequence[Mapping[str, Any]], enclosing: Names | None = None) -> None:
        self.cells: dict[str, Cell] = {}
        self.enclosing = enclosing
        self._outer = outer
        self._borrowed: set[str] = set()  # read from the code around it
        self.assigned_in_loops: frozenset[str] = frozenset()  # of those that have begun
        self._flow = flow()
        self.depth = self._flow.depth
        self.call: Location | None = None

    def inner(self) -> Names:
        """For a function or a comprehension that is written here."""
        return Names(self._outer, self)

    @property
    def in_block(self) -> bool:
        return self._flow.depth > self.depth

    def find(self, name: str) -> Cell | None:
        names: Names | None = self
        while names is not None and name not in names.cells:
            names = names.enclosing
        return None if names is None else names.cells[name]

    def own(self, name: str) -> Cell:
        """The cell that an assignment here changes."""
        if cell := self.cells.get(name):
            return cell
        if name in self._borrowed and (self.in_block or self.find(name)):
            self._refuse_unbound(Cell(name, self.depth, self.call))
        return self.cells.setdefault(name, Cell(name, self.depth, self.call))

    def is_own(self, cell: Cell) -> bool:
        return cell.call is self.call

    def share(self, name: str) -> None:
        """`nonlocal name`"""
        if self.enclosing is None:
            raise CompileError(
                f"{name} belongs to plain Python, so a kernel cannot change it",
                fix="return the new value",
            )
        self.cells[name] = self.enclosing.find(name) or self.enclosing.own(name)
        self.cells[name].is_shared = True

    def bind(self, name: str, value: object) -> None:
        cell = self.own(name)
        cell.is_assigned = False
        self._flow.write(cell, value)

    def __getitem__(self, name: str) -> Any:
        if (cell := self.cells.get(name)) is None:
            self._borrowed.add(name)
            if (cell := self.find(name)) is None:
                return self._global(name)
        if (value := self._flow.read(cell)) is UNBOUND:
            self._refuse_unbound(cell)
        cell.is_read = True
        return value

    def _global(self, name: str) -> Any:
        for namespace in self._outer:
            if name in namespace:
                value = namespace[name]
                current().captures.read_name(namespace, name, value)
                self._flow.blocks[-1].outer_values.append(value)
                return value
        if name in self.assigned_in_loops:
            raise CompileError(
                f"{name} has no value yet in the loop's first round",
                fix=f"give it one before the loop, as in `{name} = 0`",
            )
        known = [each for namespace in self._outer for each in namespace]
        names: Names | None = self
        while names is not None:
            known, names = [*names.cells, *known], names.enclosing
        raise CompileError(
            f"the name {name} is not defined",
            fix=did_you_mean(name, known) or "define it before this line, or import it",
        )

    def _refuse_unbound(self, cell: Cell) -> NoReturn:
        name = cell.name
        if cell.lost_at is not None:
            raise CompileError(
                f"{name} is bound only inside the block that starts on line "
                f"{cell.lost_at.frames[0][1]}, and not on every path through it",
                fix=f"give it a value before that block, as in `{name} = 0`",
            )
        if self.enclosing and self.enclosing.find(name) not in (None, cell):
            raise CompileError(
                f"this function assigns to {name}, so that name is its own, and has no value yet",
                fix=f"to change the {name} outside it, start the function with `nonlocal {name}`",
            )
        raise CompileError(
            f"this function assigns to {name}, but has not yet given it a value here",
            fix="assign to it before the loop or branch, or give the new value another name",
        )


def did_you_mean(name: str, known: Sequence[str]) -> str:
    close = difflib.get_close_matches(
        name, [each for each in known if each[0] != "_"], n=1, cutoff=0.5
    )
    return f"did you mean {close[0]}?" if close else ""
