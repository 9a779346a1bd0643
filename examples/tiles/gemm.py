"""A matrix product of any size, on the tensor cores of whichever chip it is compiled for."""

from __future__ import annotations

import numpy as np

from warpwright import lang as T
from warpwright.lang import tile as Tx


@T.jit
def gemm(
    A: T.Buffer(("M", "K"), "float16"),
    B: T.Buffer(("K", "N"), "float16"),
    D: T.Buffer(("M", "N"), "float16"),
    m: T.constexpr = 128,
    n: T.constexpr = 128,
    k: T.constexpr = 64,
    threads: T.constexpr = 256,
    stages: T.constexpr = 3,
):
    T.device_entry()
    i, j = T.cta_id([T.ceildiv(A.shape[0], m), T.ceildiv(B.shape[1], n)])
    T.thread_id([threads])
    total = Tx.cta.zeros((m, n), "float32")
    for step in T.pipelined(0, A.shape[1], k, stages=stages):
        a = Tx.cta.load(A[i * m : i * m + m, step : step + k])
        b = Tx.cta.load(B[step : step + k, j * n : j * n + n])
        total += a @ b
    Tx.cta.store(D[i * m : i * m + m, j * n : j * n + n], total)


def check(run):
    random = np.random.default_rng(0)
    a, b = (random.normal(size=shape).astype("float16") for shape in [(130, 264), (264, 72)])
    d = np.full((130, 72), np.nan, "float16")
    run(gemm.specialize(), a, b, d)
    np.testing.assert_allclose(d, a.astype("float64") @ b, rtol=1e-3, atol=1e-3)


if __name__ == "__main__":
    for target in ("sm_80", "sm_90a", "sm_100a"):
        check(lambda kernel, *arrays, target=target: kernel(*arrays, target=target))
        print(f"{target}: agrees with float64 in the simulator")
