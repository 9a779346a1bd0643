"""Products by mma.sync, for Ampere, Ada and the RTX cards. `gemm` is the one for any size."""

from warpwright.kernels.gemm.ampere.dense import gemm

__all__ = ["gemm"]
