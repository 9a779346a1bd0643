"""Measuring kernels and choosing among them: benchmark, autotune and profile."""
