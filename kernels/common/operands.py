"""The operands of a product, in either order of storage.

An operand is always indexed (row, k). Its majorness says only which of the two is contiguous: "K",
or "MN" for the rows. That lives in strides and layouts, from which the compiler derives the tensor
maps and descriptors, so a kernel's body is the same for both.
"""

from __future__ import annotations

from warpwright import lang as T


def operand(rows: str, dtype: str, major: str) -> T.Buffer:
    """A (rows, K) parameter, with any pitch that TMA can step by."""
    if major not in ("K", "MN"):
        raise ValueError(f'an operand is "K"- or "MN"-major, not {major!r}')
    pitch = f"{rows}K_pitch"
    return T.Buffer((rows, "K"), dtype, strides=(pitch, 1) if major == "K" else (1, pitch))


def result(dtype: str) -> T.Buffer:
    """The (M, N) result, in rows of any pitch that TMA can step by."""
    return T.Buffer(("M", "N"), dtype, strides=("MN_pitch", 1))


def staged(pool: T.SMEMPool, shape: tuple[int, ...], dtype: str, major: str) -> T.Tile:
    """Shared (..., rows, k) tiles for an operand, contiguous along the same dimension as it is."""
    if major == "K":
        return pool.alloc_mma(shape, dtype)
    *stages, rows, depth = shape
    last = len(shape) - 1
    return pool.alloc_mma((*stages, depth, rows), dtype).permute(*range(last - 1), last, last - 1)


def share(tile: T.Tile, major: str, rank: T.Expr, ranks: int) -> T.Tile:
    """One CTA's part of a (rows, k) tile that `ranks` CTAs load for each other.

    It is cut across the contiguous dimension, which keeps swizzled rows whole.
    """
    size = tile.shape[0 if major == "K" else 1] // ranks
    part = slice(rank * size, (rank + 1) * size)
    return tile[part, :] if major == "K" else tile[:, part]
