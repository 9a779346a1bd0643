"""Joins, on the chip, the results for parts of a sequence: a CTA's warps', and then a cluster's.

In memory, a result is its values, and then its peak and total.
"""

from __future__ import annotations

from collections.abc import Iterator
from math import e, inf, log, log2
from typing import NamedTuple

from warpwright import lang as T
from warpwright.kernels.attention.decode.products import ROWS
from warpwright.lang import tile as Tx
from warpwright.pipeline import PipelineState, Signal, TMABar, Warps

TAIL = 8  # a whole sector, since L2 reads one that is partly written from DRAM


class Result(NamedTuple):
    """A row of the output over some keys, each weighed by `exp(score - peak)`, held by a warp."""

    values: T.Tile  # the thread's `own_columns` of the weighted sum
    weights: T.Tile  # the peak, and their total

    @T.inline
    def output(self, dtype: str) -> T.Tile:
        total, rounded = self.weights[1], T.alloc_local(self.values.shape, dtype)
        Tx.mul(self.values, self.values, 0.0 if total == 0 else T.ptx.rcp(total))
        Tx.cast(rounded, self.values)
        return rounded

    @property
    def lse(self) -> T.Expr:
        return T.fma(T.ptx.log2(self.weights[1]), log(2), self.weights[0])


Results = Iterator[tuple[T.Expr, Result]]  # each with the number of its row


def own_columns(dim: int) -> slice:
    """Of a row that a warp holds."""
    return slice(T.lane_id() * (dim // 32), (T.lane_id() + 1) * (dim // 32))


@T.inline
def join(results: T.Tile, count: T.Expr | int) -> Result:
    """A warp joins the first `count` results. Lane i rescales result i."""
    most, dim = T.meta_var((results.shape[0], results.shape[1] - TAIL))
    own = T.lane_id() % most
    weights: T.float32[2]
    weights[0], weights[1] = -inf, 0.0
    if own < count:
        Tx.copy(weights, results[own, dim : dim + 2])
    values: T.float32[most, dim // 32]
    Tx.zero(values)
    for i in T.unroll(most):
        if i < count:
            Tx.copy(values[i], results[i, own_columns(dim)])

    peak = T.warp_reduce(weights[0], "max", most)
    factor = T.ptx.exp2((weights[0] - (0.0 if peak == -inf else peak)) * log2(e))
    weights[0], weights[1] = peak, T.warp_reduce(factor * weights[1], "sum", most)
    joined: T.float32[dim // 32]
    Tx.zero(joined)
    for i in T.unroll(most):
        Tx.fma(joined, values[i], T.ptx.shfl_sync("idx", factor, i), joined)
    return Result(joined, weights)


class CtaJoin:
    """Of the math warps, which come first in the CTA, and between them have `rows` rows."""

    def __init__(
        self, pool: T.SMEMPool, rows: T.Expr, dim: int, row_warps: int, key_warps: int
    ) -> None:
        self.rows, self.dim, self.room = rows, dim, row_warps * ROWS
        self.warps = row_warps * key_warps
        self._row_warps, self._key_warps = row_warps, key_warps
        self._by_warp = pool.alloc((key_warps, self.room, dim + TAIL))
        self._barrier = T.cuda.alloc_barrier()

    def prepare(self) -> None:
        """Comes before the work on each part, and waits until the one before has been read."""
        self.meet()

    @T.inline
    def joined(self, values: T.Tile, peak: T.Tile, total: T.Tile) -> Results:
        """Takes a warp's results, and yields its turns of the CTA's rows."""
        warp, lane = T.cuda.thread_rank() // 32, T.lane_id()
        for half in T.static(range(2)):
            first: T.let = warp % self._row_warps * ROWS + 8 * half
            if half == 0 or first < self.rows:
                own = self._by_warp[warp // self._row_warps, first : first + 8]
                Tx.warp.copy(own[:, : self.dim], values[8 * half : 8 * half + 8])
                if lane % 4 == 0:
                    own.vstore([lane // 4, self.dim], T.vector(peak[half, 0], total[half, 0]))
        self.meet()
        for row in T.serial(warp, self.rows, self.warps, unroll=False):
            yield row, join(self._by_warp[:, row], self._key_warps)

    def meet(self) -> None:
        T.ptx.bar.sync(self._barrier, 32 * self.warps)


class ClusterJoin:
    """Does the same for a cluster of `size`. Row r goes to CTA r % size, as its row r // size."""

    def __init__(self, pool: T.SMEMPool, cta: CtaJoin, rank: T.Expr, size: int) -> None:
        self.rows, self.dim = (cta.rows - rank + size - 1) // size, cta.dim
        self.warps, self.meet = cta.warps, cta.meet
        self._cta, self._rank, self._size = cta, rank, size
        self._inbox = pool.alloc((cta.room // size, size, cta.dim + TAIL))
        warps = Warps(cta.warps)
        self._vacant = Signal(pool, 2, sent_by=warps, received_by=warps, multicast=size)
        self._full = TMABar(pool, 1)
        self._full.init(1)
        self._turn = PipelineState(1, phase=0)

    @T.inline
    def prepare(self) -> None:
        """Opens the inbox. A CTA waits for all that it is sent, so none leaves too soon."""
        self._cta.prepare()
        if T.cuda.thread_rank() == 0:
            self._full.arrive(0, self.rows * self._size * 4 * (self.dim + 2))
        self._vacant.send()

    @T.inline
    def joined(self, values: T.Tile, peak: T.Tile, total: T.Tile) -> Results:
        self._vacant.wait()
        for row, result in self._cta.joined(values, peak, total):
            self._send(row, result)
        T.ptx.mbarrier.try_wait(self._full.ptr_to([0]), self._turn.phase, "relaxed", "cluster")
        T.ptx.fence.sync_restrict("acquire")
        self._turn.advance()
        for row in T.serial(T.cuda.thread_rank() // 32, self.rows, self.warps, unroll=False):
            yield row, join(self._inbox[row], self._size)

    @T.inline
    def _send(self, row: T.Expr, result: Result) -> None:
        owner: T.let = row % self._size
        full: T.let = self._full.remote_view(owner).ptr_to([0])

        def store(column, registers):
            place = self._inbox.ptr_to([row // self._size, self._rank, column])
            T.ptx.st_async(T.ptx.map_shared_rank(place, owner), registers, full)

        width = T.meta_var(min(self.dim // 32, 4))
        for i in T.unroll(0, self.dim // 32, width):
            store(own_columns(self.dim).start + i, result.values[i : i + width])
        if T.lane_id() == 0:
            store(self.dim, result.weights)
