"""Hopper's products. `gemm` is the one for any size."""

from warpwright.kernels.gemm.hopper.persistent import gemm

__all__ = ["gemm"]
