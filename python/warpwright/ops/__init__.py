"""Ready-made operations. Each returns the kind of array that it was given."""

from warpwright.ops._attention.attention import attention
from warpwright.ops._attention.decode import decode_attention
from warpwright.ops._core.op import prepare
from warpwright.ops._experts.grouped_matmul import grouped_matmul
from warpwright.ops._experts.moe import moe
from warpwright.ops._low_precision.quantize import quantize
from warpwright.ops._low_precision.scaled_matmul import scaled_matmul
from warpwright.ops._low_precision.to_blocked import to_blocked
from warpwright.ops._matmul.matmul import matmul

__all__ = [
    "attention", "decode_attention", "grouped_matmul", "matmul", "moe", "prepare", "quantize",
    "scaled_matmul", "to_blocked",
]  # fmt: skip
