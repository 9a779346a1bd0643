"""Finds the text of a function that was typed at the prompt, and gives it to `linecache`."""

import __future__

import ast
import inspect
import linecache
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import count
from types import CodeType, FunctionType

_LONGEST_STATEMENT = 1000  # lines; a statement that was mistyped never ends

_numbers = count(1)


def recalled(function: FunctionType) -> str | None:
    """A new name under which `linecache` has the statement that defined it, if it needs one."""
    code = function.__code__
    if code.co_filename in linecache.cache:
        return None
    lines = _from_history(code) if code.co_filename == "<stdin>" else []
    with suppress(OSError):  # Python keeps it apart from 3.14 on, and before 3.13 not at all
        lines = lines or inspect.findsource(function)[0]
    if not lines:
        return None
    name = f"<typed-{next(_numbers)}>"
    linecache.cache[name] = (0, None, lines, name)
    return name


def _from_history(code: CodeType) -> list[str]:
    """readline's statement is trusted only if it compiles to that very code."""
    readline = sys.modules.get("readline")
    if readline is None:
        return []
    length = readline.get_current_history_length()
    history = [f"{readline.get_history_item(i + 1)}\n" for i in range(length)]
    for first in reversed(range(code.co_firstlineno - 1, length)):
        if history[first].lstrip().startswith(("@", f"def {code.co_name}")):
            lines = _statement(history[first - code.co_firstlineno + 1 :])
            if _defines("".join(lines), code):
                return lines
    return []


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
