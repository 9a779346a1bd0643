"""Conversions to and from fp8, fp4 and e8m0, against ml_dtypes."""

from __future__ import annotations

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from warpwright import lang as T
from warpwright._base.dtypes import BITS, numpy_dtype

DATA = ["float8_e4m3fn", "float8_e5m2", "float4_e2m1fn"]


@T.jit
def convert(
    x: T.Buffer(("n",), source), y: T.Buffer(("n",), to), source: T.constexpr, to: T.constexpr
):
    T.device_entry()
    i: T.let = (T.cta_id([T.ceildiv(n, 1024)]) * 256 + T.thread_id([256])) * 4
    if i < n:
        y.vstore([i], T.cast(x.vload([i], f"{source}x4"), f"{to}x4"))


def assert_same_numbers(found, expected):
    """Zeros have signs, and NaNs do not."""
    found, expected = found.astype("float32"), expected.astype("float32")
    assert_array_equal(found, expected)
    assert_array_equal(np.signbit(found)[found == 0], np.signbit(expected)[found == 0])


def sources(source, to):
    """Every 16-bit value. Of float32, every value that rounds differently from a neighbour."""
    if source != "float32":
        return np.arange(2**16, dtype="uint16").view(numpy_dtype(source))
    codes = np.arange(2 ** BITS[to], dtype="uint8").view(numpy_dtype(to)).astype("float32")
    ordered = np.unique(codes[np.isfinite(codes)])
    ties = (ordered[1:] + ordered[:-1]) / 2
    extremes = np.array([np.inf, np.nan, 1e-45, 3e38], "float32")
    around = [np.nextafter(ties, np.float32(towards)) for towards in (-np.inf, np.inf)]
    values = np.concatenate([codes, ties, *around, extremes, -extremes])
    return np.pad(values, (0, -len(values) % 4))


@pytest.mark.parametrize("to", DATA)
@pytest.mark.parametrize("source", ["float16", "bfloat16", "float32"])
@np.errstate(invalid="ignore")
def test_narrowing_rounds_to_the_nearest_even_and_saturates(run, source, to):
    x = sources(source, to)
    largest = float(ml_dtypes.finfo(numpy_dtype(to)).max)
    expected = np.clip(x.astype("float32"), -largest, largest)
    codes = np.empty(len(x) * BITS[to] // 8, "uint8")
    is_fp4 = BITS[to] == 4
    run(
        convert.specialize(source=source, to=to),
        x,
        codes if is_fp4 else codes.view(numpy_dtype(to)),
    )
    if is_fp4:
        codes = np.stack([codes & 0xF, codes >> 4], axis=1).ravel()
        expected[np.isnan(expected)] = largest  # as PTX has it, for fp4 has no NaN
    assert_same_numbers(codes.view(numpy_dtype(to)), expected.astype(numpy_dtype(to)))


@pytest.mark.parametrize("source", [*DATA, "float8_e8m0fnu"])
@pytest.mark.parametrize("to", ["bfloat16", "float32"])
def test_every_code_widens_exactly(run, poisoned, source, to):
    codes = np.arange(2 ** BITS[source], dtype="uint8")
    x = codes.view(numpy_dtype(source))
    y = poisoned(len(codes), to)
    passed = codes[::2] | codes[1::2] << 4 if BITS[source] == 4 else x
    run(convert.specialize(source=source, to=to), passed, y)
    assert_same_numbers(y, x)
