"""TIRx's names for the operands of tcgen05: scale factors, accumulators and their fragments."""

from __future__ import annotations

from typing import Any

from warpwright import lang as T
from warpwright._base.errors import CompileError
from warpwright._frontend.buffers import Buffer
from warpwright.layout import (
    Iter,
    TCol,
    TileLayout,
    m,
    scale_shared_layout,
    scale_tmem_layout,
    tcgen05_atom_layout,
    tmem_datapath_layout,
)

__all__ = ["TMEMPool", "alloc_cast_frag", "alloc_tcgen05_ldst_frag"]


def broadcast(layout: TileLayout, num: int, position: int = -1, axis: str = m) -> TileLayout:
    """With one more digit, at `position`, along which nothing moves."""
    shard = list(layout.shard)
    shard.insert(position % (len(shard) + 1), Iter(num, 0, axis))
    return _unswizzled(layout, shard)


def unpack(layout: TileLayout, num: int) -> TileLayout:
    """With each element as `num` smaller ones, side by side."""
    shard = [each._replace(stride=each.stride * num) for each in layout.shard]
    return _unswizzled(layout, [*shard, Iter(num, 1, m)])


def extend_layouts() -> None:
    TileLayout.broadcast, TileLayout.unpack = broadcast, unpack  # type: ignore[attr-defined]


def _unswizzled(layout: TileLayout, shard: list[Iter]) -> TileLayout:
    if type(layout) is not TileLayout:
        raise CompileError(f"{layout} is swizzled", fix="change the layout before swizzling it")
    return TileLayout.from_iters(shard, layout.replica, layout.offset)


def sf_smem_layout(
    rows: int, SF_K: int, sf_per_mma: int, sf_reuse: int = 1, pipe_depth: int | None = None
) -> TileLayout:
    """As `scale_shared_layout`, with each scale seen `sf_reuse` times."""
    return broadcast(scale_shared_layout((pipe_depth or 1, rows, SF_K)), sf_reuse)


def sf_tmem_layout(
    rows: int, SF_K: int, sf_per_mma: int, sf_reuse: int = 1, pipe_depth: int | None = None
) -> TileLayout:
    """As `scale_tmem_layout`, with each scale seen `sf_reuse` times."""
    return broadcast(scale_tmem_layout((pipe_depth or 1, rows, SF_K)), sf_reuse, axis=TCol)


class TMEMPool(T.TMEMPool):
    """Its `addr` is the address itself, and not the buffer that holds it."""

    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        self.addr = self._word[0]

    def alloc_sf(self, shape: Any, dtype: object, *, sf_per_mma: int, sf_reuse: int = 1) -> Buffer:
        *stages, rows, columns = shape
        layout = sf_tmem_layout(rows, columns // sf_reuse, sf_per_mma, sf_reuse, *stages)
        return self.alloc(shape, dtype, layout=layout)

    def alloc_tcgen05_mma_D(
        self,
        shape: Any,
        dtype: object = "float32",
        *,
        M: int,
        cta_group: int,
        cols: int | None = None,
    ) -> Buffer:
        path = "D" if M // cta_group == 128 else "F" if cta_group == 1 else "B"
        return self.alloc(shape, dtype, layout=tmem_datapath_layout(path, *shape), cols=cols)


def alloc_tcgen05_ldst_frag(instr_shape: str, tensor_shape: Any, dtype: object) -> Buffer:
    """Registers as tcgen05.ld fills them."""
    layout = tcgen05_atom_layout(instr_shape, tensor_shape, dtype)
    return T.alloc_local(tensor_shape, dtype, layout=layout)


def alloc_cast_frag(src: Buffer, dtype: object) -> Buffer:
    """Registers like `src`, of another dtype."""
    return T.alloc_local(src.shape, dtype, layout=src.layout)
