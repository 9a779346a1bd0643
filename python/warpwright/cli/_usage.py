"""What the commands share: exit statuses, and the reading of option values."""

import argparse
import ast
from collections.abc import Callable
from enum import IntEnum

from warpwright._base.errors import ToolError, UsageError
from warpwright._base.toolkit import require_tool


class Status(IntEnum):
    FINE = 0
    KERNEL_AT_FAULT = 1
    WRONG_USAGE = 2


def assignment(text: str) -> tuple[str, object]:
    """NAME=VALUE, where the value is a Python literal, true, false, or else a string."""
    name, equals, value = text.partition("=")
    if not (name.isidentifier() and equals):
        raise argparse.ArgumentTypeError(f"{text!r} is not of the form NAME=VALUE")
    if value in ("true", "false"):
        return name, value == "true"
    try:
        return name, ast.literal_eval(value)
    except (ValueError, SyntaxError, TypeError):
        return name, value


def at_least(least: int) -> Callable[[str], int]:
    def integer(text: str) -> int:
        if int(text) < least:
            raise argparse.ArgumentTypeError(f"{text} is less than {least}")
        return int(text)

    return integer


def require_tools(*names: str) -> None:
    try:
        for name in names:
            require_tool(name)
    except ToolError as error:
        raise UsageError(str(error)) from None
