"""Softmax over rows that arrive a block at a time, in a register tile of any layout."""

from __future__ import annotations

from math import inf, log

from warpwright import lang as T
from warpwright.kernels.common.rows import Rows
from warpwright.lang import tile as Tx

HEADROOM = 8.0  # in doublings: weights reach 2^8, which float16 holds
SMALL_HEADROOM = 3.0  # any more, and the worst errors near twice those of an exact peak

# `score * scale - peak * scale` is one instruction, but its second product is rounded. Past this
# the error is a whole doubling or more, and the peak is subtracted first instead.
LARGEST_OFFSET = 2.0**20


class OnlineSoftmax:
    """Turns blocks of `scores` into weights `2 ** (scale * (score - peak))`, and sums each row's.

    For each block, call `raise_peaks`, `exponentiate` and `add_weights`. Where the first gives
    true, whatever was made from earlier weights must be multiplied by `correction`. `scale` is
    positive, and a masked score is -inf. Whole warps call every method.

    A row keeps its old peak until a score passes it by `headroom` doublings. More saves rescaling;
    less keeps the largest weight at exactly 1, where rounding it to 16 bits loses nothing.
    """

    def __init__(self, scores: T.Tile, scale: T.Expr | float, headroom: float = HEADROOM) -> None:
        self.rows = Rows(scores)
        self._scale, self._headroom = scale, headroom
        self.correction = self.rows.vector()
        self.total = self.rows.vector()
        self.inverse = self.rows.vector()
        self.lse = self.rows.vector()
        self.peak = self.rows.vector()
        self._ceiling = self.rows.vector()  # the highest score that the peak still serves
        self._offset = self.rows.vector()
        self._total = self.rows.vector()  # of this thread's own weights
        self._restart()

    @T.inline
    def raise_peaks(self) -> T.Expr:
        """Whether any row of the warp took a new peak. If none did, `correction` is stale."""
        highest = self.rows.vector()
        Tx.max(highest, self.rows.values)
        is_over = False
        for r in T.unroll(self.rows.count):
            is_over |= highest[r, 0] > self._ceiling[r, 0]
        rose = T.ptx.any_sync(T.ALL_LANES, is_over)
        if rose:
            self._take_peaks(highest)
        return rose

    @T.inline
    def exponentiate(self, columns: slice = slice(None), emulated: int = 0) -> None:
        """Turns these of the thread's own columns into weights. Of every 16, `emulated` are done
        by a polynomial, which keeps the multipliers busy beside the slower exponential unit."""
        part = self.rows.values[:, columns]
        Tx.fma(part, part, self._scale, self._offset)
        by_unit: T.let = part.shape[1] * (16 - emulated) // 16
        for r in T.unroll(self.rows.count):
            for c in T.unroll(by_unit):
                part[r, c] = T.ptx.exp2(part[r, c])
            if emulated > 0:
                _exp2_by_polynomial(part[r, by_unit:])

    @T.inline
    def add_weights(self) -> None:
        Tx.sum(self._total, self.rows.values, accum=True)

    @T.inline
    def finish(self) -> None:
        """Sets each row's `total` of weights, its `inverse`, and `lse`, its natural log-sum-exp:
        0, 0 and -inf where every score was masked. The next block starts new rows."""
        for r in T.unroll(self.rows.count):
            total: T.let = self.rows.across_lanes(self._total[r, 0], "sum")
            self.total[r, 0] = total
            self.inverse[r, 0] = 0.0 if total == 0 else T.ptx.rcp(total)
            self.lse[r, 0] = T.fma(self.peak[r, 0], self._scale, T.ptx.log2(total)) * log(2)
        self._restart()

    @T.inline
    def _restart(self) -> None:
        Tx.fill(self.peak, -inf)
        Tx.fill(self._ceiling, -inf)
        Tx.zero(self._offset)
        Tx.zero(self._total)

    @T.inline
    def _take_peaks(self, highest: T.Tile) -> None:
        base = self.rows.vector()
        is_large = False
        for r in T.unroll(self.rows.count):
            peak: T.let = T.max(self.peak[r, 0], self.rows.across_lanes(highest[r, 0], "max"))
            base[r, 0] = 0.0 if peak == -inf else peak
            self.correction[r, 0] = T.ptx.exp2((self.peak[r, 0] - base[r, 0]) * self._scale)
            self._total[r, 0] *= self.correction[r, 0]
            self.peak[r, 0] = peak
            self._ceiling[r, 0] = T.fma(self._headroom, T.ptx.rcp(self._scale), peak)
            self._offset[r, 0] = -base[r, 0] * self._scale
            is_large |= T.abs(self._offset[r, 0]) > LARGEST_OFFSET
        if T.ptx.any_sync(T.ALL_LANES, is_large):
            Tx.sub(self.rows.values, self.rows.values, base)
            Tx.zero(self._offset)
            Tx.fill(self._ceiling, -inf)  # so that the next block comes here too


# A minimax fit to 2^x on [0, 1) that is exact at 0, highest power first. Its relative error is
# under 1e-4, a fifth of float16's rounding.
_COEFFICIENTS = 0.077067733, 0.22764424, 0.69511696, 1.0

# Adding this leaves floor(x), with float32's exponent bias, in a number's lowest bits.
_ROUNDER = 2.0**23 + 127


@T.inline
def _exp2_by_polynomial(x: T.Tile) -> None:
    """2^x as 2^floor(x) times a polynomial of the fraction. -inf gives 0, and NaN stays NaN."""
    whole, fraction = T.alloc_local(x.shape), T.alloc_local(x.shape)
    for i in T.unroll(x.shape[0]):
        x[i] = T.ptx.inline("max.NaN.f32 %0, %1, %2;", x[i], -127.0, return_type="float32")
    Tx.add(whole, x, _ROUNDER, rounding_mode="rm")
    Tx.sub(fraction, whole, _ROUNDER)
    Tx.sub(fraction, x, fraction)
    Tx.fill(x, _COEFFICIENTS[0])
    for coefficient in T.static(_COEFFICIENTS[1:]):
        Tx.fma(x, x, fraction, coefficient)
    for i in T.unroll(x.shape[0]):
        whole[i] = T.ptx.inline("shl.b32 %0, %1, 23;", whole[i], return_type="float32")
    Tx.mul(x, x, whole)
