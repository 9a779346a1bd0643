"""T.vectorized gives what the plain loop would, in wide accesses where those are aligned."""

import re

import numpy as np
import pytest

from warpwright import lang as T
from warpwright.layout import SwizzleMode, mma_shared_layout


def accesses(compiled, kind):
    """The width in bytes of each `ld.global` or the like."""
    found = re.findall(rf"{kind}(?:\.v(\d))?\.[bfsu](\d+)", compiled.ptx)
    return [int(lanes or 1) * int(bits) // 8 for lanes, bits in found]


@T.jit
def apply_to_fours(
    A: T.Buffer((256,), "float32"), B: T.Buffer((256,), "float32"), body: T.constexpr
):
    T.device_entry()
    first = T.thread_id([32]) * 4
    for i in T.vectorized(4):
        body(A, B, first + i, i)


def inputs():
    return np.arange(256, dtype="float32"), -np.arange(256, dtype="float32")


@pytest.mark.parametrize(("shift", "widths"), [(0, [16]), (2, [8, 8]), (1, [4] * 4)])
def test_accesses_are_as_wide_as_their_alignment_allows(hopper, shift, widths):
    @T.inline
    def body(A, B, j, i):
        source = j + shift
        B[j] += 2 * A[source]

    a, b = inputs()
    expected = b[:128] + 2 * a[shift : shift + 128]
    compiled = hopper(apply_to_fours.specialize(body=body), a, b)
    np.testing.assert_array_equal(b[:128], expected)
    assert sorted(accesses(compiled, "ld.global")) == sorted([16, *widths])
    assert accesses(compiled, "st.global") == [16]


@T.inline
def carried(A, B, j, i):
    B[j + 128] = B[j - i + 128 + T.max(i - 1, 0)] + A[j]


@T.inline
def conditional(A, B, j, i):
    if A[j] > 50:
        B[j] = A[j + 200] if j < 56 else 1.0


@T.inline
def rereading(A, B, j, i):
    B[j] = A[2 * j]
    B[j] = B[j] * A[j]


@pytest.mark.parametrize("body", [carried, conditional, rereading], ids=lambda f: f.name)
def test_what_cannot_be_widened_keeps_its_order_and_its_guards(hopper, body):
    @T.prim_func
    def plain(A: T.Buffer((256,), "float32"), B: T.Buffer((256,), "float32")):
        T.device_entry()
        first = T.thread_id([32]) * 4
        for i in range(4):
            body(A, B, first + i, i)

    found, expected = inputs(), inputs()
    hopper(apply_to_fours.specialize(body=body), *found)
    hopper(plain, *expected)
    np.testing.assert_array_equal(found, expected)
    assert (found[1] != inputs()[1]).any()


def test_a_swizzled_row_moves_in_whole_chunks(hopper, random, poisoned):
    @T.prim_func
    def through_shared(A: T.Buffer((32, 64), "float16"), B: T.Buffer((32, 64), "float16")):
        T.device_entry()
        row = T.thread_id([32])
        layout = mma_shared_layout("float16", SwizzleMode.SWIZZLE_128B_ATOM, (32, 64))
        tile = T.alloc_shared((32, 64), "float16", layout=layout)
        for chunk in range(8):
            for i in T.vectorized(8):
                tile[row, chunk * 8 + i] = A[row, chunk * 8 + i]
        T.cuda.cta_sync()
        for i in T.vectorized(64):
            B[row, i] = tile[31 - row, i]

    a, b = random((32, 64), "float16"), poisoned((32, 64), "float16")
    compiled = hopper(through_shared, a, b)
    np.testing.assert_array_equal(b, a[::-1])
    assert set(accesses(compiled, r"(?:ld|st)\.(?:global|shared)")) == {16}
