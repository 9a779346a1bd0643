"""Copies rows from anywhere in a tensor into a tile.

It uses cp.async and not TMA, since each row then has its own address, so pages may have any size,
and a row that does not exist becomes zeros without being read.
"""

from __future__ import annotations

from collections.abc import Sequence

from warpwright import lang as T

_PIECE = 8  # the elements of one cp.async
_LANES_PER_ROW = 8  # which together read one 128-byte line
_LINE = _LANES_PER_ROW * _PIECE
_PREFETCHED_LINES = 96  # about what memory can send before the first copies start


def row_offset(tensor: T.Tile, index: Sequence[T.Expr]) -> T.Expr:
    """In bytes, of a row of 16-bit elements."""
    return 2 * sum(
        T.int64(i) * stride for i, stride in zip(index, tensor.strides[:-1], strict=True)
    )


@T.inline
def gather_rows(
    tile: T.Tile,
    tensor: T.Tile,
    offset: T.Expr,
    exists: T.Expr,
    barrier: T.Expr,
    policy: T.Expr | None = None,
) -> None:
    """A warp starts to fill 32 rows: row i from lane i's `offset` into `tensor`, if its `exists`
    holds. The barrier's phase stays open until they have landed."""
    lane = T.lane_id()
    existing = T.ptx.ballot_sync(T.ALL_LANES, exists)
    words: T.let = T.reinterpret("uint32x2", offset)
    column: T.let = lane % _LANES_PER_ROW * _PIECE
    start: T.let = T.byte_offset(tensor.data, 2 * column)
    for first in T.unroll(0, 32, 32 // _LANES_PER_ROW):
        row: T.let = first + lane // _LANES_PER_ROW
        low, high = T.ptx.shfl_sync("idx", words[0], row), T.ptx.shfl_sync("idx", words[1], row)
        source: T.let = T.byte_offset(start, T.reinterpret("int64", T.vector(low, high)))
        size = T.uint32(16 if existing >> row & 1 == 1 else 0)
        for line in T.unroll(0, tile.shape[1], _LINE):
            place = T.address_of(tile[row, line + column])
            T.ptx.cp_async(place, T.byte_offset(source, 2 * line), 16, size, policy)
    T.ptx.cp_async.mbarrier.arrive(barrier)


@T.inline
def prefetch_rows(
    tensors: Sequence[T.Tile], batch: T.Expr, head: T.Expr, start: T.Expr, stop: T.Expr
) -> None:
    """The CTA asks L2 for the first lines of one head, in the rows from `start` up to `stop`."""
    lines_per_row = T.meta_var(tensors[0].shape[-1] // _LINE)
    line = T.uint32(T.cuda.thread_rank() - 32)  # the first warp has the barriers to set up
    row = start + T.int32(line // lines_per_row)
    if line < _PREFETCHED_LINES and row < stop and batch < tensors[0].shape[0]:
        for tensor in T.static(tensors):
            T.ptx.prefetch(tensor.ptr_to([batch, row, head, line % lines_per_row * _LINE]))


@T.inline
def wait_for_rows() -> None:
    """Keeps the warp alive until its copies have landed."""
    T.ptx.cp_async.commit_group()
    T.ptx.cp_async.wait_group(0)
