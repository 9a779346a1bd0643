"""T.printf takes its values as C's does."""

import numpy as np

import warpwright as ww
from warpwright import lang as T


def test_each_thread_that_reaches_a_printf_prints():
    @T.prim_func
    def kernel(x: T.Buffer((32,), "float16")):
        T.device_entry()
        lane = T.thread_id([32])
        if lane == 0:
            T.printf("100%% ready\n")
        T.cuda.warp_sync()
        if lane % 16 == 3:
            T.printf("x[%d] = %.2f\n", lane, x[lane])

    run = ww.compile(kernel, "sm_90a").simulate(np.arange(32, dtype="float16") / 4)
    assert run.printed == "100% ready\nx[3] = 0.75\nx[19] = 4.75\n"
