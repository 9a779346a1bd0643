"""Ready-made operations. Each returns the kind of array that it was given."""

from warpwright.ops._attention import attention
from warpwright.ops._decode_attention import decode_attention
from warpwright.ops._grouped_matmul import grouped_matmul
from warpwright.ops._matmul import matmul
from warpwright.ops._moe import moe
from warpwright.ops._quantize import quantize, to_blocked
from warpwright.ops._scaled_matmul import scaled_matmul

__all__ = [
    "attention", "decode_attention", "grouped_matmul", "matmul", "moe", "quantize", "scaled_matmul",
    "to_blocked",
]  # fmt: skip
