"""Finds a Python function's syntax tree, and the values that its free names have."""

from __future__ import annotations

import ast
import builtins
import linecache
import re
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property, lru_cache
from pathlib import Path
from types import CellType, FrameType, FunctionType
from typing import Any

from warpwright._base.errors import CompileError
from warpwright._frontend.prompt import recalled

_PACKAGE = Path(__file__).parent.parent
_LIBRARY = {_PACKAGE / folder for folder in ("lang", "pipeline", "_tirx")}
_READERS = {
    f"{__package__}.{name}" for name in ("expressions", "kernels", "mutation", "statements")
}
_SETS_ATTRIBUTE = re.compile(r"\s*self\._*(\w+)\s*(:[^=]*)?=[^=]")


class _Closure(Mapping[str, Any]):
    """A function's free variables as they are now, since Python binds them late."""

    def __init__(self, cells: dict[str, CellType]) -> None:
        self._cells = cells

    def __getitem__(self, name: str) -> Any:
        try:
            return self._cells[name].cell_contents
        except ValueError:
            raise KeyError(name) from None

    def __iter__(self) -> Iterator[str]:
        return iter(self._cells)

    def __len__(self) -> int:
        return len(self._cells)


class Source:
    """The text of a function, kept from the moment that it was defined."""

    def __init__(
        self,
        function: Callable[..., Any],
        definer: Mapping[str, Any] | None = None,
        is_tirx: bool = False,
    ):
        """`definer` holds the locals around the function, which annotations do not capture."""
        if not isinstance(function, FunctionType) or function.__name__ == "<lambda>":
            raise CompileError(f"{function!r} is not a function written with `def`")
        code = function.__code__
        self.function = function
        self.file = (code.co_filename.startswith("<") and recalled(function)) or code.co_filename
        linecache.checkcache(self.file)
        self._lines = linecache.getlines(self.file, function.__globals__)
        self.namespaces: tuple[Mapping[str, Any], ...] = function.__globals__, vars(builtins)
        if function.__closure__:
            cells = dict(zip(code.co_freevars, function.__closure__, strict=True))
            self.namespaces = _Closure(cells), *self.namespaces
        self.definer = definer or {}
        self.is_tirx = is_tirx  # it was written against `tvm`, whose rules for names differ
        self.is_ours = str(function.__module__).startswith("warpwright.")
        # The language's own helpers are left out of reports, which then show their caller's line.
        self.is_library = Path(self.file).parent in _LIBRARY

    @cached_property
    def definition(self) -> ast.FunctionDef:
        code = self.function.__code__
        key = code.co_name, code.co_firstlineno
        found = _definition(_excerpt(self._lines, code.co_firstlineno), *key)
        last = max(line or 0 for _, _, line in code.co_lines())
        if found is None or (found.end_lineno or 0) < last:
            found = _definition("".join(self._lines), *key)
        if found is None:
            raise CompileError(
                f"Python has kept no source for {code.co_name}, and kernels are read from source",
                fix="define it with `def` in a file, a notebook cell, or a prompt with readline",
                frames=[(self.file, code.co_firstlineno, 0, code.co_name)],
            )
        return found

    def mentions(self, word: str, node: ast.stmt | ast.expr) -> bool:
        return any(word in line for line in self._lines[node.lineno - 1 : node.end_lineno])

    def place(self, node: ast.stmt | ast.expr | ast.arg) -> tuple[int, int]:
        """Its line, and its column in characters from 1."""
        column = node.col_offset
        if not (line := self._lines[node.lineno - 1]).isascii():
            column = len(line.encode()[:column].decode(errors="ignore"))
        return node.lineno, column + 1


def attributes_being_set() -> list[str]:
    """Those of each `self.x = ...` that plain Python has reached from the kernel, outermost first.

    The language's own classes are left out, since they name their parts themselves.
    """
    names = []
    frame: FrameType | None = sys._getframe()
    while frame and (module := str(frame.f_globals.get("__name__"))) not in _READERS:
        if not module.startswith("warpwright.") or module.startswith("warpwright.kernels"):
            line = linecache.getline(frame.f_code.co_filename, frame.f_lineno)
            names += [found[1]] if (found := _SETS_ATTRIBUTE.match(line)) else []
        frame = frame.f_back
    return names[::-1]


def _excerpt(lines: Sequence[str], first: int) -> str:
    """The function that starts on line `first`, in its place, since a whole file is slow to parse.

    Indentation says where it ends. If that misleads, as a string or a backslash may, the text
    does not parse, or stops short.
    """
    own = lines[first - 1 :]
    depth = len(own[0]) - len(own[0].lstrip(" \t")) if own else 0
    has_body = False
    for count, line in enumerate(own):
        text = line.lstrip(" \t")
        is_outside = len(line) - len(text) <= depth and text[:1] not in "#)\n\r\f"
        if is_outside and has_body:
            own = own[:count]
            break
        has_body = has_body or text.startswith("def ")
    opening = "\n" * (first - 2) + "if True:\n" if depth else "\n" * (first - 1)
    return opening + "".join(own)


@lru_cache(maxsize=256)
def _parsed(text: str) -> list[ast.stmt]:
    try:
        return ast.parse(text).body
    except SyntaxError:
        return []


def _definition(text: str, name: str, first: int) -> ast.FunctionDef | None:
    """The function of this name which, as Python counts, starts on line `first`."""
    pending: list[ast.AST] = [*_parsed(text)]
    while pending:
        node = pending.pop()
        if isinstance(node, ast.FunctionDef):
            start = node.decorator_list[0].lineno if node.decorator_list else node.lineno
            if (node.name, start) == (name, first):
                return node
        for field in ("body", "orelse", "finalbody", "handlers", "cases"):
            pending += getattr(node, field, ())
    return None
