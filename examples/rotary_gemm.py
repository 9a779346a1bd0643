"""Attention's QKV projection, with the rotary embedding of Q and K fused in as an epilogue.

The same function serves Hopper and Blackwell, whose accumulators have different layouts.
Run it as `python rotary_gemm.py`.
"""

from __future__ import annotations

from functools import partial

import numpy as np

from warpwright import lang as T
from warpwright import ops
from warpwright.kernels.gemm.epilogue import Window, like
from warpwright.lang import tile as Tx

HEAD = 128
HALF = HEAD // 2


@T.inline
def rotate(tile, at, *, cos: T.Buffer(("M", HALF)), sin: T.Buffer(("M", HALF)), rotated: T.int32):
    """Turns each pair of columns (j, j + HALF) of a head, in the first `rotated` columns."""
    if at.column < rotated:
        low, high = tile[:, :HALF], tile[:, HALF:]
        angles = Window(low, at.row, 0)
        cosine, sine = angles.per_element(cos), angles.per_element(sin)
        low_sine, high_sine = like(low), like(low)
        Tx.wg.mul(low_sine, low, sine)
        Tx.wg.mul(high_sine, high, sine)
        Tx.wg.mul(low, low, cosine)
        Tx.wg.sub(low, low, high_sine)
        Tx.wg.fma(high, high, cosine, low_sine)


def project(x, weight, cos, sin, rotated_heads, target=None):
    """`x @ weight.T`, with its first heads turned by each token's angles."""
    return ops.matmul(
        x,
        weight.T,
        target=target,
        epilogue=rotate,
        epilogue_columns=HEAD,
        cos=cos,
        sin=sin,
        rotated=rotated_heads * HEAD,
    )


def check(run, tokens=150, hidden=96, heads=4, rotated_heads=3):
    """`run` stands for `project`, on NumPy arrays, and its result is compared with float64."""
    random = np.random.default_rng(0)
    x = random.normal(size=(tokens, hidden)).astype("float16")
    weight = random.normal(size=(heads * HEAD, hidden)).astype("float16")
    angles = np.arange(tokens)[:, None] * 10_000 ** (-np.arange(HALF) / HALF)

    halves = (x.astype("float64") @ weight.astype("float64").T).reshape(tokens, heads, 2, HALF)
    pairs = halves[:, :, 0] + 1j * halves[:, :, 1]
    pairs[:, :rotated_heads] *= np.exp(1j * angles[:, None])
    expected = np.stack([pairs.real, pairs.imag], 2).reshape(tokens, -1)

    cos, sin = np.cos(angles).astype("float32"), np.sin(angles).astype("float32")
    result = run(x, weight, cos, sin, rotated_heads=rotated_heads)
    np.testing.assert_allclose(result, expected, rtol=2**-11, atol=1e-4)


if __name__ == "__main__":
    for target in ("sm_90a", "sm_100a"):
        check(partial(project, target=target))
        print(f"{target}: agrees with float64 in the simulator")
