"""A Hopper GEMM in nine steps. Each module's `gemm(A, B, D)` computes `D = A @ B.T`.

Read them in order, or diff two neighbours. The first seven add the same ideas as Blackwell's.
"""

from warpwright.kernels.gemm.hopper_ladder import (
    step01_one_tile,
    step02_k_loop,
    step03_many_ctas,
    step04_tma,
    step05_pipeline,
    step06_persistent,
    step07_warp_specialisation,
    step08_wide_tile,
    step09_multicast,
)

RUNGS = (
    step01_one_tile,
    step02_k_loop,
    step03_many_ctas,
    step04_tma,
    step05_pipeline,
    step06_persistent,
    step07_warp_specialisation,
    step08_wide_tile,
    step09_multicast,
)
