"""Gathers, scatters and 16-bit arithmetic take as much at a time as they can."""

from __future__ import annotations

import re

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from stages import read_back

from warpwright import lang as T
from warpwright.lang import tile as Tx

pytestmark = pytest.mark.filterwarnings("error")


@T.jit
def move_rows(
    X: T.Buffer(("m", "n"), T.any_dtype),
    Y: T.Buffer(("m", "n"), X.dtype),
    picks: T.Buffer((2, 12), "int64"),
    start: T.int32,
    width: T.constexpr = 128,
):
    T.device_entry()
    T.thread_id([64])
    rows = Tx.cta.load(X[Tx.cta.load(picks[0]), start : start + width], fill=1)
    Tx.cta.store(Y[Tx.cta.load(picks[1]), 0:width], rows)


def moved_rows(run, kernel, x, start, width):
    picks = np.array([[3, -1, 9, 3, 0, 10, 7, 2**32, 1, 8, 4, 5], np.arange(12)[::-1] - 1])
    y, padded = np.zeros_like(x), np.pad(x, ((0, 1), (0, 200)), constant_values=1)
    compiled = run.as_called(kernel, x, y, picks, start)
    rows = padded[np.where((picks[0] >= 0) & (picks[0] < 10), picks[0], 10)][10:0:-1]
    assert_array_equal(y[:, :width], rows[:, start : start + width][:, : x.shape[1]])
    assert not y[:, width:].any()
    return compiled.ptx


@pytest.mark.parametrize("dtype", ["float16", "float32", "int8"])
def test_aligned_rows_are_gathered_and_scattered_in_vectors(hopper, random, dtype):
    ptx = moved_rows(hopper, move_rows, random((10, 112), dtype), 16, 128)
    assert set(re.findall(r"(?:ld|st)\.global\S+", ptx)) <= {
        "ld.global.b64",
        "ld.global.v4.b32",
        "st.global.v4.b32",
    }


@pytest.mark.parametrize(
    ("n", "start", "width"), [(101, 0, 128), (128, 3, 128), (128, 8, 100), (64, 2, 7), (16, 0, 2)]
)
@pytest.mark.parametrize("dtype", ["float16", "bool"])
def test_other_rows_are_too_in_what_pieces_suit(hopper, random, dtype, n, start, width):
    kernel = move_rows.specialize(X=dtype, width=width)
    moved_rows(hopper, kernel, random((10, n), dtype), start, width)


@pytest.mark.parametrize("stage", ["fuse_tiles", "lay_out_tiles"])
def test_their_stages_read_back(hopper, random, stage):
    kernel = read_back(move_rows.specialize(X="float16"), hopper.target, stage)
    moved_rows(hopper, kernel, random((10, 112), "float16"), 16, 128)


@pytest.mark.parametrize(("dtype", "pairs"), [("float16", "f16x2"), ("bfloat16", "bf16x2")])
def test_16_bit_floats_are_computed_in_pairs(hopper, random, dtype, pairs):
    @T.prim_func
    def kernel(X: T.Buffer((16, 64), dtype), scales: T.Buffer(16, dtype)):
        T.device_entry()
        T.thread_id([32])
        x = Tx.cta.load(X)
        y = T.max(x - 1, -x) * Tx.cta.load(scales)[:, None]
        Tx.cta.store(X, y * abs(y) + x)

    x, scales = random((16, 64), dtype), random(16, dtype)
    y = np.maximum(x - x.dtype.type(1), -x) * scales[:, None]
    expected = y * abs(y) + x
    assert set(re.findall(r"mul\S*\.(b?f16\w*)", hopper(kernel, x, scales).ptx)) == {pairs}
    assert_array_equal(x, expected)
