"""Ready-made operations. Each returns the kind of array that it was given."""

from warpwright.ops._attention import attention
from warpwright.ops._matmul import matmul

__all__ = ["attention", "matmul"]
