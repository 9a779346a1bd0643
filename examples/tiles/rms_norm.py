"""RMSNorm for any float dtype. A CTA holds one row in its registers."""

from __future__ import annotations

import numpy as np

from warpwright import lang as T
from warpwright.lang import tile as Tx


@T.jit
def rms_norm(
    X: T.Buffer(("rows", "n"), T.floating),
    W: T.Buffer(("n",), T.floating),
    Y: T.Buffer(("rows", "n"), T.floating),
    eps: T.float32,
    block: T.constexpr = 4096,
):
    rows, n = X.shape
    assert n <= block
    T.device_entry()
    row, _ = T.cta_id([rows]), T.thread_id([256])
    x = Tx.cta.load(X[row, 0:block], dtype="float32")
    w = Tx.cta.load(W[0:block], dtype="float32")
    Tx.cta.store(Y[row, 0:block], x * w * T.rsqrt((x * x).sum() / n + eps))


def check(run):
    x = np.random.default_rng(0).normal(size=(3, 1001)).astype("float16")
    w, y = x[0].astype("float32"), np.full_like(x, np.nan)
    run(rms_norm.specialize(X="float16", W="float32", Y="float16", block=1024), x, w, y, 1e-6)
    wide = x.astype("float64")
    expected = wide * w / np.sqrt((wide**2).mean(1, keepdims=True) + 1e-6)
    np.testing.assert_allclose(y, expected, rtol=1e-3, atol=1e-6)


if __name__ == "__main__":
    for target in ("sm_80", "sm_90a", "sm_100a"):
        check(lambda kernel, *arrays, target=target: kernel(*arrays, target=target))
        print(f"{target}: agrees with float64 in the simulator")
