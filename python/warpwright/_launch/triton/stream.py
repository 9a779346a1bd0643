"""The order of launches. Each runs to its end before the next begins."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import byte_bounds

from warpwright import _runtime
from warpwright._launch.simulation import simulate
from warpwright._launch.triton.memory import Array, Named, bytes_between


class Outline(NamedTuple):
    """What a kernel's Artifact says of a tensor."""

    name: str
    dtype: str
    rank: int
    read_early: bool


class Stream:
    def __init__(self, options: dict[str, Any]) -> None:
        self._options = options
        self._is_rehearsing = False
        self._last_changed: list[tuple[int, int]] = []  # ranges of addresses

    @contextmanager
    def rehearsing(self) -> Iterator[None]:
        """Launches inside are checked, and leave memory as they found it."""
        self._is_rehearsing = True
        try:
            yield
        finally:
            self._is_rehearsing = False

    def outlines(self, tensors: Sequence[Named], starts_early: bool) -> tuple[Outline, ...]:
        """A launch that starts early may read at once whatever the one before it left alone."""
        return tuple(
            Outline(name, array.dtype.name, array.ndim, starts_early and self._is_settled(array))
            for name, array in tensors
        )

    def run(self, kernel: _runtime.Artifact, tensors: Sequence[Named], words: list[int]) -> None:
        arrays = [array for _, array in tensors]
        spans = [bytes_between(*byte_bounds(array)) for array in arrays if array.size]
        copies = [span.copy() for span in spans]
        try:
            simulate(kernel, (*arrays, *words), **self._options)
        finally:
            pairs = zip(spans, copies, strict=True)
            changed = [(span, old) for span, old in pairs if not np.array_equal(span, old)]
            if self._is_rehearsing:
                for span, old in changed:
                    np.copyto(span, old)
            else:
                self._last_changed = [byte_bounds(span) for span, _ in changed]

    def _is_settled(self, array: Array) -> bool:
        start, end = byte_bounds(array)
        return not any(first < end and start < last for first, last in self._last_changed)
