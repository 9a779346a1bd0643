"""Blackwell's block-scaled GEMM: MXFP8, MXFP4, the two mixed, and NVFP4.

It is the dense GEMM with scales beside each stage. TMA brings them to shared memory with the
operands, and the thread that multiplies first copies them to tensor memory, where the tensor cores
apply them. That leaves no room there for two whole accumulators of 256 columns, so the two overlap.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from math import prod

from warpwright import lang as T
from warpwright._base.dtypes import BITS
from warpwright._base.targets import Target
from warpwright._frontend.build import current
from warpwright.kernels.common.barriers import follow_previous_kernel, synchronise_cluster
from warpwright.kernels.common.formats import (
    BLOCK_BYTES,
    E2M1,
    E4M3,
    E8M0,
    MICROBLOCKS,
    SCALE_COLUMNS,
    SCALE_ROWS,
    scale_blocks,
)
from warpwright.kernels.common.operands import check_product, operand, pair, result
from warpwright.kernels.gemm.epilogue import Window
from warpwright.kernels.gemm.main_loop import TMEM_ROWS, BlackwellMainLoop, TmemAccumulators
from warpwright.kernels.gemm.output import Output
from warpwright.kernels.gemm.tile_grid import TileGrid
from warpwright.lang import tile as Tx
from warpwright.layout import scale_shared_layout, scale_tmem_layout
from warpwright.pipeline import Ring, Slot, TensorCore, Warps

# The shared memory that barriers and alignment leave.
_TILE_BYTES = min(target.shared_bytes for target in Target.all("tcgen05")) - 2048
_TMEM_COLUMNS = 512
_SCALE_ROOM = 64  # columns, which hold the most scales that a step has
_MMAS_PER_STEP = 4  # which makes the rows of a stage 128 bytes, the widest swizzle


def mma_depth(dtype: str | tuple[str, str]) -> int:
    """How much of K one instruction takes."""
    return 64 if pair(dtype) == (E2M1, E2M1) else 32


def flat_scales(matrix: T.Tile, dtype: str) -> T.Buffer:
    """The parameter for an operand's scales, which lie in 128x4 blocks."""
    down, across = scale_blocks(*matrix.shape, dtype)
    return T.Buffer((T.int64(down) * across * BLOCK_BYTES,), dtype)


def as_blocks(scales: T.Tile, matrix: T.Tile) -> T.Tile:
    """Those scales as TMA moves them: blocks of words, down and across."""
    shape = *scale_blocks(*matrix.shape, scales.dtype), BLOCK_BYTES // 4
    return T.decl_buffer(shape, "uint32", scales.data)


class BlockScaledMainLoop(BlackwellMainLoop):
    """Multiplies (128, block_n, block_k) tiles with their scales, in as many stages as `room`
    bytes hold. In a pair, each CTA needs the scales of its own rows of A, and of all of B."""

    def __init__(
        self,
        pool: T.SMEMPool,
        tmem: T.TMEMPool,
        block_n: int,
        room: int,
        dtype: str | tuple[str, str],
        scale_dtype: str,
        *,
        cta_group: int = 1,
    ) -> None:
        self._depth, self._block = mma_depth(dtype), MICROBLOCKS[scale_dtype]
        self.block_k = _MMAS_PER_STEP * self._depth
        count = self.block_k // self._block
        shapes = (TMEM_ROWS, count), (max(block_n, SCALE_ROWS), count)
        scale_bytes = sum(map(prod, shapes))
        stages = room // ((TMEM_ROWS + block_n // cta_group) * 128 + scale_bytes)
        tile = TMEM_ROWS, block_n, self.block_k
        super().__init__(pool, tile, stages, dtype, cta_group=cta_group, extra_bytes=scale_bytes)
        self._staged, self._blocks, self._scales = [], [], []
        for side, (rows, count) in zip("ab", shapes, strict=True):
            shape = stages, rows, count
            blocks = stages, rows // SCALE_ROWS, count // SCALE_COLUMNS, BLOCK_BYTES // 4
            with current().naming_part(f"staged_{side}_scales"):
                staged = pool.alloc(shape, scale_dtype, layout=scale_shared_layout(shape))
                self._staged.append(staged)
                self._blocks.append(T.decl_buffer(blocks, "uint32", staged.data))
            with current().naming_part(f"{side}_scales"):
                layout = scale_tmem_layout((rows, count))
                self._scales.append(tmem.alloc((rows, count), scale_dtype, layout=layout))

    def load_scales(self, slot: Slot, a: T.Tile, b: T.Tile, step: T.Expr) -> None:
        """Follows `load`. `a` and `b` are `as_blocks`, from the tile's first rows on."""
        to_a, to_b = (blocks[slot.stage] for blocks in self._blocks)
        down, across, _ = to_b.shape
        k = slice(step * across, (step + 1) * across)
        options = {"mbar": slot.full, "cta_group": self.cta_group}
        Tx.copy_async(to_a[0], a[0, k], **options)
        if down == self.cta_group == 2:
            half = T.cuda.cluster_rank() % 2
            Tx.copy_async(to_b[half], b[half, k], cta_mask=0b11, **options)
        else:
            Tx.copy_async(to_b, b[:down, k], **options)

    @T.inline
    def multiply(
        self, total: T.Tile, accum: T.Expr | bool, *, column: T.Expr, depth: T.Expr | None = None
    ) -> None:
        """One thread starts the next slot's product, for the tile whose first is `column`. With a
        `depth`, it takes only that much of K."""
        of_n = slice(column % SCALE_ROWS, column % SCALE_ROWS + total.shape[1])
        with self.ring.drain() as slot:
            # These need no wait: the tensor cores take a thread's copies and MMAs in order.
            for scales, staged in T.static(zip(self._scales, self._staged, strict=True)):
                Tx.copy_async(scales, staged[slot.stage], cta_group=self.cta_group)
            for first in T.static(range(0, self.block_k, self._depth)):
                k = slice(first, first + self._depth)
                of_k = slice(first // self._block, (first + self._depth) // self._block)
                if depth is None or first < depth:
                    Tx.gemm_async(
                        total,
                        self.a[slot.stage, :, k],
                        self.b[slot.stage, :, k],
                        SFA=self._scales[0][:, of_k],
                        SFB=self._scales[1][of_n, of_k],
                        accum=first > 0 or accum,
                        cta_group=self.cta_group,
                    )


class OverlappingAccumulators:
    """Two (128, columns) tiles in tensor memory, which are read `chunk` columns at a time.

    If they would leave no room for scales, the end of one is the start of the other. That part is
    read first, and the next product starts as soon as it has been.
    """

    def __init__(
        self, pool: T.SMEMPool, tmem: T.TMEMPool, columns: int, chunk: int, *, cta_group: int = 1
    ) -> None:
        self._columns, self._chunk = columns, chunk
        self._shared = max(chunk, _SCALE_ROOM) if 2 * columns + _SCALE_ROOM > _TMEM_COLUMNS else 0
        self._second = columns - self._shared
        slots = 1 if self._shared else 2
        self._ring = Ring(
            pool, slots, filled_by=TensorCore(), drained_by=Warps(4), cta_group=cta_group
        )
        self._totals = tmem.alloc((TMEM_ROWS, self._second + columns))
        self._turn = T.local_scalar("int32")
        self._turn.assign(0)

    @contextmanager
    def fill(self) -> Iterator[T.Tile]:
        """Gives the thread that multiplies a free accumulator, and hands it on once it is full."""
        with self._ring.fill():
            yield self._current()
        self._turn.assign(self._turn ^ 1)

    @T.inline
    def drain(self) -> Iterator[tuple[T.Tile, T.Expr]]:
        """Gives a warpgroup each chunk of the next finished accumulator, and its first column."""
        self._ring.take()
        for read in T.unroll(0, self._columns, self._chunk):
            column: T.let = (read + (1 - self._turn) * self._second) % self._columns
            tile = TmemAccumulators.read(self._current(), column, self._chunk)
            if read + self._chunk == (self._shared or self._columns):
                self._ring.release()
            yield tile, column
        self._turn ^= 1

    def _current(self) -> T.Tile:
        first = self._turn * self._second
        return self._totals[:, first : first + self._columns]


@T.jit
def gemm(
    A: operand("M", pair(dtype)[0]),
    B: operand("N", pair(dtype)[1]),
    D: result(out_dtype, store),
    SFA: flat_scales(A, scale_dtype),
    SFB: flat_scales(B, scale_dtype),
    dtype: T.constexpr = E4M3,
    scale_dtype: T.constexpr = E8M0,
    out_dtype: T.constexpr = "bfloat16",
    store: T.constexpr = "tma",
    scaling: T.constexpr = None,
    epilogue: T.constexpr = None,
    epilogue_columns: T.constexpr = 64,
    block_n: T.constexpr = 256,
    cta_group: T.constexpr = 2,
) -> None:
    """D = (A * SFA) @ (B * SFB).T, with the scales flat and in 128x4 blocks.

    Each float32 tile passes through `scaling` and `epilogue` before its store.
    """
    check_product(A, B, D, store)
    assert block_n in (64, 128, 256), "a tile takes whole blocks of scales, or half of one"
    assert block_n % epilogue_columns == 0
    assert K % mma_depth(dtype) == 0, "an MMA would read the padding of the scales"
    a_scales, b_scales = as_blocks(SFA, A), as_blocks(SFB, B)
    own_n = block_n // cta_group
    grid = TileGrid(D, (TMEM_ROWS, block_n), (cta_group, 1))
    staging = 2 * TMEM_ROWS * epilogue_columns * BITS[out_dtype] // 8 if store == "tma" else 0

    T.device_entry()
    rank = T.cta_id_in_cluster([cta_group])
    pool = T.SMEMPool()
    output = Output(pool, D, (TMEM_ROWS, epilogue_columns), 1, store, (scaling, epilogue))
    tmem = T.TMEMPool(pool, cta_group=cta_group)
    totals = OverlappingAccumulators(pool, tmem, block_n, epilogue_columns, cta_group=cta_group)
    room: T.let = _TILE_BYTES - staging
    loop = BlockScaledMainLoop(pool, tmem, block_n, room, dtype, scale_dtype, cta_group=cta_group)
    pool.commit()
    tmem.commit()
    tiles = grid.scheduler()
    T.ptx.fence.mbarrier_init()
    synchronise_cluster()
    follow_previous_kernel()

    with T.role("loader"):
        if T.ptx.elect_sync():
            for block in tiles:
                row, column, _ = grid.corner(*block, rank)
                a = A[row : row + TMEM_ROWS]
                b = B[column + rank * own_n : column + (rank + 1) * own_n]
                scales = a_scales[row // SCALE_ROWS :], b_scales[column // SCALE_ROWS :]
                for step in range(T.ceildiv(K, loop.block_k)):
                    k = slice(step * loop.block_k, (step + 1) * loop.block_k)
                    loop.load_scales(loop.load(a[:, k], b[:, k]), *scales, step)

    with T.role("mma"):
        if rank == 0 and T.ptx.elect_sync():
            for block in tiles:
                _, column, _ = grid.corner(*block)
                with totals.fill() as total:
                    for step in range(K // loop.block_k):
                        loop.multiply(total, accum=step > 0, column=column)
                    # Past K the data are zero, but the scales may be NaN.
                    rest: T.let = K % loop.block_k
                    if rest > 0:
                        loop.multiply(total, accum=rest < K, column=column, depth=rest)

    with T.role("epilogue", warps=4):
        for block in tiles:
            row, column, _ = grid.corner(*block, rank)
            for tile, j in totals.drain():
                output.write(tile, Window(tile, row, column + j), 0)
        output.finish()

    synchronise_cluster()
    tmem.dealloc()
