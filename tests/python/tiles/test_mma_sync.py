"""Explicit products by mma.sync, of each dtype from either major order, and with block scales."""

from __future__ import annotations

import numpy as np
import pytest

import warpwright as ww
from warpwright import lang as T
from warpwright._base.dtypes import numpy_dtype
from warpwright.kernels.common.operands import staged
from warpwright.lang import tile as Tx
from warpwright.layout import wgmma_accumulator_layout


@T.jit
def product(
    A: T.Buffer((64, 64), dtype),
    B: T.Buffer((64, 64), dtype),
    D: T.Buffer((64, 64), "int32" if dtype == "int8" else "float32"),
    dtype: T.constexpr,
    majors: T.constexpr,
):
    T.device_entry()
    T.thread_id([128])
    pool = T.SMEMPool()
    a, b = [staged(pool, (64, 64), dtype, major) for major in majors]
    pool.commit()
    Tx.cta.copy(a, A)
    Tx.cta.copy(b, B)
    T.cuda.cta_sync()
    total = T.alloc_local((64, 64), D.dtype, layout=wgmma_accumulator_layout((64, 64)))
    Tx.wg.gemm_async(total, a, b)
    Tx.wg.copy(D, total)


@pytest.mark.parametrize("majors", [("K", "MN"), ("MN", "K")], ids="-".join)
@pytest.mark.parametrize("dtype", ["bfloat16", "float32", "int8", "float8_e4m3fn"])
def test_either_operand_may_lie_either_way(dtype, majors, random, poisoned):
    a, b = random((2, 64, 64), dtype)
    d = poisoned((64, 64), "int32" if dtype == "int8" else "float32")
    compiled = ww.compile(product.specialize(dtype=dtype, majors=majors), "sm_89")
    assert compiled.simulate(a, b, d).findings == []
    assert (d == a.astype("float32") @ b.astype("float32").T).all()
    assert "MMA" in compiled.sass


@T.jit
def scaled(
    X: T.Buffer((2, 64, 128), "float8_e4m3fn"),
    scales: T.Buffer((2, 64, count), "float8_e8m0fnu"),
    D: T.Buffer((64, 64)),
    count: T.constexpr = 4,
):
    T.device_entry()
    T.thread_id([128])
    x, own = T.alloc_shared(X.shape, X.dtype), T.alloc_shared(scales.shape, scales.dtype)
    Tx.cta.copy(x, X)
    Tx.cta.copy(own, scales)
    T.cuda.cta_sync()
    total = T.alloc_local((64, 64), layout=wgmma_accumulator_layout((64, 64)))
    Tx.wg.gemm_async(total, x[0], x[1], SFA=own[0], SFB=own[1])
    Tx.wg.copy(D, total)


def test_block_scales_come_from_shared_memory(random, poisoned):
    x, scales = random((2, 64, 128), "float8_e4m3fn"), 2 ** (random((2, 64, 4), "float32") // 2)
    scaled(x, scales.astype(numpy_dtype("float8_e8m0fnu")), d := poisoned((64, 64), "float32"))
    a, b = x.astype("float32") * np.repeat(scales, 32, -1)
    assert (d == a @ b.T).all()


@pytest.mark.parametrize(
    ("target", "count", "cause"),
    [("sm_120", 4, "needs sm_120a or sm_121a"), ("sm_120a", 8, "a scale for every 32 values")],
)
def test_block_scales_that_do_not_suit_are_refused(target, count, cause):
    with pytest.raises(ww.CompileError, match=cause):
        ww.compile(scaled.specialize(count=count), target)
