"""Applies the scales of fp8 operands to a tile of their product. Pass one as a GEMM's `scaling`."""

from __future__ import annotations

from warpwright import lang as T
from warpwright.kernels.gemm.epilogue import Window
from warpwright.lang import tile as Tx


def _scales(count: str) -> T.Buffer:
    """One for each row of an operand, or with a stride of 0 the same for all."""
    return T.Buffer((count,), strides=(f"{count}_scale_step: int64",), align=4)


@T.inline
def by_tensor(tile: T.Tile, at: Window, *, scale_a: _scales("M"), scale_b: _scales("N")) -> None:
    """For scales that are all the same, so that the first stands for the rest."""
    Tx.wg.mul(tile, tile, scale_a[0])
    Tx.wg.mul(tile, tile, scale_b[0])


@T.inline
def by_row(tile: T.Tile, at: Window, *, scale_a: _scales("M"), scale_b: _scales("N")) -> None:
    Tx.wg.mul(tile, tile, at.per_row(scale_a))
    Tx.wg.mul(tile, tile, at.per_column(scale_b))
