"""Joins the results for parts of a sequence: those of a CTA's warps, and then those of its CTAs.

A result is a row of the output over some keys, followed by its log-sum-exp. A CTA leaves its own in
the workspace, and counts itself in. The last of a group to do so joins the group, always in one
order, so nobody waits and the output does not vary.
"""

from __future__ import annotations

from collections.abc import Iterator
from math import e, inf, log, log2
from typing import TypeVar

from warpwright import lang as T
from warpwright.kernels.attention.decode.products import ROWS
from warpwright.kernels.attention.decode.shares import Part
from warpwright.lang import tile as Tx

Size = TypeVar("Size", int, T.Expr)

_GROUP = 16  # of the results that one CTA joins, all in flight at once
_LEVELS = 2
_COUNT_BITS = 8
_TAIL = 8  # the log-sum-exp fills a sector, since L2 reads one that is partly written from DRAM
_BARRIER = 1

MAX_SHARES = _GROUP**_LEVELS
MARK_BITS = 64 - _COUNT_BITS


def workspace_size(shares: Size, tiles: Size, rows: Size, dim: int) -> Size:
    """In float32s, for `tiles` CTAs to a share, each with up to `rows` rows."""
    return tiles * _LEVELS * _slots(shares) * (rows * (dim + _TAIL) + 2)


def own_columns(dim: int) -> slice:
    """Of a row that a warp holds."""
    return slice(T.lane_id() * (dim // 32), (T.lane_id() + 1) * (dim // 32))


def _slots(shares: Size) -> Size:
    """Each cut between two shares has a part on either side."""
    return 2 * (shares - 1)


def _slot(part: Part, member: T.Expr) -> T.Expr:
    return 2 * part.first_share + member


@T.inline
def _join(results: T.Tile, count: T.Expr | int) -> tuple[T.Tile, T.Expr]:
    """A warp joins the first `count` results. Lane i works out the weight of result i."""
    most, dim = T.meta_var((results.shape[0], results.shape[1] - _TAIL))
    own = T.lane_id() % most
    lse = results[own, dim] if own < count else -inf
    values: T.float32[most, dim // 32]
    Tx.zero(values)
    for i in T.unroll(most):
        if i < count:
            Tx.copy(values[i], results[i, own_columns(dim)])

    peak = T.warp_reduce(lse, "max", most)
    weight = T.ptx.exp2((lse - (0.0 if peak == -inf else peak)) * log2(e))
    weights = T.warp_reduce(weight, "sum", most)
    joined: T.float32[dim // 32]
    Tx.zero(joined)
    for i in T.unroll(most):
        Tx.fma(joined, values[i], T.ptx.shfl_sync("idx", weight, i), joined)
    Tx.mul(joined, joined, 0.0 if weights == 0 else T.ptx.rcp(weights))
    return joined, T.fma(T.ptx.log2(weights), log(2), peak)


class Merger:
    """For the math warps, which come first, of the CTA that has tile `tile` of share `share`.

    A tile has room for `tile_rows` rows, and this one has `rows`.
    """

    def __init__(
        self,
        pool: T.SMEMPool,
        workspace: T.Tile,
        mark: T.Expr,
        *,
        shares: T.Expr,
        tiles: T.Expr,
        tile_rows: T.Expr,
        share: T.Expr,
        tile: T.Expr,
        rows: T.Expr,
        warps: tuple[int, int],
        dim: int,
    ) -> None:
        self._mark, self._share, self._rows, self._dim = mark, share, rows, dim
        self._row_warps, self._key_warps = warps
        self._warps = self._row_warps * self._key_warps
        self._by_warp = pool.alloc((self._key_warps, self._row_warps * ROWS, dim + _TAIL))
        self._is_last = pool.alloc((1,), "int32")
        results = tiles, _LEVELS, tile_rows, _slots(shares), dim + _TAIL
        self._by_cta = T.decl_buffer(results, data=workspace.data)[tile]
        counters = tiles, _LEVELS, _slots(shares)
        start = 4 * (workspace.shape[0] - 2 * tiles * _LEVELS * _slots(shares))
        self._counters = T.decl_buffer(counters, "uint64", workspace.data, byte_offset=start)[tile]

    @T.inline
    def prepare(self, part: Part) -> None:
        """Claims the part's first counter early, while there is time to wait for it."""
        if part.count > 1 and T.cuda.thread_rank() == 0:
            leader = (self._share - part.first_share) // _GROUP * _GROUP
            self._claim(T.address_of(self._counters[0, _slot(part, leader)]))

    @T.inline
    def finished(
        self, part: Part, output: T.Tile, lse: T.Tile
    ) -> Iterator[tuple[T.Expr, T.Tile, T.Expr]]:
        """Takes a warp's results. If this CTA is the one to end the sequence, yields each row with
        the thread's `own_columns` of its output, and its log-sum-exp."""
        warp, lane = T.cuda.thread_rank() // 32, T.lane_id()
        first = warp % self._row_warps * ROWS
        own = self._by_warp[warp // self._row_warps, first : first + ROWS]
        self._meet()
        Tx.warp.copy(own[:, : self._dim], output)
        if lane % 4 == 0:
            for r in T.unroll(2):
                own[lane // 4 + 8 * r, self._dim] = lse[r, 0]
        self._meet()

        level, member, count = 0, self._share - part.first_share, part.count

        def pass_on(row, values, joined_lse):
            result = self._by_cta[level, row, _slot(part, member)]
            Tx.copy(result[own_columns(self._dim)], values)
            if lane < _TAIL:
                result[self._dim + lane] = joined_lse

        for row in T.serial(warp, self._rows, self._warps, unroll=False):
            joined = _join(self._by_warp[:, row], self._key_warps)
            if count == 1:
                yield row, *joined
            else:
                pass_on(row, *joined)

        while count > 1:
            leader = member // _GROUP * _GROUP
            members = T.min(count - leader, _GROUP)
            if not self._arrives_last(level, _slot(part, leader), members):
                break
            level, member, count = level + 1, member // _GROUP, T.ceildiv(count, _GROUP)
            for row in T.serial(warp, self._rows, self._warps, unroll=False):
                start: T.let = T.address_of(self._by_cta[level - 1, row, _slot(part, leader)])
                group = T.decl_buffer((_GROUP, self._dim + _TAIL), data=start, align=16)
                joined = _join(group, members)
                if count == 1:
                    yield row, *joined
                else:
                    pass_on(row, *joined)

    @T.inline
    def _claim(self, counter: T.Expr) -> None:
        """Starts the counter at 0, unless another CTA has.

        The workspace comes uninitialised, as clearing it would take a launch. A counter in use has
        `mark`, a random number, in its high bits, and the last to arrive wipes that.
        """
        seen = T.ptx.atom("add", counter, T.uint64(0))
        if seen >> _COUNT_BITS != self._mark:
            T.ptx.atom.cas(counter, seen, self._mark << _COUNT_BITS)

    @T.inline
    def _arrives_last(self, level: T.Expr, slot: T.Expr, members: T.Expr) -> T.Expr:
        counter: T.let = T.address_of(self._counters[level, slot])
        self._meet()
        if T.cuda.thread_rank() == 0:
            if level > 0:
                self._claim(counter)
            before = T.ptx.atom("add", counter, T.uint64(1), sem="acq_rel")
            is_last = T.int32(before % 2**_COUNT_BITS) == members - 1
            self._is_last[0] = T.int32(is_last)
            if is_last:
                T.ptx.atom.bits("exch", counter, T.uint64(0))
        self._meet()
        return self._is_last[0] == 1

    def _meet(self) -> None:
        T.ptx.bar.sync(_BARRIER, 32 * self._warps)
