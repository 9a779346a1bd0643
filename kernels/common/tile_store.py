"""Writes register tiles to global memory through shared memory and TMA, which clips the edges."""

from __future__ import annotations

from collections.abc import Sequence

from warpwright import lang as T
from warpwright.lang import tile as Tx
from warpwright.layout import SwizzleMode, mma_shared_layout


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
        staging = self._buffer(warpgroup, self.turn, tile.shape)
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
        buffers = [self._buffer(warpgroup, i, tile.shape) for i, (_, tile) in enumerate(pairs)]
        for staging, (_, tile) in T.static(zip(buffers, pairs, strict=True)):
            Tx.wg.copy(staging, tile)
        T.ptx.fence.proxy_async("shared::cta")
        T.cuda.warpgroup_sync(warpgroup + 1)
        if T.thread_id_in_wg() == 0:
            for staging, (destination, _) in T.static(zip(buffers, pairs, strict=True)):
                Tx.copy_async(destination, staging)
            T.ptx.cp_async.bulk.commit_group()

    @T.inline
    def finish(self) -> None:
        """Waits, in one thread, until TMA has read every buffer. The CTA must live that long."""
        if T.thread_id_in_wg() == 0:
            T.ptx.cp_async.bulk.wait_group(0)

    def _buffer(self, warpgroup: T.Expr | int, index: T.Expr | int, shape: Sequence[int]) -> T.Tile:
        """A staging buffer, or as much of it as a smaller tile needs."""
        whole = self.staging[warpgroup, index]
        if shape[1] == whole.shape[1]:
            return whole[: shape[0]]
        # TMA takes only whole swizzled rows, so a narrower tile is laid out afresh.
        row_bytes = whole[0, : shape[1]].nbytes
        swizzle = max(mode for mode in SwizzleMode if row_bytes % (16 << mode) == 0)
        return T.decl_buffer(
            shape,
            whole.dtype,
            self.staging.data,
            byte_offset=(warpgroup * self.staging.shape[1] + index) * whole.nbytes,
            layout=mma_shared_layout(whole.dtype, swizzle, shape),
        )
