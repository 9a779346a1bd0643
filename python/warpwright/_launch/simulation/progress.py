"""How a long run shows that it is getting on."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

Progress = Callable[[int, int], object]  # of the finished and the total number of CTAs

_QUIET_SECONDS = 2.0


@contextmanager
def progress_display(kernel: str, progress: bool | Progress | None) -> Iterator[Progress]:
    """One line on stderr, which appears only once a run is long and is gone when it ends."""
    if callable(progress):
        yield progress
        return
    wanted = sys.stderr is not None and sys.stderr.isatty() if progress is None else progress
    started = time.monotonic()
    shown = ""

    def show(finished: int, total: int) -> None:
        nonlocal shown
        seconds = time.monotonic() - started
        text = f"simulating {kernel}: {finished} of {total} CTAs, {seconds:.0f} s"
        if wanted and seconds >= _QUIET_SECONDS and text != shown:
            print(f"\r{text}", end="", file=sys.stderr, flush=True)
            shown = text

    try:
        yield show
    finally:
        if shown:
            print(f"\r{' ' * len(shown)}\r", end="", file=sys.stderr, flush=True)
