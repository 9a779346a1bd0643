"""The operands of a product, in either order of storage.

An operand is always indexed (row, k). Its majorness says only which of the two is contiguous: "K",
or "MN" for the rows. That lives in strides and layouts, from which the compiler derives the tensor
maps and descriptors, so a kernel's body is the same for both.
"""

from __future__ import annotations

from warpwright import lang as T
from warpwright._frontend.build import current
from warpwright.lang import tile as Tx


def operand(rows: str, dtype: str, major: str) -> T.Buffer:
    """A (rows, K) parameter, with any pitch that TMA can step by."""
    if major not in ("K", "MN"):
        raise ValueError(f'an operand is "K"- or "MN"-major, not {major!r}')
    pitch = f"{rows}K_pitch"
    return T.Buffer((rows, "K"), dtype, strides=(pitch, 1) if major == "K" else (1, pitch))


def result(dtype: str) -> T.Buffer:
    """The (M, N) result, in rows of any pitch that TMA can step by."""
    return T.Buffer(("M", "N"), dtype, strides=("MN_pitch", 1))


def pair(value: object) -> tuple[object, object]:
    """What holds for A and for B, from one value for both or from a pair."""
    return value if isinstance(value, tuple) else (value, value)


def staged(
    pool: T.SMEMPool, shape: tuple[int, ...], dtype: str, major: str, name: str = "stages"
) -> T.Tile:
    """Shared (..., rows, k) tiles for an operand, contiguous along the same dimension as it is."""
    with current().naming_part(name):
        if major == "K":
            return pool.alloc_mma(shape, dtype)
        *stages, rows, depth = shape
        last = len(shape) - 1
        transposed = pool.alloc_mma((*stages, depth, rows), dtype)
        return transposed.permute(*range(last - 1), last, last - 1)


def load_shared(
    stage: T.Tile, source: T.Tile, full: T.Expr, major: str, ctas: int, **options: object
) -> None:
    """Loads a (rows, k) tile that the cluster's `ctas` CTAs all need, each a share for everyone.

    Shares are cut across the contiguous dimension, which keeps swizzled rows whole.
    """
    size = source.shape[0 if major == "K" else 1] // ctas
    rank = T.cuda.cluster_rank() % ctas if ctas > 1 else 0
    cut = slice(rank * size, (rank + 1) * size)
    share = (cut, slice(None)) if major == "K" else (slice(None), cut)
    everyone = 2**ctas - 1 if ctas > 1 else None
    Tx.copy_async(stage[share], source[share], mbar=full, cta_mask=everyone, **options)
