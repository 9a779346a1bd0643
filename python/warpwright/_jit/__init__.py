"""Kernels as callables, which specialise, compile and remember themselves."""
