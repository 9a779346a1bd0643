"""The operands of a product, in either order of storage.

An operand is always indexed (row, k). Its majorness says only which of the two is contiguous: "K",
or "MN" for the rows. That lives in strides and layouts, from which the compiler derives the tensor
maps and descriptors, so a kernel's body is the same for both.
"""

from __future__ import annotations

from warpwright import lang as T
from warpwright.lang import tile as Tx
from warpwright.pipeline import Slot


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


def load_shared(stages: T.Tile, source: T.Tile, slot: Slot, major: str, ctas: int) -> None:
    """Loads a (rows, k) tile that the cluster's `ctas` CTAs all need, each a share for everyone.

    Shares are cut across the contiguous dimension, which keeps swizzled rows whole.
    """
    size = source.shape[0 if major == "K" else 1] // ctas
    rank = T.cuda.cluster_rank() % ctas
    cut = slice(rank * size, (rank + 1) * size)
    share = (cut, slice(None)) if major == "K" else (slice(None), cut)
    everyone = 2**ctas - 1 if ctas > 1 else None
    Tx.copy_async(stages[slot.stage][share], source[share], mbar=slot.full, cta_mask=everyone)
