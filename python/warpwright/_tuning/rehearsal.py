"""Trying kernels on a caller's own tensors, and then putting back what they held."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from warpwright._base.compare import as_array, find_mismatch
from warpwright._base.dtypes import dtype_name, is_float
from warpwright._base.errors import ArgumentError, KernelError
from warpwright._launch.compiled import CompiledKernel

if TYPE_CHECKING:
    from typing_extensions import Self


class Rehearsal:
    """The tensors themselves are used, since copies would lose their strides and overlaps."""

    def __init__(
        self,
        args: tuple[object, ...],
        outputs: dict[str, Any],
        *,
        reference: Callable[..., Any] | None,
        rtol: float | None,
        atol: float | None,
    ) -> None:
        self._args = args
        # torch's `data` keeps our writes from autograd, and no kernel takes a read-only array.
        self._outputs = {
            name: each if isinstance(each, np.ndarray) else each.data
            for name, each in outputs.items()
            if not isinstance(each, np.ndarray) or each.flags.writeable
        }
        self._reference = reference
        self._tolerance = {"rtol": rtol, "atol": atol}
        self._original = self._start = self._snapshot()
        self._expected: list[Any] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._start = self._original
        self.reset()

    def reset(self) -> None:
        for output, start in zip(self._outputs.values(), self._start, strict=True):
            output[...] = start

    def fault_of(self, kernel: CompiledKernel) -> str | None:
        try:
            if self._expected is None:
                self._expected = self._expect(kernel)
            self.reset()
            kernel(*self._args)
        except (ArgumentError, KernelError) as error:
            return str(error)
        return self._mismatch(self._expected)

    def _expect(self, first: CompiledKernel) -> list[Any]:
        expected = self._answer(first)
        self.reset()
        if self._mismatch(expected):
            return expected
        # The outputs hold the answer already, so a kernel that wrote nothing would pass.
        for output in self._outputs.values():
            if is_float(dtype_name(output.dtype)):
                output[...] = 1.5
        self._start = self._snapshot()
        return self._answer(first)

    def _answer(self, first: CompiledKernel) -> list[Any]:
        self.reset()
        answer = (self._reference or first)(*self._args)
        if answer is None:  # it has written into the arguments
            return self._snapshot()
        answers = answer if isinstance(answer, tuple | list) else [answer]
        if len(answers) != len(self._outputs):
            raise TypeError(
                f"the reference returns {len(answers)} values, but needs one for each tensor that "
                f"{first.name} writes: {', '.join(self._outputs)}"
            )
        return [_copy(each) for each in answers]

    def _mismatch(self, expected: list[Any]) -> str | None:
        for (name, got), wanted in zip(self._outputs.items(), expected, strict=True):
            if not _is_identical(got, wanted) and (
                mismatch := find_mismatch(name, as_array(got), as_array(wanted), **self._tolerance)
            ):
                return mismatch
        return None

    def _snapshot(self) -> list[Any]:
        return [_copy(each) for each in self._outputs.values()]


def _copy(tensor: Any) -> Any:
    return tensor.clone() if hasattr(tensor, "clone") else np.array(tensor)


def _is_identical(got: Any, wanted: Any) -> bool:
    """A short cut on the GPU, which most candidates take."""
    alike = type(got) is type(wanted) and (got.device, got.dtype) == (wanted.device, wanted.dtype)
    return alike and getattr(got, "is_cuda", False) and got.itemsize > 1 and got.equal(wanted)
