"""TMA loads that gather rows, or round to tf32."""

from __future__ import annotations

import numpy as np
import pytest

import warpwright as ww
from warpwright import lang as T
from warpwright.lang import tile as Tx
from warpwright.pipeline import TMABar


@T.inline
def load_and_store(out, swizzle, start):
    T.thread_id([32])
    pool = T.SMEMPool()
    tile, landed = pool.alloc_mma(out.shape, out.dtype, swizzle), TMABar(pool, 1)
    landed.init(1)
    T.ptx.fence.mbarrier_init()
    T.cuda.cta_sync()
    if T.thread_id() == 0:
        landed.arrive(0, tile.nbytes)
        start(tile, landed.ptr_to([0]))
    landed.wait(0, 0)
    Tx.cta.copy(out, tile)


@T.jit
def gather_rows(
    table: T.Buffer(("n", 192), "float16"),
    rows: T.Buffer((8,), "int32"),
    out: T.Buffer((8, 128), "float16"),
    swizzle: T.constexpr = 3,
    count: T.constexpr = 4,
):
    T.device_entry()

    def start(tile, landed):
        for first in T.unroll(0, 8, 4):
            chosen = [rows[first + i] for i in range(count)]
            Tx.copy_async(tile[first : first + 4], table[1, 64:192], mbar=landed, gather4=chosen)

    load_and_store(out, swizzle, start)


@pytest.mark.parametrize("swizzle", [1, 2, 3])
def test_gathered_rows_count_from_the_source_and_are_zero_outside(
    blackwell, swizzle, random, poisoned
):
    table, out = random((20, 192), "float16"), poisoned((8, 128), "float16")
    rows = np.array([6, 0, 18, 6, -1, 19, 3, -2], np.int32)
    blackwell(gather_rows.specialize(swizzle=swizzle), table, rows, out)
    np.testing.assert_array_equal(out, np.pad(table, [(0, 1), (0, 0)])[rows + 1, 64:])


@pytest.mark.parametrize(
    ("options", "target", "complaint"),
    [
        ({}, "sm_90a", "tma: needs sm_100a"),
        ({"count": 3}, "sm_100a", "give four row numbers"),
        ({"swizzle": 0}, "sm_100a", "not known to start on a multiple of 128 bytes"),
    ],
)
def test_a_gather_that_tma_cannot_make_is_refused(options, target, complaint):
    with pytest.raises(ww.CompileError, match=complaint):
        ww.compile(gather_rows.specialize(**options), target)


@T.jit
def rounded(x: T.Buffer((8, 32), dtype), out: T.Buffer((8, 32), dtype), dtype: T.constexpr):
    T.device_entry()
    load_and_store(out, 3, lambda tile, landed: Tx.copy_async(tile, x, mbar=landed, tf32=True))


def test_tf32_rounds_float32_to_ten_bits_as_it_loads(run, poisoned):
    x = np.linspace(1, 2, 256, dtype="float32").reshape(8, 32)
    out = poisoned((8, 32), "float32")
    run(rounded.specialize(dtype="float32"), x, out)
    np.testing.assert_array_equal(out, np.round(x * 1024) / 1024)
    with pytest.raises(ww.CompileError, match="rounds to tf32 only as it loads float32"):
        ww.compile(rounded.specialize(dtype="int32"), "sm_90a")
