"""Copies matrices that TMA cannot walk, for their address or strides, to ones that it can."""

from __future__ import annotations

from warpwright import lang as T
from warpwright._base.dtypes import BITS
from warpwright.kernels.common.barriers import follow_previous_kernel
from warpwright.kernels.common.operands import matrix, result
from warpwright.kernels.gemm.tile_grid import TileGrid

WARPS = 8
ROWS = 4  # of each warp


@T.jit
def repack(
    source: result(dtype, "threads", batch_dims),
    padded: T.Buffer((*source.shape[:-1], "pitch"), dtype),
    dtype: T.constexpr = "float16",
    batch_dims: T.constexpr = 0,
) -> None:
    """padded[..., :N] = source. The rest of a row is left to chance."""
    M, N = source.shape[-2:]
    vector = 128 // BITS[dtype]
    assert padded.shape[-1] % vector == 0
    assert padded.shape[-1] >= N
    grid = TileGrid(source, (WARPS * ROWS, 32 * vector))

    T.device_entry()
    tiles = grid.scheduler(persistent=False)
    corner = grid.corner(tiles.m_idx, tiles.n_idx)
    row: T.let = corner.row + T.warp_id([WARPS]) * ROWS
    column: T.let = corner.column + T.lane_id() * vector
    follow_previous_kernel()
    if column < N:
        ours = matrix(source, corner.batch)
        values = T.alloc_local((ROWS, vector), dtype)
        for i in T.unroll(ROWS):
            for j in T.unroll(vector):
                values[i, j] = ours[T.min(row + i, M - 1), T.min(column + j, N - 1)]
        for i in T.unroll(ROWS):
            if row + i < M:
                padded.vstore(
                    [*corner.batch, row + i, column], values.vload([i, 0], f"{dtype}x{vector}")
                )
