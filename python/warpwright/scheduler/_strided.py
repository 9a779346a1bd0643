"""Schedulers that give each CTA or cluster a fixed share of the work."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from warpwright import lang as T
from warpwright._frontend.mutation import is_outside, refuse_change
from warpwright._frontend.values import Value, frozen
from warpwright.scheduler._base import Scheduler, band_reciprocals, in_bands


class _StridedScheduler(Scheduler):
    """Takes every `stride`th work item."""

    def __init__(self, prefix: str, total: Any, stride: Any, coordinates: Sequence[str]) -> None:
        super().__init__(prefix, total, coordinates)
        self._stride = frozen(stride)

    def stop_at(self, work: Value) -> None:
        """Ends the walk before item `work`, leaving `work_idx` at the first item not taken."""
        if is_outside(self):
            refuse_change("the end of a scheduler's walk")
        self._total = frozen(T.min(self._total, work))

    def next_tile(self) -> None:
        self._move_to(self.work_idx + self._stride)


class ClusterPersistentScheduler2D(_StridedScheduler):
    """The tiles (`m_idx`, `n_idx`) of a matrix, in bands of `l2_group_size` rows, so that tiles
    that run together share their operands in L2.

    With `cluster_m` and `cluster_n`, consecutive work items make up blocks of that many tiles, and
    the last blocks may hang over the edge. With `serpentine`, odd bands run backward.
    """

    def __init__(
        self,
        prefix: str,
        num_m_tiles: Value,
        num_n_tiles: Value,
        num_clusters: Value,
        l2_group_size: int = 8,
        cluster_m: int = 1,
        cluster_n: int = 1,
        serpentine: bool = False,
    ) -> None:
        self._rows = frozen(T.ceildiv(num_m_tiles, cluster_m))
        self._columns = frozen(T.ceildiv(num_n_tiles, cluster_n))
        self._block = cluster_m, cluster_n
        self._band = l2_group_size
        self._serpentine = serpentine
        self._reciprocals = band_reciprocals(self._rows, self._columns, self._band)
        total = self._rows * self._columns * (cluster_m * cluster_n)
        super().__init__(prefix, total, num_clusters, ("m_idx", "n_idx"))
        self.m_idx, self.n_idx = self._coordinates

    def _locate(self, work: Any) -> Sequence[Any]:
        high, wide = self._block
        row, column, band = in_bands(
            work // (high * wide), self._rows, self._columns, self._band, self._reciprocals
        )
        if self._serpentine:
            column = T.if_then_else(band % 2 == 1, self._columns - 1 - column, column)
        return row * high + work % high, column * wide + work // high % wide


class SerpentineScheduler2D(Scheduler):
    """The tiles (`m_idx`, `n_idx`) of a matrix whose later columns take longer, as causal
    attention's do, shared evenly with no counter in memory.

    Rows go in bands of about `band`, so that neighbours share L2. The last band runs longest first,
    the one before it shortest first, and so on, which makes the cost change smoothly along the
    list. The CTAs take from it forwards and backwards in turn, and that cancels the slope.
    """

    def __init__(
        self, prefix: str, num_m_tiles: Any, num_n_tiles: Any, num_ctas: Value, band: Any
    ) -> None:
        self._rows, self._columns, self._ctas = map(frozen, (num_m_tiles, num_n_tiles, num_ctas))
        self._band = frozen(T.ceildiv(self._rows, T.max(T.ceildiv(self._rows, band), 1)))
        super().__init__(prefix, self._rows * self._columns, ("m_idx", "n_idx"))
        self.m_idx, self.n_idx = self._coordinates

    def next_tile(self) -> None:
        rest_of_round = self._ctas - 1 - T.truncmod(self.work_idx, self._ctas)
        self._move_to(self.work_idx + 2 * rest_of_round + 1)

    def _locate(self, work: Any) -> Sequence[Any]:
        row, column, band = in_bands(work, self._rows, self._columns, self._band)
        descends = (T.ceildiv(self._rows, self._band) - band) % 2 == 1
        return row, T.if_then_else(descends, self._columns - 1 - column, column)


class FlashAttentionLinearScheduler(_StridedScheduler):
    """(`batch_idx`, `head_idx`, `m_block_idx`) in row-major order."""

    def __init__(
        self,
        prefix: str,
        num_batches: Any,
        num_heads: Any,
        num_m_blocks: Any,
        num_ctas: Value | None,
    ) -> None:
        self._batches, self._heads, self._blocks = map(
            frozen, (num_batches, num_heads, num_m_blocks)
        )
        total = self._batches * self._heads * self._blocks
        stride = total if num_ctas is None else num_ctas
        super().__init__(prefix, total, stride, ("batch_idx", "head_idx", "m_block_idx"))
        self.batch_idx, self.head_idx, self.m_block_idx = self._coordinates

    def _locate(self, work: Any) -> Sequence[Any]:
        head = work // self._blocks
        return head // self._heads, head % self._heads, work % self._blocks


class FlashAttentionLPTScheduler(FlashAttentionLinearScheduler):
    """The longest causal blocks first, within bands of `l2_swizzle` heads whose keys share L2.

    Without `num_ctas`, each CTA does one task.
    """

    def __init__(
        self,
        prefix: str,
        num_batches: Value,
        num_heads: Value,
        num_m_blocks: Value,
        l2_swizzle: int,
        num_ctas: Value | None = None,
    ) -> None:
        super().__init__(prefix, num_batches, num_heads, num_m_blocks, num_ctas)
        self._band = l2_swizzle

    def _locate(self, work: Any) -> Sequence[Any]:
        head, rank, _ = in_bands(work, self._batches * self._heads, self._blocks, self._band)
        return head // self._heads, head % self._heads, self._blocks - 1 - rank
