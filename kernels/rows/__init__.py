"""Kernels that work along the rows of a matrix, written in tiles. `parts.py` cuts the matrix up."""
