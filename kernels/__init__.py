"""The kernels that ship with Warpwright, written in its language."""
