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
from warpwright.ops._routing import routed as _routed

attention = _routed(_attention.attention)
decode_attention = _routed(_decode_attention.decode_attention)
grouped_matmul = _routed(_grouped_matmul.grouped_matmul)
matmul = _routed(_matmul.matmul)
moe = _routed(_moe.moe)
quantize = _routed(_quantize.quantize)
scaled_matmul = _routed(_scaled_matmul.scaled_matmul)
to_blocked = _routed(_quantize.to_blocked)

__all__ = [
    "attention", "decode_attention", "grouped_matmul", "matmul", "moe", "quantize", "scaled_matmul",
    "to_blocked",
]  # fmt: skip
