"""The grouped GEMM's body for mma.sync: persistent CTAs, all of whose warps load and multiply."""

from __future__ import annotations

from dataclasses import dataclass

from warpwright import lang as T
from warpwright.kernels.common.barriers import follow_previous_kernel
from warpwright.kernels.gemm.ampere.accumulator import finish_in_chunks, store
from warpwright.kernels.gemm.ampere.main_loop import Tiling, promoted
from warpwright.kernels.gemm.grouped import GroupedProduct
from warpwright.kernels.gemm.tile_grid import Corner
from warpwright.lang import tile as Tx

_CLEARED = 32, 128  # the rows and columns that are zeroed at a time


@dataclass(frozen=True)
class AmpereTiling:
    tiling: Tiling
    fast_accum: bool = False  # leaves the whole of an fp8 sum to the tensor cores

    @T.inline
    def multiply(self, product: GroupedProduct) -> None:
        tiling, D = self.tiling, product.D
        width = tiling.block_n // product.parts
        ctas = product.clusters(tiling.block_m, width, resident=tiling.resident)
        sums = promoted if product.is_fp8 and not self.fast_accum else None

        T.device_entry()
        thread = tiling.enter()
        follow_previous_kernel()
        tiles = product.tiles(tiling.block_m, width, ctas)
        for group, row, end, n in tiles:
            corner = Corner(row, n * width, (group,))
            totals = tiling.products(product.A, [B[group] for B in product.Bs], corner, sums=sums)
            finish_in_chunks(product.finish, totals, tiling.warps, product.chunk, corner, end)
            store(
                T.decl_buffer((end, D.shape[1]), D.dtype, D.data, strides=D.strides),
                totals[0],
                corner,
            )

        if product.clears_rest:
            rows, columns = _CLEARED
            start, across = tiles.rows_covered, T.max(T.ceildiv(D.shape[1], columns), 1)
            for piece in range(T.cta_id(), T.ceildiv(D.shape[0] - start, rows) * across, ctas):
                i, j = start + piece // across * rows, piece % across * columns
                Tx.cta.store(D[i : i + rows, j : j + columns], 0.0)
        if thread < 32:
            product.check_ends()
