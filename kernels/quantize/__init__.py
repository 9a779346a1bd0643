"""Kernels that bring float matrices to the low-precision formats."""
