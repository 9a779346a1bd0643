"""The tiles of attention by mma.sync that a target has room for."""

from __future__ import annotations

from itertools import product

from warpwright._base.targets import Target

_RESERVED_BYTES = 1024  # of shared memory, which the driver keeps for each CTA
_WARPS = 8  # of an SM, since each takes all the registers that a thread can have
_MOST_SUMS = 192  # in a thread's registers: its share of the output and of a block's scores


def tilings(target: Target, dim: int, has_functions: bool) -> list[dict[str, int]]:
    """The likely fastest is first. Keeping an SM's warps busy counts most, and then reading each
    key for more rows, several CTAs to hide each other's softmax, and longer blocks."""
    found = []
    for warp_rows, warps, block in product((32, 16), (4, 8), (128, 64, 32)):
        shared = 2 * dim * (warps * warp_rows + 2 * block)
        resident = (target.shared_bytes + _RESERVED_BYTES) // (shared + _RESERVED_BYTES)
        sums = warp_rows * (dim + block * (2 if has_functions else 1)) // 32
        if resident > 0 and sums <= _MOST_SUMS:
            tiling = {"warps": warps, "warp_rows": warp_rows, "block": block}
            found.append((min(resident * warps, _WARPS), tiling))
    return [tiling for _, tiling in sorted(found, key=lambda each: -each[0])]
