"""The block-scaled GEMM by mma.sync, for the RTX cards that have it: MXFP8, MXFP4 and NVFP4."""

from __future__ import annotations

from math import prod

from warpwright import lang as T
from warpwright._base.dtypes import BITS
from warpwright._base.targets import Target
from warpwright.kernels.common.barriers import start_together
from warpwright.kernels.common.formats import (
    BLOCK_BYTES,
    E2M1,
    E4M3,
    E8M0,
    MICROBLOCKS,
    SCALE_COLUMNS,
    SCALE_ROWS,
)
from warpwright.kernels.common.operands import check_product, operand, pair, result
from warpwright.kernels.gemm.ampere import accumulator
from warpwright.kernels.gemm.block_scaled import as_blocks, flat_scales
from warpwright.kernels.gemm.epilogue import in_turn, like
from warpwright.kernels.gemm.tile_grid import TileGrid
from warpwright.lang import tile as Tx
from warpwright.layout import scale_shared_layout
from warpwright.pipeline import Ring, Tma, Warps

_ROOM = min(target.shared_bytes for target in Target.all("scaled_mma_sync")) - 2048
_SIDE = SCALE_ROWS  # of a tile, and of a step along K


@T.jit
def gemm(
    A: operand("M", pair(dtype)[0]),
    B: operand("N", pair(dtype)[1]),
    D: result(out_dtype, store),
    A_scales: flat_scales(A, scale_dtype),
    B_scales: flat_scales(B, scale_dtype),
    dtype: T.constexpr = E4M3,
    scale_dtype: T.constexpr = E8M0,
    out_dtype: T.constexpr = "bfloat16",
    store: T.constexpr = "tma",
    scaling: T.constexpr = None,
    epilogue: T.constexpr = None,
    epilogue_columns: T.constexpr = 64,
) -> None:
    """D = (A * A_scales) @ (B * B_scales).T. The scales' padding along K must be finite."""
    check_product(A, B, D)
    steps, count = T.ceildiv(A.shape[1], _SIDE), _SIDE // MICROBLOCKS[scale_dtype]
    across = count // SCALE_COLUMNS
    stage_bytes = 2 * _SIDE * (_SIDE * BITS[A.dtype] // 8 + count)
    stages = _ROOM // stage_bytes
    warps = (4, 2) if epilogue_columns <= 64 else (4, 1)
    grid = TileGrid(D, (_SIDE, _SIDE))

    T.device_entry()
    T.attr({"min_ctas_per_sm": 1})  # or ptxas may spill, to make room for more
    thread = T.thread_id([32 * prod(warps)])
    pool = T.SMEMPool()
    a, b = [pool.alloc_mma((stages, _SIDE, _SIDE), each) for each in pair(dtype)]
    shape = stages, _SIDE, count
    a_scales, b_scales = [
        pool.alloc(shape, scale_dtype, layout=scale_shared_layout(shape)) for _ in "ab"
    ]
    ring = Ring(pool, stages, filled_by=Tma(stage_bytes), drained_by=Warps(prod(warps)))
    pool.commit()
    tiles = grid.scheduler(persistent=False)
    corner = grid.corner(tiles.m_idx, tiles.n_idx)
    start_together(1)

    def load(step):
        sides = (A, A_scales, a, a_scales, corner.row), (B, B_scales, b, b_scales, corner.column)
        if thread == 0 and step < steps:
            with ring.fill() as slot:
                for X, X_scales, x, x_scales, row in T.static(sides):
                    source = X[row : row + _SIDE, step * _SIDE : (step + 1) * _SIDE]
                    Tx.copy_async(x[slot.stage], source, mbar=slot.full)
                    words = T.decl_buffer(
                        (stages, across, BLOCK_BYTES // 4), "uint32", x_scales.data
                    )
                    source = as_blocks(X_scales, X)[
                        row // _SIDE, step * across : (step + 1) * across
                    ]
                    Tx.copy_async(words[slot.stage], source, mbar=slot.full)

    total = accumulator.accumulator(_SIDE, _SIDE, warps)
    Tx.cta.zero(total)
    for step in T.serial(stages, unroll=False):
        load(step)
    for step in T.serial(steps, unroll=False):
        with ring.drain() as slot:
            i = slot.stage
            Tx.cta.gemm_async(total, a[i], b[i], SFA=a_scales[i], SFB=b_scales[i], accum=True)
        load(step + stages)
    if scaling or epilogue:
        finish = in_turn(scaling, epilogue)
        accumulator.finish_in_chunks(finish, [total], warps, epilogue_columns, corner)
    rounded = like(total, out_dtype)  # the ring leaves no shared memory to go by
    Tx.cta.cast(rounded, total)
    Tx.cta.copy(D[corner.row : corner.row + _SIDE, corner.column : corner.column + _SIDE], rounded)


@T.jit
def widen(X: operand("M", E2M1), Y: T.Buffer(("M", "K"), E4M3)) -> None:
    """fp8 holds every fp4 exactly, and a mixed product runs no faster than one of fp8."""
    across = T.ceildiv(X.shape[1], _SIDE)
    T.device_entry()
    tile = T.cta_id([T.ceildiv(X.shape[0], 32) * across])
    T.thread_id([128])
    i, j = tile // across * 32, tile % across * _SIDE
    place = slice(i, i + 32), slice(j, j + _SIDE)
    Tx.cta.store(Y[place], Tx.cta.load(X[place], dtype="float32"))
