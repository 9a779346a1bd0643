"""Kernels that tell what they did: the in-kernel profiler, and the debug mode that bounds waits."""

from warpwright._instruments.profiling import profile
from warpwright._instruments.ranges import Profile

__all__ = ["Profile", "profile"]
