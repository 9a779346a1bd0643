"""Attention on Blackwell."""

from warpwright.kernels.attention.blackwell.forward import attention

__all__ = ["attention"]
