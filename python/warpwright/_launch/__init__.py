"""Compiled kernels: calling, simulating, saving and loading them. None of it needs LLVM."""
