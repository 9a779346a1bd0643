"""Causal linear attention in chunks. The sum of `k.T @ v` so far stays in registers."""

from __future__ import annotations

import numpy as np

from warpwright import lang as T
from warpwright.lang import tile as Tx


@T.jit
def linear_attention(
    Q: T.Buffer(("heads", "length", dim), "float16"),
    K: T.Buffer(("heads", "length", dim), "float16"),
    V: T.Buffer(("heads", "length", dim), "float16"),
    Out: T.Buffer(("heads", "length", dim), "float16"),
    dim: T.constexpr = 64,
    chunk: T.constexpr = 64,
):
    T.device_entry()
    h, _ = T.cta_id([Q.shape[0]]), T.thread_id([128])
    state, places = Tx.cta.zeros((dim, dim)), Tx.cta.arange(chunk)
    for t in T.pipelined(0, Q.shape[1], chunk, stages=2):
        q, k, v = (Tx.cta.load(X[h, t : t + chunk]) for X in (Q, K, V))
        scores = T.where(places[:, None] >= places, q @ k.T, 0).astype("float16")
        Tx.cta.store(Out[h, t : t + chunk], q @ state.astype("float16") + scores @ v)
        state += k.T @ v


def check(run, length=150, dim=64):
    q, k, v = np.random.default_rng(0).normal(size=(3, 2, length, dim)).astype("float16")
    out = np.full_like(q, np.nan)
    run(linear_attention.specialize(dim=dim), q, k, v, out)
    expected = np.tril(q.astype("float64") @ k.swapaxes(1, 2)) @ v
    assert np.linalg.norm(out - expected) < 1e-3 * np.linalg.norm(expected)


if __name__ == "__main__":
    for target in ("sm_80", "sm_90a", "sm_100a"):
        check(lambda kernel, *arrays, target=target: kernel(*arrays, target=target))
        print(f"{target}: agrees with float64 in the simulator")
