"""Writes register tiles to global memory through shared memory and TMA, which clips the edges."""

from __future__ import annotations

from collections.abc import Sequence

from warpwright import lang as T
from warpwright.lang import tile as Tx


class TileStore:
    """Staging `buffers` for each of `warpgroups`. With two, one fills while TMA reads the other."""

    def __init__(
        self,
        pool: T.SMEMPool,
        warpgroups: int,
        shape: tuple[int, int],
        dtype: str,
        buffers: int = 2,
    ) -> None:
        self.staging = pool.alloc_mma((warpgroups, buffers, *shape), dtype)
        self.turn = T.local_scalar("int32")
        self.turn.assign(0)

    @T.inline
    def store(self, destination: T.Tile, tile: T.Tile, warpgroup: T.Expr | int) -> None:
        """A whole warpgroup calls it, and meets at named barrier `warpgroup + 1`."""
        staging = self.staging[warpgroup, self.turn]
        Tx.wg.copy(staging, tile)
        T.ptx.fence.proxy_async("shared::cta")

        # Once the last store has read its buffer, one barrier both frees that and publishes this.
        leads: T.let = T.thread_id_in_wg() == 0
        if leads:
            T.ptx.cp_async.bulk.wait_group(0)
        T.cuda.warpgroup_sync(warpgroup + 1)
        if leads:
            Tx.copy_async(destination, staging)
            T.ptx.cp_async.bulk.commit_group()
        self.turn ^= 1

    @T.inline
    def store_all(self, pairs: Sequence[tuple[T.Tile, T.Tile]], warpgroup: T.Expr | int) -> None:
        """Stores a (destination, tile) through each buffer at once. Do not mix with `store`."""
        self.finish()
        T.cuda.warpgroup_sync(warpgroup + 1)
        for i, (_, tile) in T.static(enumerate(pairs)):
            Tx.wg.copy(self.staging[warpgroup, i], tile)
        T.ptx.fence.proxy_async("shared::cta")
        T.cuda.warpgroup_sync(warpgroup + 1)
        if T.thread_id_in_wg() == 0:
            for i, (destination, _) in T.static(enumerate(pairs)):
                Tx.copy_async(destination, self.staging[warpgroup, i])
            T.ptx.cp_async.bulk.commit_group()

    @T.inline
    def finish(self) -> None:
        """Waits, in one thread, until TMA has read every buffer. The CTA must live that long."""
        if T.thread_id_in_wg() == 0:
            T.ptx.cp_async.bulk.wait_group(0)
