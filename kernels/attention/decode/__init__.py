"""Attention of a few queries over a long KV cache, which is bound by reading that cache."""
