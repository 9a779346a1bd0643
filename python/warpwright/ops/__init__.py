"""Ready-made operations. Each returns the kind of array that it was given."""

from warpwright.ops import (
    _attention,
    _decode_attention,
    _grouped_matmul,
    _matmul,
    _moe,
    _quantize,
    _scaled_matmul,
)
from warpwright.ops._frameworks import for_any_framework

attention = for_any_framework(_attention.attention)
decode_attention = for_any_framework(_decode_attention.decode_attention)
grouped_matmul = for_any_framework(_grouped_matmul.grouped_matmul)
matmul = for_any_framework(_matmul.matmul)
moe = for_any_framework(_moe.moe)
quantize = for_any_framework(_quantize.quantize)
scaled_matmul = for_any_framework(_scaled_matmul.scaled_matmul)
to_blocked = for_any_framework(_quantize.to_blocked)

__all__ = [
    "attention", "decode_attention", "grouped_matmul", "matmul", "moe", "quantize", "scaled_matmul",
    "to_blocked",
]  # fmt: skip
