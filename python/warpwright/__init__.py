"""Warpwright: GPU kernels in Python, close to the hardware."""
