"""Kernels that tell what they did: the in-kernel profiler, and the debug mode that bounds waits."""

from warpwright._instruments.profiling import Profile, profile

__all__ = ["Profile", "profile"]
