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

WARPS = 8
VECTOR = 8  # the bfloat16 values in one 16-byte access
SWEEP = WARPS * 32 * VECTOR  # the columns that the CTA takes with one access of each thread
LARGEST_E4M3 = 448.0


@T.inline
def over_the_row(value, op):
    """Combines a number from each of the CTA's threads, and gives all of them the result."""
    of_warps = T.alloc_shared((WARPS,), "float32")
    of_this_warp = T.warp_reduce(value, op)
    if T.lane_id() == 0:
        of_warps[T.warp_id()] = of_this_warp
    T.cuda.cta_sync()
    return T.warp_reduce(of_warps[T.lane_id() % WARPS], op, width=WARPS)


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
    assert width % VECTOR == 0
    sweeps: T.let = T.ceildiv(width, SWEEP)

    T.device_entry()
    row, thread = T.cta_id([x.shape[0]]), T.thread_id([WARPS * 32])

    def own_vectors():
        for sweep in T.unroll(sweeps):
            start: T.let = sweep * SWEEP + thread * VECTOR
            if start < width:
                yield sweep, slice(start, start + VECTOR)

    def load(source):
        narrow, wide = T.alloc_local((VECTOR,), "bfloat16"), T.alloc_local((VECTOR,))
        Tx.copy(narrow, source)
        Tx.cast(wide, narrow)
        return wide

    def store(destination, wide):
        narrow = T.alloc_local((VECTOR,), destination.dtype)
        Tx.cast(narrow, wide)
        Tx.copy(destination, narrow)

    values = T.alloc_local((sweeps, VECTOR))
    for sweep, columns in own_vectors():
        Tx.add(values[sweep], load(x[row, columns]), load(residual[row, columns]))

    squares, peak = 0.0, 0.0
    for sweep, columns in own_vectors():
        store(residual[row, columns], values[sweep])
        weights = load(weight[columns])
        for i in T.unroll(VECTOR):
            squares = T.fma(values[sweep, i], values[sweep, i], squares)
            values[sweep, i] *= weights[i]
            peak = T.max(peak, abs(values[sweep, i]))

    # The norm is the same for the whole row, so it goes into the scale and not into the data.
    step = T.max(over_the_row(peak, "max") / LARGEST_E4M3, 2.0**-126)
    norm = T.rsqrt(over_the_row(squares, "sum") / width + epsilon)
    if thread == 0:
        scales[row] = step * norm
    for sweep, columns in own_vectors():
        Tx.mul(values[sweep], values[sweep], 1 / step)
        store(out[row, columns], values[sweep])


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
