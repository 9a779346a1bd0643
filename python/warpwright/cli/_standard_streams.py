"""Standard output whose failure ends the command, whoever was writing to it."""

from __future__ import annotations

import io
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout, suppress
from typing import Any

from warpwright._base.errors import UsageError


class _Output(io.FileIO):
    """Remembers a failure, which argparse would swallow and a script would be blamed for."""

    error: OSError | None = None

    def write(self, data: Any) -> int:
        view, done = memoryview(data).cast("B"), 0
        try:
            while done < len(view):  # a disk that fills up takes a part, and reports nothing
                done += os.write(self.fileno(), view[done:])
        except OSError as error:
            self.error = error
            raise
        return done


@contextmanager
def checked_streams() -> Iterator[None]:
    """Raises BrokenPipeError if the reader has gone, and UsageError for any other lost output."""
    original = sys.stdout
    if original is not sys.__stdout__:  # the caller has its own
        yield
        return
    # A write to this fails as one to a closed descriptor does, and no file can take its number.
    descriptor = original.fileno() if original else os.open(os.devnull, os.O_RDONLY)
    if sys.stderr is None:  # or else `print` would send errors to standard output
        sys.stderr = open(os.devnull, "w")  # noqa: SIM115
    output = _Output(descriptor, "w", closefd=False)
    is_unbuffered = getattr(original, "write_through", False)
    stream = io.TextIOWrapper(
        output if is_unbuffered else io.BufferedWriter(output),
        encoding=getattr(original, "encoding", None),
        errors=original.errors if original and original.encoding == "utf-8" else "backslashreplace",
        line_buffering=output.isatty(),
        write_through=is_unbuffered,
    )
    has_other_error = False
    try:
        with redirect_stdout(stream):
            yield
    except Exception:
        has_other_error = output.error is None
        raise
    finally:
        with suppress(OSError, ValueError):  # a script may have closed it
            stream.flush()
        if error := output.error:
            # Without this, Python complains as it flushes at exit.
            os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)
        if error and not has_other_error:
            if isinstance(error, BrokenPipeError):
                raise error
            raise UsageError(f"cannot write to standard output: {error.strerror}") from None
