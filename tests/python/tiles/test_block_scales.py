"""Products of fp4, and with scale factors: sub-byte TMA, tcgen05.cp of scales, and the MMA."""

from __future__ import annotations

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import warpwright as ww
from warpwright import lang as T
from warpwright._base.dtypes import numpy_dtype
from warpwright.kernels.common.barriers import synchronise_cta
from warpwright.lang import tile as Tx
from warpwright.layout import scale_shared_layout, scale_tmem_layout
from warpwright.pipeline import TCGen05Bar, TMABar

E4M3, E5M2, E2M1, E8M0 = "float8_e4m3fn", "float8_e5m2", "float4_e2m1fn", "float8_e8m0fnu"
SCALES = 8  # in each row of the buffers, of which a product uses some


@T.inline
def scales_in(pool, tmem, scales):
    staged = pool.alloc(scales.shape, scales.dtype, layout=scale_shared_layout(scales.shape))
    Tx.cta.copy(staged, scales)
    return tmem.alloc(scales.shape, scales.dtype, layout=scale_tmem_layout(scales.shape)), staged


@T.jit
def product(
    A: T.Buffer((128, k), dtypes[0]),
    B: T.Buffer((n, k), dtypes[1]),
    SFA: T.Buffer((128, SCALES), scale_dtype),
    SFB: T.Buffer((256, SCALES), scale_dtype),
    D: T.Buffer((128, n)),
    first: T.int32,
    dtypes: T.constexpr = (E4M3, E4M3),
    scale_dtype: T.constexpr = E8M0,
    n: T.constexpr = 16,
    k: T.constexpr = 128,
    count: T.constexpr = 4,
    swizzle: T.constexpr = 3,
    padded: T.constexpr = False,
    a_in_tmem: T.constexpr = False,
    changed: T.constexpr = None,
):
    """Uses `count` scales of each row, from `first * count` on."""
    T.device_entry()
    thread = T.thread_id([128])
    pool = T.SMEMPool()
    tmem = T.TMEMPool(pool)
    a = pool.alloc_mma(A.shape, A.dtype, swizzle, padded=padded and A.dtype == E2M1)
    b = pool.alloc_mma(B.shape, B.dtype, swizzle, padded=padded and B.dtype == E2M1)
    total = tmem.alloc((128, n))
    (sfa, staged_a), (sfb, staged_b) = scales_in(pool, tmem, SFA), scales_in(pool, tmem, SFB)
    left = tmem.alloc(A.shape, A.dtype) if a_in_tmem else a
    landed, done = TMABar(pool, 1), TCGen05Bar(pool, 1)
    landed.init(1)
    done.init(1)
    tmem.commit()
    T.ptx.fence.mbarrier_init()
    T.ptx.fence.proxy_async()
    synchronise_cta()
    if thread == 0:
        landed.arrive(0, a.nbytes + b.nbytes)
        Tx.copy_async(a, A, mbar=landed.ptr_to([0]))
        Tx.copy_async(b, B, mbar=landed.ptr_to([0]))
        landed.wait(0, 0)
        T.ptx.tcgen05.fence.after_thread_sync()
        if a_in_tmem:
            Tx.copy_async(left, a)
        given = T.meta_var({})
        if count > 0:
            Tx.copy_async(sfa, staged_a)
            Tx.copy_async(sfb, staged_b)
            used = slice(first * count % SCALES, first * count % SCALES + count)
            given = T.meta_var({"SFA": sfa[:, used], "SFB": sfb[:, used]})
        if changed is not None:
            given = T.meta_var(changed(sfa, staged_a, given))
        Tx.gemm_async(total, left, b, **given)
        done.arrive(0)
    done.wait(0, 0)
    T.ptx.tcgen05.fence.after_thread_sync()
    row = T.wg_reg_tile(n)
    Tx.wg.copy_async(row, total)
    T.ptx.tcgen05.wait.ld()
    Tx.wg.copy(D, row)
    synchronise_cta()
    tmem.dealloc()


def as_passed(data):
    codes = data.view("uint8")
    return codes[:, ::2] | codes[:, 1::2] << 4 if data.dtype == ml_dtypes.float4_e2m1fn else data


FP4 = {"dtypes": (E2M1, E2M1)}
FORMS = {
    "mxfp8": {"dtypes": (E4M3, E5M2), "n": 192},
    "one mxfp8 instruction": {"k": 32, "count": 1, "swizzle": 1},
    "mxfp4": {**FP4, "k": 256, "count": 8},
    "one mxfp4 instruction": {**FP4, "k": 64, "count": 2, "swizzle": 0},
    "nvfp4": {**FP4, "scale_dtype": E4M3, "count": 8, "swizzle": 2},
    "fp4 with a power of two for every 16": {**FP4, "k": 64, "swizzle": 1},
    "mxfp4 in tensor memory": {**FP4, "swizzle": 2, "a_in_tmem": True},
    "mxfp8 by mxfp4": {"dtypes": (E4M3, E2M1), "k": 256, "count": 8, "padded": True},
    "fp4 by fp8, unscaled": {"dtypes": (E2M1, E5M2), "count": 0, "padded": True},
}


@pytest.mark.parametrize("form", FORMS)
def test_each_block_of_a_row_takes_its_own_scale(blackwell, random, poisoned, form):
    choices = product._defaults | FORMS[form]
    n, k, count = choices["n"], choices["k"], choices["count"]
    data = [
        random(shape, dtype)
        for shape, dtype in zip([(128, k), (n, k)], choices["dtypes"], strict=True)
    ]
    scales = [2.0 ** (random((rows, SCALES), "int32") // 2) for rows in (128, 256)]
    d = poisoned((128, n), "float32")
    passed = (each.astype(numpy_dtype(choices["scale_dtype"])) for each in scales)
    blackwell(product.specialize(**FORMS[form]), *map(as_passed, data), *passed, d, 7)

    values = [each.astype("float64") for each in data]
    for each, scale in zip(values, scales, strict=True):
        if count:
            each *= scale[: len(each), SCALES - count :].repeat(k // count, axis=1)
    assert_array_equal(d, values[0] @ values[1].T)


def sfa(pick):
    return {"changed": lambda in_tmem, staged, given: given | {"SFA": pick(in_tmem, staged)}}


@pytest.mark.parametrize(
    ("choices", "reason"),
    [
        ({"count": 2}, "SFA must be 128x4, a scale for every 32 of K"),
        ({"scale_dtype": E4M3}, "only packed fp4 takes float8_e4m3fn scales"),
        ({"scale_dtype": "uint8"}, "scales are float8_e8m0fnu or float8_e4m3fn, but"),
        ({"dtypes": ("float16",) * 2}, "scales only fp8 and fp4, but a holds float16"),
        ({"dtypes": (E4M3, E2M1), "swizzle": 2}, "b is packed fp4 and a is not"),
        ({**FP4, "count": 0, "swizzle": 2}, "packed fp4 needs SFA and SFB"),
        ({**FP4, "padded": True, "swizzle": 2}, "pads fp4 only in rows of 128 values"),
        (sfa(lambda in_tmem, staged: None), "needs both SFA and SFB"),
        (sfa(lambda in_tmem, staged: staged[:, :4]), "reads scales from tensor memory"),
        (sfa(lambda in_tmem, staged: in_tmem[:64, :4]), "SFA must be 128x4"),
        (sfa(lambda in_tmem, staged: in_tmem.view(256, 4)), "must have scale_tmem_layout"),
        (
            {**FP4, "k": 64, "count": 2, "swizzle": 1, **sfa(lambda t, _: t[:, 1:3])},
            "not known to start on a multiple of 2 scales",
        ),
        (
            {**FP4, "k": 64, "count": 2, "swizzle": 1, **sfa(lambda t, _: t[:, :4])},
            "SFA has a float8_e8m0fnu for every 16 values, but SFB a float8_e8m0fnu for every 32",
        ),
    ],
)
def test_a_refusal_says_what_the_tensor_cores_need(choices, reason):
    with pytest.raises(ww.CompileError, match=reason):
        ww.compile(product.specialize(**choices), "sm_100a")


def test_tma_moves_blocks_of_scales_as_they_lie(run):
    @T.jit
    def kernel(
        scales: T.Buffer((256, 16), "uint8", layout=scale_shared_layout((256, 16))),
        out: T.Buffer((128, 8), "uint8"),
        layout: T.constexpr = scale_shared_layout((128, 8)),
    ):
        T.device_entry()
        T.thread_id([1])
        pool = T.SMEMPool()
        tile, landed = pool.alloc((128, 8), "uint8", layout=layout), TMABar(pool, 1)
        landed.init(1)
        T.ptx.fence.mbarrier_init()
        landed.arrive(0, tile.nbytes)
        Tx.copy_async(tile, scales[128:, 4:12], mbar=landed.ptr_to([0]))
        landed.wait(0, 0)
        Tx.copy(out, tile)

    plain, out = (
        np.random.default_rng(0).integers(0, 256, (256, 16), "uint8"),
        np.zeros((128, 8), "uint8"),
    )
    blocked = ww.ops.to_blocked(plain.view(ml_dtypes.float8_e8m0fnu))
    run(kernel, blocked.view("uint8").reshape(256, 16), out)
    assert_array_equal(out, plain[128:, 4:12])
    with pytest.raises(ww.CompileError, match="its tile must be one run of bytes, laid out as"):
        ww.compile(kernel.specialize(layout=None), "sm_90a")


@pytest.mark.parametrize("swizzle", [0, 3])
def test_tma_moves_packed_fp4_both_ways_and_clips_it(run, swizzle):
    @T.prim_func
    def kernel(A: T.Buffer((8, 96), E2M1), B: T.Buffer((8, 320), E2M1)):
        T.device_entry()
        T.thread_id([1])
        pool = T.SMEMPool()
        tile, landed = pool.alloc_mma((8, 512), E2M1, swizzle), TMABar(pool, 1)
        landed.init(1)
        T.ptx.fence.mbarrier_init()
        landed.arrive(0, tile.nbytes)
        Tx.copy_async(tile, A[:, 32:544], mbar=landed.ptr_to([0]))
        landed.wait(0, 0)
        Tx.copy_async(B[:, 0:512], tile)
        T.ptx.cp_async.bulk.commit_group()
        T.ptx.cp_async.bulk.wait_group(0)

    a, b = np.random.default_rng(0).integers(1, 256, (8, 48), "uint8"), np.ones((8, 160), "uint8")
    run(kernel, a, b)
    assert_array_equal(b, np.pad(a[:, 16:], ((0, 0), (0, 128))))
