"""The gradients of causal attention. Each CTA owns a block of keys, and adds its part of dQ.

`Lse` has the log-sum-exp of each row's scores, and `Delta` the sum of each row of `dO * O`.
"""

from __future__ import annotations

import numpy as np

from warpwright import lang as T
from warpwright.lang import tile as Tx


@T.jit
def attention_backward(
    Q: T.Buffer(("heads", "length", dim), "float16"),
    K: T.Buffer(("heads", "length", dim), "float16"),
    V: T.Buffer(("heads", "length", dim), "float16"),
    DO: T.Buffer(("heads", "length", dim), "float16"),
    Lse: T.Buffer(("heads", "length"), "float32"),
    Delta: T.Buffer(("heads", "length"), "float32"),
    DQ: T.Buffer(("heads", "length", dim), "float32"),
    DK: T.Buffer(("heads", "length", dim), "float16"),
    DV: T.Buffer(("heads", "length", dim), "float16"),
    dim: T.constexpr = 64,
    m: T.constexpr = 64,
    n: T.constexpr = 128,
):
    T.device_entry()
    block, h = T.cta_id([T.ceildiv(K.shape[1], n), K.shape[0]])
    T.thread_id([256])
    j, scale = block * n, dim**-0.5
    k, v = Tx.cta.load(K[h, j : j + n]), Tx.cta.load(V[h, j : j + n])
    dk, dv = Tx.cta.zeros((n, dim)), Tx.cta.zeros((n, dim))
    for i in T.pipelined(j, Q.shape[1], m, stages=2):
        q, do = Tx.cta.load(Q[h, i : i + m]), Tx.cta.load(DO[h, i : i + m])
        p = T.exp(k @ q.T * scale - Tx.cta.load(Lse[h, i : i + m], fill=np.inf))
        p = T.where(Tx.cta.arange(j, j + n)[:, None] <= Tx.cta.arange(i, i + m), p, 0)
        dv += p.astype("float16") @ do
        ds = (p * (v @ do.T - Tx.cta.load(Delta[h, i : i + m])) * scale).astype("float16")
        dk += ds @ q
        Tx.cta.atomic_add(DQ[h, i : i + m], ds.T @ k)
    Tx.cta.store(DK[h, j : j + n], dk)
    Tx.cta.store(DV[h, j : j + n], dv)


def check(run, length=150, dim=64):
    inputs = np.random.default_rng(0).normal(size=(4, 1, length, dim)).astype("float16")
    q, k, v, do = inputs.astype("float64")
    p = np.tril(np.exp(q @ k.swapaxes(1, 2) / dim**0.5))
    lse, p = np.log(p.sum(-1)), p / p.sum(-1, keepdims=True)
    delta = (do * (p @ v)).sum(-1)
    ds = p * (do @ v.swapaxes(1, 2) - delta[..., None]) / dim**0.5
    found = np.zeros(q.shape, "float32"), *np.full_like(inputs[:2], np.nan)
    statistics = lse.astype("float32"), delta.astype("float32")
    run(attention_backward.specialize(dim=dim), *inputs, *statistics, *found)
    expected = ds @ k, ds.swapaxes(1, 2) @ q, p.swapaxes(1, 2) @ do
    np.testing.assert_allclose(found, expected, rtol=3e-3, atol=3e-3)


if __name__ == "__main__":
    for target in ("sm_80", "sm_90a", "sm_100a"):
        check(lambda kernel, *arrays, target=target: kernel(*arrays, target=target))
        print(f"{target}: agrees with float64 in the simulator")
