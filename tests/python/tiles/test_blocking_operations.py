"""Tx.gemm, and copies between register layouts, on buffers that the author has laid out."""

from __future__ import annotations

import pytest
from numpy.testing import assert_array_equal

from warpwright import lang as T
from warpwright.lang import tile as Tx
from warpwright.layout import S, TileLayout, tx, wg_local_layout, wgmma_accumulator_layout


@pytest.mark.parametrize("dtype", ["float16", "float32", "int8"])
def test_gemm_waits_for_its_product(any_target, random, poisoned, dtype):
    total_type = "int32" if dtype == "int8" else "float32"

    @T.prim_func
    def kernel(
        A: T.Buffer((64, 64), dtype),
        B: T.Buffer((32, 64), dtype),
        D: T.Buffer((64, 32), total_type),
    ):
        T.device_entry()
        T.warpgroup_id([1])
        pool = T.SMEMPool()
        a, b = pool.alloc_mma((64, 64), dtype), pool.alloc_mma((32, 64), dtype)
        Tx.cta.copy(a, A)
        Tx.cta.copy(b, B)
        T.cuda.cta_sync()
        total = T.alloc_local((64, 32), total_type, layout=wgmma_accumulator_layout((64, 32)))
        for i in range(2):
            Tx.wg.gemm(total, a, b, accum=i > 0)
        Tx.wg.copy(D, total)

    a, b, d = random((64, 64), dtype), random((32, 64), dtype), poisoned((64, 32), total_type)
    any_target(kernel, a, b, d)
    assert_array_equal(d, 2 * a.astype(int) @ b.T)


LAYOUTS = [
    wg_local_layout(64),
    wgmma_accumulator_layout((128, 64)),
    TileLayout(S[(2, 64, 64) : (1 @ tx, 1, 2 @ tx)]),
]


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "int8"])
def test_a_copy_converts_between_register_layouts(hopper, random, poisoned, dtype):
    @T.prim_func
    def kernel(X: T.Buffer((128, 64), dtype), Y: T.Buffer((128, 64), dtype)):
        T.device_entry()
        T.warpgroup_id([1])
        tiles = [T.alloc_local((128, 64), dtype, layout=each) for each in LAYOUTS]
        for to, source in T.static(zip([*tiles, Y], [X, *tiles], strict=True)):
            Tx.wg.copy(to, source)

    x, y = random((128, 64), dtype), poisoned((128, 64), dtype)
    hopper(kernel, x, y)
    assert_array_equal(y, x)
