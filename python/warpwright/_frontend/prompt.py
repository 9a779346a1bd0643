"""Finds the text of a function that was typed at the prompt, which Python before 3.13 forgets."""

import __future__

import ast
import linecache
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import count
from types import CodeType

_LONGEST_STATEMENT = 1000  # lines; a statement that was mistyped never ends

_numbers = count(1)


def recalled(code: CodeType) -> str | None:
    """A name under which `linecache` now has the statement that defined `code`.

    It comes from readline's history, and is trusted only if it compiles to that very code.
    """
    readline = sys.modules.get("readline")
    if readline is None:
        return None
    length = readline.get_current_history_length()
    history = [f"{readline.get_history_item(i + 1)}\n" for i in range(length)]
    for first in reversed(range(code.co_firstlineno - 1, length)):
        if history[first].lstrip().startswith(("@", f"def {code.co_name}")):
            lines = _statement(history[first - code.co_firstlineno + 1 :])
            if _defines("".join(lines), code):
                name = f"<stdin-{next(_numbers)}>"
                linecache.cache[name] = (0, None, lines, name)
                return name
    return None


def _statement(lines: Sequence[str]) -> list[str]:
    """The first whole statement."""
    if not lines[0][0].isspace():
        for end, following in enumerate([*lines[1:_LONGEST_STATEMENT], "."], 1):
            if not following[0].isspace() and not following.startswith(("#", "else", "elif")):
                with suppress(SyntaxError):
                    ast.parse("".join(lines[:end]))
                    return list(lines[:end])
    return []


def _defines(text: str, code: CodeType) -> bool:
    flags = code.co_flags & __future__.annotations.compiler_flag
    with suppress(SyntaxError):
        return code in _nested(compile(text, "<stdin>", "exec", flags, dont_inherit=True))
    return False


def _nested(code: CodeType) -> Iterator[CodeType]:
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield constant
            yield from _nested(constant)
