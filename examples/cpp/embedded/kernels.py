"""The kernels that main.cpp embeds."""

from activation import relu

from warpwright.kernels.gemm import blackwell, hopper


def gemm(target, dtype):
    """D = relu(A @ B.T). The build calls this once for each target."""
    chip = hopper if target.has("wgmma") else blackwell
    return chip.gemm.specialize(dtype=dtype, epilogue=relu)
