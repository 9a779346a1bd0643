"""Blackwell's products. `gemm` is the one for any size."""

from warpwright.kernels.gemm.blackwell.persistent import gemm

__all__ = ["gemm"]
