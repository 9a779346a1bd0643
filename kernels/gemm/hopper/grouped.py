"""The grouped GEMM's body for Hopper: a loader, and a warpgroup for every 64 rows of a tile.

A warpgroup multiplies even when its rows lie past the group's end. Every tile then takes the same
time, so CTAs that share an operand stay in step and find it in L2, which saves more than skipping.
"""

from __future__ import annotations

from dataclasses import dataclass

from warpwright import lang as T
from warpwright.kernels.common.barriers import leave_together, start_together
from warpwright.kernels.common.tile_store import TileStore
from warpwright.kernels.gemm.grouped import GroupedProduct, Place
from warpwright.kernels.gemm.main_loop import WGMMA_ROWS, HopperMainLoop


@dataclass(frozen=True)
class HopperTiling:
    block_m: int = 128
    block_n: int = 256
    stages: int = 4
    cluster: int = 1  # CTAs along a row of tiles, which share the loading of A
    b_hint: str | None = None  # for L2
    fast_accum: bool = False  # leaves the whole of an fp8 sum to the tensor cores

    @T.inline
    def multiply(self, product: GroupedProduct) -> None:
        warpgroups: T.let = self.block_m // WGMMA_ROWS
        chunk: T.let = product.chunk
        width: T.let = self.block_n // product.parts
        assert width % chunk == 0
        clusters = product.clusters(self.block_m, width * self.cluster, self.cluster)

        T.device_entry()
        rank = T.cta_id_in_cluster([self.cluster])
        pool = T.SMEMPool()
        loop = HopperMainLoop(
            pool,
            (self.block_m, self.block_n, product.block_k),
            self.stages,
            product.dtypes,
            product.majors,
            warpgroups=warpgroups,
            cluster=(1, self.cluster),
            cache_hint=(None, self.b_hint),
        )
        output = TileStore(pool, warpgroups, (WGMMA_ROWS, product.stored), product.out_dtype)
        pool.commit()
        start_together(self.cluster)
        tiles = product.tiles(self.block_m, width * self.cluster, clusters)

        with T.role("loader", registers=loop.budgets()[0]):
            for group, row, end, n in tiles:
                product.load(loop, Place(group, end, row, (n * self.cluster + rank) * width))

        with T.role("math", warps=4 * warpgroups, registers=loop.budgets()[1]) as math:
            for group, row, end, n in tiles:
                promote = product.is_fp8 and not self.fast_accum
                total = loop.product(math.warpgroup, product.steps, promote)
                top, left = row + math.warpgroup * WGMMA_ROWS, (n * self.cluster + rank) * width
                for j in T.static(range(0, width, chunk)):
                    parts = [loop.read(total, 0, i, chunk) for i in range(j, self.block_n, width)]
                    product.store(output, math.warpgroup, parts, Place(group, end, top, left + j))

            zeros = loop.tile(product.stored, product.out_dtype)
            ctas = clusters * self.cluster
            product.clear_rest(output, math.warpgroup, zeros, tiles.rows_covered, ctas)
            output.finish()
            if math.warp == 0:  # in the loader, it would lengthen the main loop
                product.check_ends()

        leave_together(self.cluster)
