"""A Blackwell GEMM in ten steps. Each module's `gemm(A, B, D)` computes `D = A @ B.T`.

Read them in order, or diff two neighbours: each step adds one idea.
"""

from warpwright.kernels.gemm.ladder import (
    step01_one_tile,
    step02_k_loop,
    step03_many_ctas,
    step04_tma,
    step05_pipeline,
    step06_persistent,
    step07_warp_specialisation,
    step08_cta_pair,
    step09_consumers,
    step10_launch_control,
)

RUNGS = (
    step01_one_tile,
    step02_k_loop,
    step03_many_ctas,
    step04_tma,
    step05_pipeline,
    step06_persistent,
    step07_warp_specialisation,
    step08_cta_pair,
    step09_consumers,
    step10_launch_control,
)
