"""The low-precision formats. In each, a value is its datum times the scale of its block."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

E4M3, E5M2, E2M1, E8M0 = "float8_e4m3fn", "float8_e5m2", "float4_e2m1fn", "float8_e8m0fnu"
LARGEST = {E4M3: 448.0, E5M2: 57344.0, E2M1: 6.0}

# One-byte scales are stored in blocks of this many rows and columns: scale_shared_layout's.
SCALE_ROWS, SCALE_COLUMNS = 128, 4
BLOCK_BYTES = SCALE_ROWS * SCALE_COLUMNS
MICROBLOCKS = {E8M0: 32, E4M3: 16}  # how many values share one, by its dtype


def blocks_in(size: Any, block: int) -> Any:
    """Rounded up. The size may be a kernel's, or one of torch's symbolic ones."""
    return (size - 1) // block + 1


def scale_blocks(rows: Any, columns: Any, scale_dtype: str) -> tuple[Any, Any]:
    """How many blocks, down and across, hold the one-byte scales of a matrix."""
    return blocks_in(rows, SCALE_ROWS), blocks_in(columns, MICROBLOCKS[scale_dtype] * SCALE_COLUMNS)


@dataclass(frozen=True)
class Format:
    name: str
    dtypes: tuple[str, ...]  # of the data; the first is the usual one
    scale_dtype: str
    # How many rows and columns share a scale. None is all of them.
    rows: int | None
    columns: int | None

    @property
    def is_microscaled(self) -> bool:
        """Whether the tensor cores apply the scales, which are then bytes in 128x4 blocks."""
        return self.scale_dtype != "float32"


FORMATS = {
    each.name: each
    for each in (
        Format("fp8_tensor", (E4M3, E5M2), "float32", None, None),
        Format("fp8_row", (E4M3, E5M2), "float32", 1, None),
        Format("fp8_1x128", (E4M3, E5M2), "float32", 1, 128),
        Format("fp8_128x128", (E4M3, E5M2), "float32", 128, 128),
        Format("mxfp8", (E4M3, E5M2), E8M0, 1, MICROBLOCKS[E8M0]),
        Format("mxfp4", (E2M1,), E8M0, 1, MICROBLOCKS[E8M0]),
        Format("nvfp4", (E2M1,), E4M3, 1, MICROBLOCKS[E4M3]),
    )
}
