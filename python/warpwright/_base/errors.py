"""What Warpwright raises, and how a mistake in a kernel's source is shown."""

import copyreg
import linecache
import re
import unicodedata
from collections.abc import Iterable
from types import TracebackType
from typing import Any

# File, line, column in characters from 1 (0 if unknown), and function.
Frame = tuple[str, int, int, str]


class Error(Exception):
    """The base of every error that Warpwright raises on purpose."""

    def __init_subclass__(cls) -> None:
        if cls.__module__ == __name__:
            cls.__module__ = "warpwright"  # tracebacks and pickles use the public name

    def __reduce__(self) -> tuple[Any, ...]:
        # The default calls __init__ with self.args, which leaves out keyword arguments.
        return copyreg.__newobj__, (type(self), *self.args), self.__dict__  # type: ignore[attr-defined]


class ArgumentError(Error, ValueError):
    """A call that its kernel cannot take. Nothing has run, and no output has changed."""


class DriverError(Error, RuntimeError):
    """The CUDA driver is missing, or it refused a request."""


class ToolError(Error, RuntimeError):
    """ptxas or nvdisasm is missing, or it failed."""


class UsageError(Error):
    """A command cannot be done as it was given, or on this machine."""


class FormatError(Error, ValueError):
    """A kernel file is foreign, truncated, damaged, or from a later release."""


class KernelError(Error):
    """The simulator found a mistake that would hang a GPU or corrupt its results.

    `kind` is "deadlock", "race", "out-of-bounds", "uninitialized" or "misuse".
    """

    def __init__(self, message: str, *, kind: str, findings: Iterable[Any] = ()) -> None:
        super().__init__(message)
        self.kind = kind
        self.findings = list(findings)


class CompileError(Error):
    """A kernel that cannot be compiled: where, why, and what to do about it.

    `frames` leads from the offending line out through the inline calls that reached it.
    """

    def __init__(
        self, cause: str, *, fix: str = "", frames: Iterable[Frame] = (), notes: Iterable[str] = ()
    ) -> None:
        super().__init__(cause)
        self.cause = cause
        self.fix = fix
        self.frames = tuple(frames)
        self.notes = tuple(notes)

    @property
    def file(self) -> str | None:
        return self.frames[0][0] if self.frames else None

    @property
    def line(self) -> int | None:
        return self.frames[0][1] if self.frames else None

    @property
    def column(self) -> int | None:
        return self.frames[0][2] if self.frames else None

    def __str__(self) -> str:
        place = f"{_place(self.frames[0])}: " if self.frames else ""
        lines = [f"{place}error: {self.cause}"]
        if self.frames:
            lines += excerpt(*self.frames[0][:3])
        lines += [f"  {line}" for note in self.notes for line in note.splitlines()]
        for frame in self.frames[1:]:
            lines.append(f"  called from {_place(frame)}, in {frame[3]}")
            lines += excerpt(*frame[:3])[:1]
        if self.fix:
            lines.append(f"  fix: {self.fix}")
        return "\n".join(lines)


class CompileWarning(UserWarning):
    """A kernel that compiles, but probably not as its author meant."""


def excerpt(file: str, line: int, column: int) -> list[str]:
    """The numbered source line with carets under the name at `column`; empty without source."""
    source = linecache.getline(file, line).rstrip()
    if not source:
        return []
    lines = [f"{line:5} | {source.expandtabs(4)}"]
    if 1 <= column <= len(source):
        name = re.match(r"\w+(\.\w+)*|.", source[column - 1 :])
        indent = _width(source[: column - 1].expandtabs(4))
        carets = "^" * _width(name[0] if name else " ")
        lines.append(f"{'':{len(f'{line:5}')}} | {' ' * indent}{carets}")
    return lines


def _place(frame: Frame) -> str:
    file, line, column, _ = frame
    return f"{file}:{line}:{column}" if column else f"{file}:{line}"


def _width(text: str) -> int:
    """How many terminal cells the text takes."""
    visible = (c for c in text if not unicodedata.combining(c))
    return sum(2 if unicodedata.east_asian_width(c) in "WF" else 1 for c in visible)


class UsersFrames:
    """A block that leaves our frames out of a CompileError's traceback, and out of its cause's.

    It is no generator, since contextlib would put the traceback back.
    """

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if not isinstance(error, CompileError):
            return
        error.__traceback__ = _without_ours(error.__traceback__)
        if cause := error.__cause__:
            cause.__traceback__ = _without_ours(cause.__traceback__)
        # Python shows a cause only if it was raised in the user's own code.
        error.__cause__ = cause if cause and cause.__traceback__ else None


def _without_ours(traceback: TracebackType | None) -> TracebackType | None:
    kept = []
    while traceback is not None:
        module = traceback.tb_frame.f_globals.get("__name__", "")
        if module.partition(".")[0] not in ("warpwright", "contextlib"):
            kept.append(traceback)
        traceback = traceback.tb_next
    for each in reversed(kept):
        traceback = TracebackType(traceback, each.tb_frame, each.tb_lasti, each.tb_lineno)
    return traceback
