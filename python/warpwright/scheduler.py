"""Tile schedulers: which piece of work a persistent CTA or cluster does next.

Each thread keeps its own place, so every role walks the same tiles by itself:

    tiles.init(T.cluster_id())
    for m, n in tiles:             # or: while tiles.valid(): ...; tiles.next_tile()
        ...
"""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from warpwright import lang as T
from warpwright._frontend.build import current
from warpwright._frontend.loops import Loop, when
from warpwright._frontend.values import Scalar, Value, frozen, node

__all__ = [
    "ClusterPersistentScheduler2D",
    "FlashAttentionLPTScheduler",
    "FlashAttentionLinearScheduler",
]


class _Scheduler(Loop):
    """Strides through `total` work items, and turns each into coordinates."""

    def __init__(self, prefix: str, total: Any, stride: Any, coordinates: Sequence[str]) -> None:
        self._total = frozen(total)
        self._stride = frozen(stride)
        self.work_idx = Scalar(f"{prefix}.work_idx", "int32")
        self._coordinates = tuple(Scalar(f"{prefix}.{name}", "int32") for name in coordinates)

    @abstractmethod
    def _locate(self, work: Any) -> Sequence[Any]:
        """The coordinates of a valid work item."""

    def init(self, first: Value) -> None:
        """Starts at work item `first`."""
        self._move_to(first)

    def valid(self) -> Any:
        """Whether there is work at this place."""
        return self.work_idx < self._total

    def next_tile(self) -> None:
        self._move_to(self.work_idx + self._stride)

    def _move_to(self, work: Value) -> None:
        self.work_idx.assign(work)
        with when(self.valid()):
            # It is not negative, and saying so makes the divisions cheaper.
            values = self._locate(frozen(T.max(self.work_idx, 0), "work"))
            for coordinate, value in zip(self._coordinates, values, strict=True):
                coordinate.assign(value)

    @contextmanager
    def _loop(self, names: Sequence[str]) -> Iterator[tuple[Any, ...]]:
        ir = current().ir
        ir.open()
        padded = [*names, *["tile"] * len(self._coordinates)]
        yield tuple(
            frozen(each, name) for each, name in zip(self._coordinates, padded, strict=False)
        )
        self.next_tile()
        ir.loop_while(node(self.valid()), ir.close())

    def _before_continue(self) -> None:
        self.next_tile()


def _in_bands(work: Any, rows: Any, columns: Any, band: int) -> tuple[Any, Any, Any]:
    """Goes down each column of a band of rows before the next column, and so band by band.

    Gives the row, the column and the band's number. The last band may be shorter.
    """
    ir = current().ir

    def named(name: str, value: Any) -> Any:
        return T.Expr(ir.let(name, node(value)))

    per_band = T.max(band * columns, 1)
    number = named("band", work // per_band)
    within = named("within", work % per_band)
    height = named("height", T.max(T.min(rows - number * band, band), 1))
    return number * band + within % height, within // height, number


class ClusterPersistentScheduler2D(_Scheduler):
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
        total = self._rows * self._columns * (cluster_m * cluster_n)
        super().__init__(prefix, total, num_clusters, ("m_idx", "n_idx"))
        self.m_idx, self.n_idx = self._coordinates

    def _locate(self, work: Any) -> Sequence[Any]:
        high, wide = self._block
        row, column, band = _in_bands(work // (high * wide), self._rows, self._columns, self._band)
        if self._serpentine:
            column = T.if_then_else(band % 2 == 1, self._columns - 1 - column, column)
        return row * high + work % high, column * wide + work // high % wide


class FlashAttentionLinearScheduler(_Scheduler):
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
        head, rank, _ = _in_bands(work, self._batches * self._heads, self._blocks, self._band)
        return head // self._heads, head % self._heads, self._blocks - 1 - rank
