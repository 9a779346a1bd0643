"""How `ops.matmul` brings three arrays of given shapes and strides to one kernel."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import product
from typing import Any, NamedTuple

from warpwright._base.errors import ArgumentError
from warpwright._jit.compile import compile
from warpwright.kernels.gemm.repack import repack
from warpwright.ops import _arrays
from warpwright.ops._gemm import Epilogue, choose_gemm

_MOST_BATCH_DIMS = 3  # TMA has five dimensions
_ZERO_DEPTH = 8


class Plan:
    """Serves every call whose arrays have the shapes, strides, dtypes and alignment of these.

    `inputs` are a, b and then the epilogue's arrays.
    """

    def __init__(
        self, inputs: Sequence[Any], out: Any, target: str, epilogue: Epilogue | None
    ) -> None:
        a, b, *_ = inputs
        self._shape, self._strides = _View.whole(out)
        self._dtype = out.dtype
        self.footprints = _arrays.Footprints(inputs, out)
        self._is_empty = 0 in self._shape
        if self._is_empty:
            return

        # An epilogue is told where its tile lies, so then the result must keep its dimensions.
        left, right, result = _as_matrices(a, b, out, merge=epilogue is None)
        # By columns, the result is the transposed product's by rows.
        self._exchanges = (
            epilogue is None
            and not _arrays.has_whole_rows(result.of(out))
            and _arrays.has_whole_rows(result.transposed().of(out))
        )
        if self._exchanges:
            a, b, left, right, result = b, a, right, left, result.transposed()
        self._outer = result.shape[: -2 - _MOST_BATCH_DIMS]
        if self._outer and epilogue:
            raise ArgumentError(
                f"matmul: the result has shape {self._shape}, but with an epilogue it may have at "
                f"most {_MOST_BATCH_DIMS} batch dimensions"
            )
        self._left, self._right = _Operand(a, left, target), _Operand(b, right, target)
        self._result = result
        first = (0,) * len(self._outer)
        a, b = self._left.allocated(a), self._right.allocated(b)
        self._gemm = choose_gemm(
            a[first], b[first], result.of(out)[first], target, epilogue=epilogue
        )
        is_one_launch = self._left.is_a_view and self._right.is_a_view and not self._outer
        self._launch = self._gemm.launcher([left, right, result]) if is_one_launch else None

    def new_result(self, like: Any) -> Any:
        """Only torch tensors find a plan again, so only they need this."""
        # new_empty takes twice as long to read its arguments.
        return like.new_empty_strided(self._shape, self._strides, dtype=self._dtype)

    def run(self, a: Any, b: Any, out: Any, extras: tuple[Any, ...]) -> None:
        if self._is_empty:
            return
        if self._exchanges:
            a, b = b, a
        if self._launch and self._launch(a, b, out, *extras):
            return
        a, b, out = self._left.prepared(a), self._right.prepared(b), self._result.of(out)
        if not self._outer:
            self._gemm(a, b, out, *extras)
            return
        a, b = (_arrays.broadcast(x, (*self._outer, *x.shape[len(self._outer) :])) for x in (a, b))
        for index in product(*map(range, self._outer)):
            self._gemm(a[index], b[index], out[index])


class _View(NamedTuple):
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    @classmethod
    def whole(cls, array: Any) -> _View:
        strides = (step // array.itemsize for step in _arrays.byte_strides(array))
        return cls(tuple(array.shape), tuple(strides))

    def of(self, array: Any) -> Any:
        return _arrays.strided(array, self.shape, self.strides)

    def transposed(self) -> _View:
        return _View(*((*each[:-2], each[-1], each[-2]) for each in self))

    def widened(self, position: int) -> _View:
        """With a new dimension of extent 1."""
        shape, strides = list(self.shape), list(self.strides)
        shape.insert(position, 1)
        strides.insert(position, 0)
        return _View(tuple(shape), tuple(strides))


class _Operand:
    """The way from an array to (..., rows, K) matrices that TMA can walk."""

    def __init__(self, array: Any, view: _View, target: str) -> None:
        self._view, self._shape = view, view.shape
        self._repack = None
        matrices = view.of(array)
        if view.shape[-1] > 0 and not any(map(_arrays.has_tma_rows, (matrices, matrices.mT))):
            # The copy reads along whichever dimension has the shorter step.
            self._turns = 0 < view.strides[-2] < view.strides[-1]
            self._view = view.transposed() if self._turns else view
            options = {"dtype": _arrays.dtype_of(array), "batch_dims": len(view.shape) - 2}
            self._repack = compile(repack.specialize(**options), target)

    @property
    def is_a_view(self) -> bool:
        return self._repack is None and self._shape[-1] > 0

    def prepared(self, array: Any) -> Any:
        if self._shape[-1] == 0:
            return self._zeros(array)
        array = self._view.of(array)
        if self._repack is None:
            return array
        padded = self._padded(array)
        self._repack(array, padded)
        return self._within(padded)

    def allocated(self, array: Any) -> Any:
        """Matrices that lie as `prepared` ones do, without running anything."""
        if self._repack is None:
            return self.prepared(array)
        return self._within(self._padded(self._view.of(array)))

    def _zeros(self, like: Any) -> Any:
        """What stands in for no columns, so that the sums are zero and an epilogue still runs."""
        zeros = _arrays.empty((*self._shape[:-1], _ZERO_DEPTH), like)
        zeros[...] = 0
        return zeros

    def _padded(self, source: Any) -> Any:
        *leading, columns = source.shape
        unit = _arrays.L2_LINE_BYTES // source.itemsize
        return _arrays.empty((*leading, columns + -columns % unit), source)

    def _within(self, padded: Any) -> Any:
        return padded[..., : self._shape[-2]].mT if self._turns else padded[..., : self._shape[-1]]


class _Axis(NamedTuple):
    """A dimension of the result, and its step in a, b and the result."""

    extent: int
    steps: tuple[int, ...]


def _as_matrices(a: Any, b: Any, out: Any, merge: bool) -> tuple[_View, _View, _View]:
    """Views as (..., M, K), (..., N, K) and (..., M, N). What is broadcast has an extent of 1."""
    left, right, result = map(_View.whole, (a, b, out))
    if b.ndim == 1:
        right, result = right.widened(1), result.widened(out.ndim)
    if a.ndim == 1:
        left, result = left.widened(0), result.widened(-1)
    right = right.transposed()

    def step(view: _View, i: int) -> int:
        return view.strides[i] if -i <= len(view.shape) and view.shape[i] > 1 else 0

    views = left, right, result
    batch = range(-len(result.shape), -2)
    axes = [_Axis(result.shape[i], tuple(step(view, i) for view in views)) for i in batch]
    axes.append(_Axis(result.shape[-2], (left.strides[-2], 0, result.strides[-2])))
    *axes, rows = _merged(axes) if merge else axes

    def viewed(which: int, extent: int, pitch: int) -> _View:
        steps = [axis.steps[which] for axis in axes]
        extents = [axis.extent if s else 1 for axis, s in zip(axes, steps, strict=True)]
        shape, strides = views[which]
        return _View((*extents, extent, shape[-1]), (*steps, pitch, strides[-1]))

    return (
        viewed(0, rows.extent, rows.steps[0]),
        viewed(1, right.shape[-2], right.strides[-2]),
        viewed(2, rows.extent, rows.steps[2]),
    )


def _merged(axes: list[_Axis]) -> list[_Axis]:
    """The fewest axes that walk the same elements. The last is the rows, which b does not have."""
    merged = axes[-1:]
    for outer in reversed(axes[:-1]):
        inner = merged[0]
        if outer.extent == 1:
            continue
        extent = outer.extent * inner.extent
        if inner.extent == 1 and outer.steps[1] == 0:
            merged[0] = outer
        elif outer.steps == tuple(s * inner.extent for s in inner.steps) and extent < 2**31:
            merged[0] = _Axis(extent, inner.steps)
        else:
            merged.insert(0, outer)
    return merged
