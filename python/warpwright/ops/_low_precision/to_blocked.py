"""`ops.to_blocked`, for microscales that were made elsewhere."""

from __future__ import annotations

from math import prod
from typing import Any

from warpwright.kernels.common.formats import (
    BLOCK_BYTES,
    E4M3,
    E8M0,
    SCALE_COLUMNS,
    SCALE_ROWS,
    blocks_in,
)
from warpwright.kernels.quantize.blocking import to_blocks
from warpwright.ops._core import Array, Plan, Tensor, op, rules


@op()
def to_blocked(scales: Tensor, *, target: str | None = None) -> Any:
    """Rearranges (..., rows, K / block) microscales as `scaled_matmul` takes them: padded with
    zeros to blocks of 128 rows by 4, and flat. The rows of `b`'s scales are its columns."""
    rules.check_dtype(scales, (E8M0, E4M3))
    if scales.ndim < 2:
        raise rules.bad_shapes("needs rows and columns", scales)
    *stack, rows, columns = scales.shape
    blocks = blocks_in(rows, SCALE_ROWS) * blocks_in(columns, SCALE_COLUMNS)
    return Array((*stack, blocks * BLOCK_BYTES), scales.dtype)


@to_blocked.variant()
def _plan(plan: Plan, result: Array, scales: Array) -> None:
    stack, scales = scales.ndim - 2, scales.as_bytes()
    matrices = scales.merged(stack) or plan.copy(scales.like(), scales).merged(stack)
    blocks = result.view((prod(result.shape) // BLOCK_BYTES, BLOCK_BYTES), (BLOCK_BYTES, 1))
    plan.launch(to_blocks, matrices, blocks.as_bytes())


@to_blocked.reference
def _reference(scales: Any) -> Any:
    import numpy as np

    padded = np.pad(scales, [(0, -len(scales) % 128), (0, -scales.shape[1] % 4)])
    return padded.reshape(-1, 4, 32, padded.shape[1] // 4, 4).swapaxes(1, 3).ravel()


@to_blocked.samples
def _samples(random: Any, n: int) -> list[dict[str, Any]]:
    return [{"scales": random((6 * n, 6), E4M3)}]
