"""What one thread of a quantiser holds: a few runs of 16 neighbours in a row.

It loads all of them before it uses any, which keeps enough bytes in flight to fill the memory bus.
"""

from __future__ import annotations

from collections.abc import Callable

from warpwright import lang as T
from warpwright._dtypes import BITS

RUN = 16
RUNS = 4


def matrices(dtype: str, aligned: bool) -> T.Buffer:
    """The input. If `aligned`, its rows are whole runs, which are read 16 bytes at a time."""
    strides = "matrix_pitch: int64", "row_pitch: int64", 1 if aligned else "step: int64"
    align = 16 if aligned else BITS[dtype] // 8
    return T.Buffer(("batch", "rows", "K"), dtype, strides=strides, align=align)


@T.inline
def check_rows(X: T.Tile, aligned: bool) -> None:
    """Call it in the host's code."""
    if aligned:
        assert X.shape[2] % RUN == 0, "aligned rows are whole runs"
        for pitch in T.static(X.strides[:2]):
            assert pitch * BITS[X.dtype] % 128 == 0, "aligned rows start on multiples of 16 bytes"


def data(dtype: str) -> T.Buffer:
    return T.Buffer(("batch", "rows", "K"), dtype)


class Runs:
    """`place(i)` is the matrix, row and first column of run i. What lies outside `X` is zero."""

    def __init__(
        self, X: T.Tile, aligned: bool, place: Callable[[T.Expr], tuple[T.Expr, T.Expr, T.Expr]]
    ) -> None:
        self._X, self._aligned, self._place = X, aligned, place
        self._values = T.alloc_local((RUNS, RUN), X.dtype)

    def is_inside(self, i: T.Expr, j: T.Expr | int = 0) -> T.Expr:
        matrix, row, column = self._place(i)
        batch, rows, columns = self._X.shape
        return (matrix < batch) & (row < rows) & (column < columns - j)

    @T.inline
    def load(self) -> None:
        per_load: T.let = 128 // BITS[self._X.dtype] if self._aligned else 1
        wide = T.meta_var("uint32x4" if self._aligned else f"uint{BITS[self._X.dtype]}")
        for i, j in T.static([(i, j) for i in range(RUNS) for j in range(0, RUN, per_load)]):
            matrix, row, column = T.meta_var(self._place(i))
            self._values.vstore([i, j], T.cast(0, wide))
            if self.is_inside(i, 0 if self._aligned else j):
                self._values.vstore([i, j], self._X.vload([matrix, row, column + j], wide))

    @T.inline
    def peak(self, *runs: T.Expr) -> T.Expr:
        """The bits of the largest magnitude in these runs, or in all, as a float32."""
        peak = T.uint32(0)
        for i in T.static(runs or range(RUNS)):
            for j in T.unroll(RUN):
                bits: T.let = T.reinterpret("uint32", T.float32(self._values[i, j]))
                peak = T.max(peak, bits & 0x7FFFFFFF)
        return peak

    @T.inline
    def store(self, Y: T.Tile, i: T.Expr, factor: T.Expr) -> None:
        """Writes run i times `factor` to its place in `Y`."""
        matrix, row, column = T.meta_var(self._place(i))
        per_store: T.let = RUN if self._aligned else 8 // BITS[Y.dtype]
        inverse: T.let = factor
        for j in T.static(range(0, RUN, per_store)):
            scaled = [T.float32(self._values[i, j + k]) * inverse for k in range(per_store)]
            if self.is_inside(i, j):
                Y.vstore([matrix, row, column + j], _rounded(scaled, Y.dtype))


def _rounded(values: list[T.Expr], dtype: str) -> T.Expr:
    if len(values) == 1:
        return T.cast(values[0], dtype)
    return T.cast(T.vector(*values), f"{dtype}x{len(values)}")


@T.inline
def peak_among(peak: T.Expr, threads: int) -> T.Expr:
    """The largest peak in each group of `threads` neighbours. More than a warp are a whole CTA."""
    largest = T.warp_reduce(peak, "max", min(threads, 32))
    if threads > 32:
        peaks = T.alloc_shared((threads // 32,), "uint32")
        if T.lane_id() == 0:
            peaks[T.warp_id()] = largest
        T.cuda.cta_sync()
        largest = T.warp_reduce(peaks[T.lane_id() % (threads // 32)], "max", threads // 32)
    return largest
