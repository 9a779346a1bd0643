"""One product of one tile, over sizes, swizzles, majorness and dtypes."""

from __future__ import annotations

import re
from itertools import product

import numpy as np
import pytest

import warpwright as ww
from warpwright import lang as T
from warpwright._base.dtypes import BITS
from warpwright.kernels.common.barriers import synchronise_cta
from warpwright.lang import tile as Tx
from warpwright.layout import (
    R,
    S,
    SwizzleMode,
    TCol,
    TileLayout,
    TLane,
    tcgen05_atom_layout,
    tid_in_wg,
    tmem_datapath_layout,
    wg_local_layout,
    wgmma_a_layout,
    wgmma_accumulator_layout,
)
from warpwright.pipeline import TCGen05Bar, TMABar

NONE, B32, B64, B128 = SwizzleMode


def stored(rows, depth, transposed):
    return (depth, rows) if transposed else (rows, depth)


@T.inline
def load_operands(pool, A, B, swizzle):
    a = pool.alloc_mma(A.shape, A.dtype, swizzle)
    b = pool.alloc_mma(B.shape, B.dtype, swizzle)
    landed = TMABar(pool, 1)
    landed.init(1)
    T.ptx.fence.mbarrier_init()
    T.cuda.cta_sync()
    if T.thread_id() == 0:
        landed.arrive(0, a.nbytes + b.nbytes)
        Tx.copy_async(a, A, mbar=landed.ptr_to([0]))
        Tx.copy_async(b, B, mbar=landed.ptr_to([0]))
    landed.wait(0, 0)
    return a, b


@T.jit
def on_wgmma(
    A: T.Buffer(stored(m, k, trans_a), dtype),
    B: T.Buffer(stored(n, k, trans_b), dtype),
    D: T.Buffer((m, n), "float32"),
    m: T.constexpr,
    n: T.constexpr,
    k: T.constexpr,
    dtype: T.constexpr,
    swizzle: T.constexpr = B128,
    trans_a: T.constexpr = False,
    trans_b: T.constexpr = False,
    a_in_registers: T.constexpr = False,
):
    T.device_entry()
    T.warpgroup_id([1])
    a, b = load_operands(T.SMEMPool(), A, B, swizzle)
    if a_in_registers:
        held = T.alloc_local((m, k), dtype, layout=wgmma_a_layout((m, k), dtype))
        Tx.wg.copy(held, a)
        a = held
    total = T.alloc_local((m, n), layout=wgmma_accumulator_layout((m, n)))
    T.ptx.wgmma.fence()
    Tx.wg.gemm_async(total, a, b, transA=trans_a, transB=trans_b, dispatch="wgmma")
    T.ptx.wgmma.commit_group()
    T.ptx.wgmma.wait_group(0)
    Tx.wg.copy(D, total)


@T.jit
def on_tcgen05(
    A: T.Buffer(stored(m, k, trans_a), dtype),
    B: T.Buffer(stored(n, k, trans_b), dtype),
    D: T.Buffer((m, n), "float32"),
    m: T.constexpr,
    n: T.constexpr,
    k: T.constexpr,
    dtype: T.constexpr,
    swizzle: T.constexpr = B128,
    trans_a: T.constexpr = False,
    trans_b: T.constexpr = False,
    a_in_tmem: T.constexpr = False,
    columns: T.constexpr = 512,
):
    T.device_entry()
    T.warpgroup_id([1])
    pool = T.SMEMPool()
    done = TCGen05Bar(pool, 1)
    done.init(1)
    tmem = T.TMEMPool(pool, columns)
    total = tmem.alloc((m, n), layout=tmem_datapath_layout("D" if m == 128 else "F", m, n))
    if a_in_tmem:
        held = tmem.alloc((m, k), dtype)
    tmem.commit()
    a, b = load_operands(pool, A, B, swizzle)
    T.ptx.tcgen05.fence.after_thread_sync()
    if a_in_tmem:
        rows = T.wg_reg_tile(k, dtype)
        Tx.wg.copy(rows, a)
        Tx.wg.copy_async(held, rows)
        T.ptx.tcgen05.wait.st()
        synchronise_cta()
        a = held
    if T.warp_id() == 0 and T.ptx.elect_sync():
        Tx.gemm_async(total, a, b, transA=trans_a, transB=trans_b, dispatch="tcgen05")
        done.arrive(0)
    done.wait(0, 0)
    T.ptx.tcgen05.fence.after_thread_sync()
    layout = wg_local_layout(n) if m == 128 else tcgen05_atom_layout("16x256b", (m, n), "float32")
    result = T.alloc_local((m, n), layout=layout)
    Tx.wg.copy_async(result, total)
    T.ptx.tcgen05.wait.ld()
    Tx.wg.copy(D, result)
    synchronise_cta()
    tmem.dealloc()


def sweep(mn_major_dtypes):
    """Every swizzle and majorness for each dtype, with the tile sizes taking turns."""
    sizes = [(64, 128, 128), (128, 128, 256), (64, 256, 128), (64, 64, 384), (128, 192, 128)]
    cases = []
    for dtype in ("float16", "bfloat16", "float8_e4m3fn", "float8_e5m2", "float32"):
        flips = (False, True) if dtype in mn_major_dtypes else (False,)
        for swizzle, trans_a, trans_b in product(SwizzleMode, flips, flips):
            m, n, k_bytes = sizes[len(cases) % len(sizes)]
            if BITS[dtype] == 8 and (trans_a or trans_b):
                m, n = 128, 128  # a swizzled row of fp8 is 128 long
            shape = {"m": m, "n": n, "k": k_bytes * 8 // BITS[dtype]}
            cases.append(
                dict(shape, dtype=dtype, swizzle=swizzle, trans_a=trans_a, trans_b=trans_b)
            )
    narrow = [(8, 16, B32), (24, 32, B64), (136, 64, B128), (248, 48, B32), (40, 16, NONE)]
    cases += [{"m": 64, "n": n, "k": k, "dtype": "bfloat16", "swizzle": s} for n, k, s in narrow]
    return [pytest.param(case, id="-".join(map(str, case.values()))) for case in cases]


def check_product(machine, kernel, case, random, poisoned):
    a = random((case["m"], case["k"]), case["dtype"])
    b = random((case["n"], case["k"]), case["dtype"])
    d = poisoned((case["m"], case["n"]), "float32")
    compiled = machine(
        kernel.specialize(**case),
        np.ascontiguousarray(a.T) if case.get("trans_a") else a,
        np.ascontiguousarray(b.T) if case.get("trans_b") else b,
        d,
    )
    np.testing.assert_array_equal(d, a.astype(np.float64) @ b.astype(np.float64).T)
    assert compiled.resources.notices == ()
    return compiled


@pytest.mark.parametrize("case", sweep(("float16", "bfloat16")))
def test_wgmma_multiplies(hopper, case, random, poisoned):
    check_product(hopper, on_wgmma, case, random, poisoned)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float8_e4m3fn", "float32"])
@pytest.mark.parametrize("m", [64, 128])
def test_wgmma_takes_a_from_registers(hopper, dtype, m, random, poisoned):
    case = {"m": m, "n": 64, "k": 128, "dtype": dtype, "a_in_registers": True}
    check_product(hopper, on_wgmma, case, random, poisoned)


@pytest.mark.parametrize("loop", [range, T.unroll])
def test_the_same_product_twice_is_added_twice(hopper, loop, random, poisoned):
    @T.prim_func
    def kernel(A: T.Buffer((64, 32), "float16"), D: T.Buffer((64, 64), "float32")):
        T.device_entry()
        T.warpgroup_id([1])
        a, b = load_operands(T.SMEMPool(), A, A, B64)
        total = T.alloc_local((64, 64), layout=wgmma_accumulator_layout((64, 64)))
        T.ptx.wgmma.fence()
        for again in loop(2):
            Tx.wg.gemm_async(total, a, b, accum=again)
        T.ptx.wgmma.commit_group()
        T.ptx.wgmma.wait_group(0)
        Tx.wg.copy(D, total)

    a, d = random((64, 32), "float16"), poisoned((64, 64), "float32")
    sass = hopper(kernel, a, d).sass
    np.testing.assert_array_equal(d, 2 * a.astype("float64") @ a.T)
    assert sass.count("HGMMA") == 4  # ptxas would merge them, which the simulator cannot show


TCGEN05_SWEEP = sweep(("float16", "bfloat16", "float8_e4m3fn"))


@pytest.mark.parametrize("case", TCGEN05_SWEEP)
def test_tcgen05_multiplies(blackwell, case, random, poisoned):
    check_product(blackwell, on_tcgen05, case, random, poisoned)


@pytest.mark.parametrize("dtype", ["bfloat16", "float8_e4m3fn", "float32"])
def test_tcgen05_takes_a_from_tensor_memory_at_any_base(blackwell, dtype, random, poisoned):
    case = {"m": 128, "n": 64, "k": 128, "dtype": dtype, "a_in_tmem": True, "columns": 256}
    check_product(blackwell, on_tcgen05, case, random, poisoned)


@T.jit
def folded_over_the_lanes(
    A: T.Buffer((64, 64), "float16"),
    B: T.Buffer((n, 64), "float16"),
    D: T.Buffer((64, n), "float32"),
    n: T.constexpr,
    a_in_tmem: T.constexpr = False,
    idesc: T.constexpr = None,
):
    T.device_entry()
    T.warpgroup_id([1])
    pool = T.SMEMPool()
    done = TCGen05Bar(pool, 1)
    done.init(1)
    tmem = T.TMEMPool(pool)
    total = tmem.alloc((64, n), layout=tmem_datapath_layout("E", 64, n))
    twice = TileLayout(S[(64, 64) : (1 @ TLane, 1 @ TCol)] + R[2 : 64 @ TLane])
    held = tmem.alloc((64, 64), "float16", layout=twice)
    tmem.commit()
    a, b = load_operands(pool, A, B, B128)
    T.ptx.tcgen05.fence.after_thread_sync()
    if T.warp_id() == 0 and T.ptx.elect_sync():
        Tx.copy_async(held, a)
        Tx.gemm_async(total, held if a_in_tmem else a, b, idesc=idesc)
        done.arrive(0)
    done.wait(0, 0)
    T.ptx.tcgen05.fence.after_thread_sync()
    halves = TileLayout(S[(64, 2, n // 2) : (1 @ tid_in_wg, 64 @ tid_in_wg, 1)])
    result = T.alloc_local((64, n), layout=halves)
    Tx.wg.copy(result, total)
    Tx.wg.copy(D, result)
    synchronise_cta()
    tmem.dealloc()


@pytest.mark.parametrize(("n", "a_in_tmem"), [(64, False), (128, True), (256, True)])
def test_datapath_e_takes_the_weight_stationary_mma(blackwell, n, a_in_tmem, random, poisoned):
    a, b, d = random((64, 64), "float16"), random((n, 64), "float16"), poisoned((64, n), "float32")
    compiled = blackwell(folded_over_the_lanes.specialize(n=n, a_in_tmem=a_in_tmem), a, b, d)
    np.testing.assert_array_equal(d, a.astype("float64") @ b.T)
    assert "tcgen05.mma.ws" in compiled.ptx


def test_datapath_e_has_three_widths():
    with pytest.raises(ww.CompileError, match="needs N of 64, 128 or 256 on datapath E"):
        ww.compile(folded_over_the_lanes.specialize(n=96), "sm_100a")


def test_the_authors_descriptor_can_negate_a_product(blackwell, random, poisoned):
    negates_a = 1 << 13 | 1 << 4 | 64 >> 3 << 17 | 64 >> 4 << 24
    a, d = random((64, 64), "float16"), poisoned((64, 64), "float32")
    blackwell(folded_over_the_lanes.specialize(n=64, idesc=negates_a), a, a, d)
    np.testing.assert_array_equal(d, -a.astype("float64") @ a.T)


@pytest.mark.parametrize("case", TCGEN05_SWEEP)
def test_tcgen05_descriptors_have_the_documented_bits(case):
    """Each is decoded by the PTX manual's rules, and must find every element where it was put."""
    source = on_tcgen05.specialize(**case)._ir.lowered_through("lower_tiles", "sm_100a").script()
    mma = re.search(r"tcgen05\.mma\(.*", source)[0]
    idesc = int(re.findall(r"T\.uint32\((\d+)\)", mma)[-1])
    highs = [
        int(re.search(rf"{name}_descriptor.*mov.b64.*T.uint32\((\d+)\)", source)[1])
        for name in "ab"
    ]
    formats = {"float16": 0, "bfloat16": 1, "float32": 2, "float8_e4m3fn": 0, "float8_e5m2": 1}
    flips = case.get("trans_a", False), case.get("trans_b", False)
    assert idesc == (
        1 << 4
        | formats[case["dtype"]] * (1 << 7 | 1 << 10)
        | flips[0] << 15
        | flips[1] << 16
        | case["n"] >> 3 << 17
        | case["m"] >> 4 << 24
    )

    size, width = BITS[case["dtype"]] // 8, 16 << case["swizzle"]
    for name, rows, high, is_mn_major in zip(
        "ab", (case["m"], case["n"]), highs, flips, strict=True
    ):
        low = int(re.search(rf"{name}_origin: T.let = .* \+ (\d+)\n", source)[1])
        assert high >> 14 == 1 | {16: 0, 32: 6, 64: 4, 128: 2}[width] << 15
        lbo, sbo = (low >> 16) * 16, (high & 0x3FFF) * 16
        i, k = np.indices((rows, 32 // size))
        ib, kb = i * size, k * size
        if not is_mn_major:
            within = kb % 16 + lbo * (kb // 16) if width == 16 else kb
            offset = width * (i % 8) + sbo * (i // 8) + within
            placed = kb // width * rows * width + i * width + kb % width
        else:
            along_rows, along_k = (sbo, lbo) if width == 16 else (lbo, sbo)
            offset = ib % width + along_rows * (ib // width) + width * (k % 8) + along_k * (k // 8)
            placed = ib // width * case["k"] * width + k * width + ib % width
        np.testing.assert_array_equal(offset, placed)


def test_a_product_that_no_rule_fits_lists_every_refusal():
    kernel = on_wgmma.specialize(
        m=64, n=64, k=128, dtype="float8_e4m3fn", trans_b=True, swizzle=B64
    )
    with pytest.raises(
        ww.CompileError, match="b holds float8_e4m3fn, so it must be contiguous along K"
    ):
        ww.compile(kernel, "sm_90a")
    with pytest.raises(ww.CompileError, match="wgmma: needs sm_90a, but the target is sm_100a"):
        ww.compile(kernel, "sm_100a")
