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
from warpwright.ops._frameworks import for_any_framework as _for_any_framework

attention = _for_any_framework(_attention.attention)
decode_attention = _for_any_framework(_decode_attention.decode_attention)
grouped_matmul = _for_any_framework(_grouped_matmul.grouped_matmul)
matmul = _for_any_framework(_matmul.matmul)
moe = _for_any_framework(_moe.moe)
quantize = _for_any_framework(_quantize.quantize)
scaled_matmul = _for_any_framework(_scaled_matmul.scaled_matmul)
to_blocked = _for_any_framework(_quantize.to_blocked)

__all__ = [
    "attention", "decode_attention", "grouped_matmul", "matmul", "moe", "quantize", "scaled_matmul",
    "to_blocked",
]  # fmt: skip
