"""Adds a residual, normalises each row and quantises it to fp8, in one pass over memory.

A CTA keeps one row in its registers, so that the two reductions cost no second read. The result
and its scales are what an fp8 GEMM takes. Run it as `python rmsnorm_fp8.py`.
"""

from __future__ import annotations

import ml_dtypes
import numpy as np

import warpwright as ww
from warpwright import lang as T
from warpwright.lang import tile as Tx

LARGEST_E4M3 = 448.0


@T.jit
def add_rmsnorm_fp8(
    x: T.Buffer(("rows", width), "bfloat16"),
    residual: T.Buffer(("rows", width), "bfloat16"),
    weight: T.Buffer((width,), "bfloat16"),
    out: T.Buffer(("rows", width), "float8_e4m3fn"),
    scales: T.Buffer(("rows",), "float32"),
    epsilon: T.float32,
    width: T.constexpr = 4096,
):
    """residual += x, and then out * scales = rmsnorm(residual) * weight."""
    T.device_entry()
    row = T.cta_id([x.shape[0]])
    T.thread_id([256])
    total = Tx.cta.load(x[row], dtype="float32") + Tx.cta.load(residual[row], dtype="float32")
    Tx.cta.store(residual[row], total)
    norm = T.rsqrt((total * total).mean() + epsilon)
    values = total * Tx.cta.load(weight, dtype="float32")

    # The norm is the same for the whole row, so it goes into the scale and not into the data.
    step = T.max(abs(values).max() / LARGEST_E4M3, 2.0**-126)
    Tx.cta.store(scales[row : row + 1], step * norm)
    Tx.cta.store(out[row], values * (1 / step))


def check(run, rows=5, width=2560, epsilon=1e-6):
    """`run(kernel, *arrays)` runs it, and the result is compared with float64."""
    random = np.random.default_rng(0)
    x, residual = random.normal(size=(2, rows, width)).astype(ml_dtypes.bfloat16)
    x[0] = residual[0] = 0
    weight = random.normal(size=width).astype(ml_dtypes.bfloat16)
    total = x.astype("float64") + residual.astype("float64")
    expected = total / np.sqrt((total**2).mean(1, keepdims=True) + epsilon) * weight

    out = np.full(x.shape, np.nan, ml_dtypes.float8_e4m3fn)
    scales = np.full(rows, np.nan, "float32")
    run(add_rmsnorm_fp8.specialize(width=width), x, residual, weight, out, scales, epsilon)
    assert (residual == total.astype(residual.dtype)).all()
    # e4m3 has three bits of fraction.
    np.testing.assert_allclose(out.astype("float64") * scales[:, None], expected, 2**-4, 1e-4)


if __name__ == "__main__":
    for target in ("sm_90a", "sm_100a"):
        check(lambda kernel, *arrays, target=target: ww.compile(kernel, target)(*arrays))
        print(f"{target}: agrees with float64 in the simulator")
