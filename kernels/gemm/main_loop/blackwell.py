"""The main loop on Blackwell, where one thread multiplies into tensor memory."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from warpwright import lang as T
from warpwright.kernels.gemm.main_loop.stages import Tiles, operand_stages, stacked
from warpwright.kernels.gemm.tile_grid import Index
from warpwright.lang import tile as Tx
from warpwright.pipeline import Ring, Slot, TensorCore, Tma, Warps

TMEM_ROWS = 128  # one for each lane


class BlackwellMainLoop:
    """Multiplies (128, block_n, block_k) tiles by tcgen05, into tensor memory.

    With `cta_group=2`, each CTA of a pair loads its own 128 rows of A and its half of B, and the
    even one multiplies for both. `extra_bytes` are what each CTA's loader adds to each slot.
    """

    def __init__(
        self,
        pool: T.SMEMPool,
        tile: tuple[int, int, int],
        stages: int,
        dtype: str | tuple[str, str],
        major: str | tuple[str, str] = "K",
        *,
        cta_group: int = 1,
        extra_bytes: int = 0,
    ) -> None:
        block_m, block_n, block_k = tile
        self.cta_group = cta_group
        rows = block_m, block_n // cta_group
        self.a, self.b = operand_stages(pool, stages, rows, block_k, dtype, major)
        self.ring = Ring(
            pool,
            stages,
            filled_by=Tma(self.a[0].nbytes + self.b[0].nbytes + extra_bytes),
            drained_by=TensorCore(),
            cta_group=cta_group,
        )

    def load(self, a: Tiles, b: Tiles) -> Slot:
        """One thread fills the next slot. Any extra copies follow, with `mbar=slot.full`."""
        with self.ring.fill() as slot:
            for stages, tiles in ((self.a, a), (self.b, b)):
                for place, tile in stacked(stages[slot.stage], tiles):
                    Tx.copy_async(place, tile, mbar=slot.full, cta_group=self.cta_group)
        return slot

    def multiply(self, total: T.Tile, accum: T.Expr | bool) -> None:
        """One thread starts the next slot's product. The slot goes back when that is done."""
        with self.ring.drain() as slot:
            a, b = self.a[slot.stage], self.b[slot.stage]
            Tx.gemm_async(total, a, b, accum=accum, cta_group=self.cta_group)


class TmemAccumulators:
    """A ring of (128, columns) tiles, so that a warpgroup reads one while the next is summed."""

    def __init__(
        self,
        pool: T.SMEMPool,
        tmem: T.TMEMPool,
        columns: int,
        count: int = 2,
        *,
        cta_group: int = 1,
    ) -> None:
        self.ring = Ring(
            pool, count, filled_by=TensorCore(), drained_by=Warps(4), cta_group=cta_group
        )
        self.totals = tmem.alloc((count, TMEM_ROWS, columns))

    @contextmanager
    def fill(self) -> Iterator[T.Tile]:
        """Gives the thread that multiplies a free accumulator, and hands it on once it is full."""
        with self.ring.fill() as slot:
            yield self.totals[slot.stage]

    @contextmanager
    def drain(self) -> Iterator[T.Tile]:
        """Gives a warpgroup the next finished accumulator, and then frees it."""
        with self.ring.drain() as slot:
            yield self.totals[slot.stage]

    @staticmethod
    def read(total: T.Tile, column: Index, columns: int) -> T.Tile:
        """Some columns of an accumulator in registers, a row to each thread."""
        tile = T.wg_reg_tile(columns)
        Tx.wg.copy_async(tile, total[:, column : column + columns])
        T.ptx.tcgen05.wait.ld()
        return tile
