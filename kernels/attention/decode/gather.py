"""Copies rows from anywhere in global memory into a tile.

It uses cp.async and not TMA, since each row then has its own address, so pages may have any size,
and a row that does not exist becomes zeros without being read.
"""

from __future__ import annotations

from warpwright import lang as T

_PIECE = 8  # the elements of one cp.async
_LANES_PER_ROW = 8  # which together read one 128-byte line


@T.inline
def gather_rows(
    tile: T.Tile, address: T.Expr, exists: T.Expr, barrier: T.Expr, policy: T.Expr | None = None
) -> None:
    """A warp starts to fill 32 rows: row i from lane i's `address`, if its `exists` holds.

    The barrier's phase stays open until they have landed.
    """
    lane = T.lane_id()
    existing = T.ptx.ballot_sync(0xFFFFFFFF, exists)
    words: T.let = T.reinterpret("uint32x2", T.reinterpret("uint64", address))
    for first in T.unroll(0, 32, 32 // _LANES_PER_ROW):
        row: T.let = first + lane // _LANES_PER_ROW
        low, high = T.ptx.shfl_sync("idx", words[0], row), T.ptx.shfl_sync("idx", words[1], row)
        pointer = T.reinterpret("handle", T.reinterpret("uint64", T.vector(low, high)))
        source = T.decl_buffer(tile.shape[1], tile.dtype, pointer)
        size = T.uint32(16 if existing >> row & 1 == 1 else 0)
        for line in T.unroll(0, tile.shape[1], _LANES_PER_ROW * _PIECE):
            at: T.let = line + lane % _LANES_PER_ROW * _PIECE
            T.ptx.cp_async(T.address_of(tile[row, at]), source.ptr_to([at]), 16, size, policy)
    T.ptx.cp_async.mbarrier.arrive(barrier)


@T.inline
def wait_for_rows() -> None:
    """Keeps the warp alive until its copies have landed."""
    T.ptx.cp_async.commit_group()
    T.ptx.cp_async.wait_group(0)
