"""Adds up the accumulators of a cluster whose CTAs have each taken a part of K."""

from __future__ import annotations

from math import prod

from warpwright import lang as T

WARPGROUP_THREADS = 128


def share_of(steps: T.Expr, rank: T.Expr, splits: T.Expr | int) -> tuple[T.Expr, T.Expr]:
    """The first step of CTA `rank`, and how many it takes."""
    each, spare = steps // splits, steps % splits
    return rank * each + T.min(rank, spare), each + T.int32(rank < spare)


class PartialSums:
    """Each CTA's `count` register tiles of one `shape`, where its peers can read them."""

    def __init__(self, pool: T.SMEMPool, splits: int, count: int, shape: tuple[int, int]) -> None:
        self._splits, self.count = splits, count
        quads = prod(shape) // WARPGROUP_THREADS // 4
        self._sums = pool.alloc((count, quads, WARPGROUP_THREADS, 4))

    @T.inline
    def publish(self, index: T.Expr | int, tile: T.Tile) -> None:
        """A warpgroup writes one tile. A cluster barrier follows."""
        own = tile.local()
        for quad in T.unroll(self._sums.shape[1]):
            self._sums.vstore(
                [index, quad, T.thread_id_in_wg(), 0], own.vload([4 * quad], "float32x4")
            )

    @T.inline
    def add_up(self, index: T.Expr | int, tile: T.Tile) -> None:
        """Sets `tile` to the sum of every CTA's, from this one's round the cluster."""
        own = tile.local()
        for turn in T.static(range(self._splits)):
            sums = self._sums
            if turn > 0:
                peer: T.let = (T.cuda.cluster_rank() + turn) % self._splits
                there = T.ptx.map_shared_rank(sums.data, peer)
                sums = T.decl_buffer(sums.shape, data=there, align=16)
            for quad in T.unroll(sums.shape[1]):
                values: T.let = sums.vload([index, quad, T.thread_id_in_wg(), 0], "float32x4")
                for lane in T.static(range(4)):
                    i: T.let = 4 * quad + lane
                    own[i] = values[lane] if turn == 0 else own[i] + values[lane]
