"""A product with 4-bit weights: `X @ ((W - 8) * Scales).T`, with a scale for each group of a row.

The weights are the left operand, which the tensor cores can take from registers.
"""

from __future__ import annotations

import numpy as np

from warpwright import lang as T
from warpwright.lang import tile as Tx


@T.jit
def int4_gemm(
    X: T.Buffer(("M", "K"), "float16"),
    W: T.Buffer(("N", "K"), "uint4"),
    Scales: T.Buffer(("N", "groups"), "float16"),
    Y: T.Buffer(("M", "N"), "float16"),
    group: T.constexpr = 128,
    m: T.constexpr = 16,
    n: T.constexpr = 64,
):
    T.device_entry()
    j, i = T.cta_id([T.ceildiv(W.shape[0], n), T.ceildiv(X.shape[0], m)])
    T.thread_id([128])
    rows, columns, total = slice(i * m, i * m + m), slice(j * n, j * n + n), Tx.cta.zeros((n, m))
    for g in T.pipelined(T.ceildiv(X.shape[1], group), stages=4):
        codes = Tx.cta.load(W[columns, g * group : g * group + group], dtype="float16")
        w = (codes - 8) * Tx.cta.load(Scales[columns, g : g + 1])
        total += w @ Tx.cta.load(X[rows, g * group : g * group + group]).T
    Tx.cta.store(Y[rows, columns], total.T)


def check(run):
    random = np.random.default_rng(0)
    x, scales = (random.normal(size=shape).astype("float16") for shape in [(20, 640), (70, 5)])
    codes, y = random.integers(0, 16, (70, 640), "uint8"), np.full((20, 70), np.nan, "float16")
    run(int4_gemm.specialize(), x, codes[:, ::2] | codes[:, 1::2] << 4, scales, y)
    expected = x @ ((codes - 8.0) * scales.repeat(128, 1).astype("float64")).T
    assert np.linalg.norm(y - expected) < 1e-3 * np.linalg.norm(expected)


if __name__ == "__main__":
    for target in ("sm_80", "sm_90a", "sm_100a"):
        check(lambda kernel, *arrays, target=target: kernel(*arrays, target=target))
        print(f"{target}: agrees with float64 in the simulator")
