"""The allocations and launches of one `ops.quantize`, and doing them again without its checks."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from typing import Any

from warpwright._jit.compile import compile
from warpwright._jit.kernels import JitKernel
from warpwright._launch.compiled import CompiledKernel
from warpwright.kernels.quantize.runs import RUN, RUNS, Wide
from warpwright.ops import _arrays


class Job:
    """Quantises a stack of matrices along their rows, and notes each step."""

    def __init__(self, x: Any, dtype: str, target: str) -> None:
        self.x, self.dtype, self._target = x, dtype, target
        self.allocations: list[tuple[Any, float | None]] = []
        self.launches: list[tuple[CompiledKernel, tuple[Any, ...]]] = []

    def allocate(self, shape: Sequence[int], dtype: str, fill: float | None = None) -> Any:
        array = _arrays.empty(shape, self.x, dtype)
        if fill is not None:
            array[...] = fill
        self.allocations.append((array, fill))
        return array

    def run(self, kernel: JitKernel, *tensors: Any, **constexprs: object) -> None:
        x = self.x
        if not _arrays.has_memory(x) or 0 in x.shape:
            return
        constexprs |= {"source": _arrays.dtype_of(x), "dtype": self.dtype, "wide": _wide(x)}
        compiled = _compiled(kernel, self._target, **constexprs)
        compiled(x, *tensors)
        self.launches.append((compiled, (x, *tensors)))


def _wide(x: Any) -> Wide:
    """Which way the kernels can read `x` 16 bytes at a time."""
    leap, down, across = _arrays.byte_strides(x)
    if x.shape[2] % RUN != 0 or (_arrays.address(x) | leap) % 16 != 0:
        return None
    if across == x.itemsize and down % 16 == 0:
        return "rows"
    return "columns" if down == x.itemsize and across % 16 == x.shape[1] % RUNS == 0 else None


@cache
def _compiled(kernel: JitKernel, target: str, **constexprs: object) -> CompiledKernel:
    return compile(kernel.specialize(**constexprs), target)


class Plan:
    """A job on torch tensors, with each tensor as a view of an input or of an allocation."""

    def __init__(self, job: Job, bases: Sequence[Any], results: Sequence[Any]) -> None:
        places = {base.data_ptr(): i for i, base in enumerate(bases)}

        def found(tensors: Sequence[Any]) -> list[tuple[int, Any]]:
            indices = [places[each.data_ptr()] for each in tensors]
            return [
                (i, _arrays.view_from(bases[i], t)) for i, t in zip(indices, tensors, strict=True)
            ]

        self._allocations = [(each.shape, each.dtype, fill) for each, fill in job.allocations]
        self._launches = [(compiled, found(tensors)) for compiled, tensors in job.launches]
        self._results = found(results)

    @classmethod
    def of(cls, job: Job, inputs: Sequence[Any], results: Sequence[Any]) -> Plan | None:
        """None if the job worked on a copy."""
        bases = [*inputs, *(array for array, _ in job.allocations)]
        starts = {base.data_ptr() for base in bases}
        used = {each.data_ptr() for _, tensors in job.launches for each in tensors}
        return cls(job, bases, results) if used == starts and len(starts) == len(bases) else None

    def run(self, inputs: Sequence[Any]) -> list[Any]:
        x, bases = inputs[0], [*inputs]
        for shape, dtype, fill in self._allocations:
            bases.append(
                x.new_empty(shape, dtype=dtype)
                if fill is None
                else x.new_full(shape, fill, dtype=dtype)
            )

        def seen(views: Sequence[tuple[int, Any]]) -> list[Any]:
            return [bases[i].as_strided(*view) if view else bases[i] for i, view in views]

        for compiled, views in self._launches:
            compiled(*seen(views))
        return seen(self._results)
