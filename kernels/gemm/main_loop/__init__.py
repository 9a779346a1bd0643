"""The main loop of a product, for each target: its stages, their ring, and a step of each role.

The kernel keeps its roles and its loops, and slices whichever tiles it likes. Both operands are
indexed (row, k). `dtype` and `major` are one value for both, or a pair.
"""

from warpwright.kernels.gemm.main_loop.blackwell import (
    TMEM_ROWS,
    BlackwellMainLoop,
    TmemAccumulators,
)
from warpwright.kernels.gemm.main_loop.hopper import WGMMA_ROWS, HopperMainLoop
from warpwright.kernels.gemm.main_loop.stages import MainLoop, corners, over_stages

__all__ = [
    "TMEM_ROWS", "WGMMA_ROWS", "BlackwellMainLoop", "HopperMainLoop", "MainLoop",
    "TmemAccumulators", "corners", "over_stages",
]  # fmt: skip
