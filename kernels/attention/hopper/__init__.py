"""Attention on Hopper."""

from warpwright.kernels.attention.hopper.forward import attention

__all__ = ["attention"]
