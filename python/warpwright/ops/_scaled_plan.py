"""Repeats a scaled product without its checks, for torch tensors that look as the last did."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from warpwright.ops import _arrays


def are_views(passed: Sequence[Any], inputs: Sequence[Any]) -> bool:
    """Whether the kernel was passed the caller's own memory, and no copy."""
    return [each.data_ptr() for each in passed] == [each.data_ptr() for each in inputs]


class Plan:
    """A kernel, and how it sees each input. `read` is the inputs, and the epilogue's own arrays."""

    def __init__(
        self,
        gemm: Callable[..., None],
        inputs: Sequence[Any],
        passed: Sequence[Any],
        read: Sequence[Any],
        out: Any,
    ) -> None:
        self._gemm = gemm
        self._views = list(map(_arrays.view_from, inputs, passed))
        self._shape, self._dtype = out.shape, out.dtype
        self.footprints = _arrays.Footprints(read, out)

    def run(self, inputs: Sequence[Any], out: Any, extras: tuple[Any, ...]) -> Any:
        a, b, *scales = (
            each if view is None else each.as_strided(*view)
            for each, view in zip(inputs, self._views, strict=True)
        )
        if out is None:
            out = a.new_empty(self._shape, dtype=self._dtype)
        self._gemm(a, b, out, *scales, *extras)
        return out
