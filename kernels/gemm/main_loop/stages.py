"""The shared-memory stages that every chip's main loop fills."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Protocol

from warpwright import lang as T
from warpwright.kernels.common.operands import pair, staged

# One tile, or several that lie one under another in a stage, as a gate and an up projection do.
Tiles = T.Tile | Sequence[T.Tile]


class MainLoop(Protocol):
    a: T.Tile
    b: T.Tile

    def load(self, a: Tiles, b: Tiles) -> object: ...


def operand_stages(
    pool: T.SMEMPool,
    stages: int,
    rows: tuple[int, int],
    block_k: int,
    dtype: str | tuple[str, str],
    major: str | tuple[str, str],
) -> list[T.Tile]:
    sides = zip("ab", rows, pair(dtype), pair(major), strict=True)
    is_mixed = pair(dtype).count("float4_e2m1fn") == 1
    return [
        staged(
            pool, (stages, n, block_k), *kind, name=name, padded=is_mixed and "float4" in kind[0]
        )
        for name, n, *kind in sides
    ]


def stacked(stage: T.Tile, tiles: Tiles) -> Iterator[tuple[T.Tile, T.Tile]]:
    """Each tile with its place in the stage."""
    first = 0
    for tile in tiles if isinstance(tiles, Sequence) else [tiles]:
        yield stage[first : first + tile.shape[0]], tile
        first += tile.shape[0]
    if first != stage.shape[0]:
        raise ValueError(f"these tiles have {first} rows, but a stage has {stage.shape[0]}")


@contextmanager
def over_stages(pool: T.SMEMPool, loop: MainLoop) -> Iterator[None]:
    """Lays what is allocated inside over the stages, which must be the first in the pool. It may
    be used once the CTA's last MMA is over."""
    end, idle = pool.offset, loop.a.nbytes + loop.b.nbytes
    pool.move_base_to(0)
    yield
    if pool.offset > idle:
        raise ValueError(f"this takes {pool.offset} bytes, but the stages have only {idle}")
    pool.move_base_to(end)


def corners(shape: Sequence[int], chunk: Sequence[int]) -> list[tuple[int, int]]:
    """Where each `chunk` of a tile starts, row by row."""
    return [(i, j) for i in range(0, shape[0], chunk[0]) for j in range(0, shape[1], chunk[1])]
