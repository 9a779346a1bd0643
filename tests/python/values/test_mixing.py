"""Tile values beside explicit buffers and operations, in roles and in epilogues."""

from __future__ import annotations

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from warpwright import lang as T
from warpwright.kernels.gemm.blackwell import gemm as blackwell_gemm
from warpwright.kernels.gemm.hopper import gemm as hopper_gemm
from warpwright.lang import tile as Tx
from warpwright.layout import S, TileLayout, tx, wgmma_accumulator_layout
from warpwright.pipeline import Ring, Tma, Warps

Half = T.Buffer((64, 64), "float16")
Single = T.Buffer((64, 64), "float32")


@pytest.mark.parametrize("shape", [(64, 64), (5, 24), (1000,)])
def test_a_thread_changes_its_own_registers_by_their_coordinates(run, random, shape):
    @T.prim_func
    def kernel(X: T.Buffer(shape)):
        T.device_entry()
        T.thread_id([128])
        x = Tx.cta.load(X) * 2
        own = x.local()
        for i in T.unroll(own.shape[0]):
            own[i] += x.coordinates(i)[0] * 100 + x.coordinates(i)[-1]
        Tx.cta.store(X, x + 1)

    x, at = random(shape, "float32"), np.indices(shape)
    expected = 2 * x + at[0] * 100 + at[-1] + 1
    run(kernel, x)
    assert_array_equal(x, expected)


def test_the_registers_of_a_product_and_of_its_transpose(run, random, poisoned):
    @T.prim_func
    def kernel(A: Half, B: Half, D: Single):
        T.device_entry()
        T.thread_id([128])
        d = (Tx.cta.load(A) @ Tx.cta.load(B)).T
        for i in T.unroll(32):
            D[d.coordinates(i)] = d.local()[i]

    a, b, d = *random((2, 64, 64), "float16"), poisoned((64, 64), "float32")
    run(kernel, a, b, d)
    assert_array_equal(d, (a @ b).T)


def test_a_given_layout_is_kept(run, random, poisoned):
    @T.prim_func
    def kernel(X: Single, firsts: T.Buffer(64)):
        T.device_entry()
        me = T.thread_id([64])
        x = Tx.cta.load(X, layout=TileLayout(S[(64, 64) : (1 @ tx, 1)]))
        x += Tx.cta.load(X).T
        firsts[me] = x.local()[3]

    x, firsts = random((64, 64), "float32"), poisoned(64, "float32")
    run(kernel, x, firsts)
    assert_array_equal(firsts, (x + x.T)[:, 3])


def test_explicit_operations_take_and_make_values(run, random, poisoned):
    @T.prim_func
    def kernel(X: Single, Y: Single, sums: T.Buffer(64)):
        T.device_entry()
        T.thread_id([128])
        staged = T.alloc_shared((64, 64))
        held = T.alloc_local((64, 64), layout=wgmma_accumulator_layout((64, 64)))
        x = Tx.cta.load(X)
        Tx.copy(staged, x * 2)
        Tx.cta.copy(held, x.T + 1)
        Tx.cta.mul(held, held, 3)
        y = Tx.cta.zeros((64, 64))
        Tx.cta.add(y, x, 1)
        Tx.cta.store(Y, y + Tx.cta.load(staged).T + Tx.cta.load(held))
        Tx.cta.sum(sums, y, axes=0)

    x, y, sums = random((64, 64), "float32"), poisoned((64, 64), "float32"), poisoned(64, "float32")
    run(kernel, x, y, sums)
    assert_array_equal(y, x + 1 + 2 * x.T + 3 * (x.T + 1))
    assert_array_equal(sums, (x + 1).sum(0))


def test_an_operation_that_writes_a_value_changes_no_other_name(run, random, poisoned):
    @T.prim_func
    def kernel(X: Single, Y: Single):
        T.device_entry()
        T.thread_id([128])
        x = Tx.cta.load(X)
        before = x + 1
        Tx.cta.mul(x, x, 2)
        Tx.cta.store(Y, before * x)

    x, y = random((64, 64), "float32"), poisoned((64, 64), "float32")
    run(kernel, x, y)
    assert_array_equal(y, (x + 1) * 2 * x)


def test_gemm_async_multiplies_and_fills_values(hopper, random, poisoned):
    @T.prim_func
    def kernel(A: Half, B: Half, D: Single):
        T.device_entry()
        T.warpgroup_id([1])
        b = T.SMEMPool().alloc_mma((64, 64), "float16")
        Tx.wg.copy(b, B)
        T.ptx.fence.proxy_async()
        T.cuda.cta_sync()
        a, total = Tx.wg.load(A) * 2, Tx.wg.full((64, 64), 1.0)
        T.ptx.wgmma.fence()
        Tx.wg.gemm_async(total, a, b, accum=True)
        T.ptx.wgmma.commit_group()
        T.ptx.wgmma.wait_group(0)
        Tx.wg.store(D, total - total.max(1, keepdims=True))

    a, b, d = *random((2, 64, 64), "float16"), poisoned((64, 64), "float32")
    hopper(kernel, a, b, d)
    assert_array_equal(d, 2 * a @ b.T - (2 * a @ b.T).max(1, keepdims=True))


def test_roles_multiply_what_a_loader_brings(run, random, poisoned):
    @T.prim_func
    def kernel(
        A: T.Buffer((2, 64, 64), "float16"),
        B: T.Buffer((5, 64, 64), "float16"),
        D: T.Buffer((2, 64, 64)),
    ):
        T.device_entry()
        pool = T.SMEMPool()
        b = pool.alloc_mma((2, 64, 64), "float16")
        ring = Ring(pool, 2, filled_by=Tma(b[0].nbytes), drained_by=Warps(8))
        T.ptx.fence.mbarrier_init()
        T.cuda.cta_sync()
        with T.role("math", warps=8) as math:
            a, total = Tx.wg.load(A[math.warpgroup]), Tx.wg.zeros((64, 64))
            for _ in range(5):
                with ring.drain() as slot:
                    total += a @ b[slot.stage]
            Tx.wg.store(D[math.warpgroup], total - total.sum(0))
        with T.role("loader"):
            if T.ptx.elect_sync():
                for k in range(5):
                    with ring.fill() as slot:
                        Tx.copy_async(b[slot.stage], B[k], mbar=slot.full)

    a, b = random((2, 64, 64), "float16"), random((5, 64, 64), "float16")
    d, total = poisoned((2, 64, 64), "float32"), a.astype("float32") @ b.sum(0)
    run(kernel, a, b, d)
    assert_array_equal(d, total - total.sum(1, keepdims=True))


def test_each_role_has_a_pipeline_of_its_own(run, random, poisoned):
    @T.prim_func
    def kernel(A: T.Buffer((64, 256), "float16"), D: Single, sums: T.Buffer(64)):
        T.device_entry()
        with T.role("gram", warps=4):
            total = Tx.wg.zeros((64, 64))
            for k in T.pipelined(4, stages=2):
                a = Tx.wg.load(A[:, k * 64 : k * 64 + 64])
                total += a @ a.T
            Tx.wg.store(D, total)
        with T.role("rows"):
            rows = Tx.warp.zeros(64)
            for k in T.pipelined(8, stages=3):
                rows += Tx.warp.load(A[:, k * 32 : k * 32 + 32]).sum(1)
            Tx.warp.store(sums, rows)

    a, d, sums = (
        random((64, 256), "float16"),
        poisoned((64, 64), "float32"),
        poisoned(64, "float32"),
    )
    run(kernel, a, d, sums)
    assert_array_equal(d, a.astype("float32") @ a.T)
    assert_array_equal(sums, a.sum(1))


@T.inline
def biased_relu(tile, at, *, bias: T.Buffer(("N",), "float32")):
    Tx.wg.copy(tile, T.max(Tx.wg.load(tile) + Tx.wg.load(at.per_column(bias)), 0))


def test_an_epilogue_computes_on_values(run, random, poisoned):
    gemm = hopper_gemm if run.target == "sm_90a" else blackwell_gemm
    a, b, bias = random((70, 64), "float16"), random((40, 64), "float16"), random(40, "float32")
    d = poisoned((70, 40), "float16")
    run(gemm.specialize(epilogue=biased_relu), a, b, d, bias)
    assert_array_equal(d, np.maximum(a @ b.T + bias, 0))


@pytest.mark.parametrize("by_values", [True, False])
def test_a_product_sees_what_threads_wrote_to_its_shared_operand(run, random, poisoned, by_values):
    @T.prim_func
    def kernel(A: Half, B: Half, D: Single):
        T.device_entry()
        T.thread_id([128])
        b = T.SMEMPool().alloc_mma((64, 64), "float16")
        a, total = Tx.cta.load(A) * 2, Tx.cta.zeros((64, 64))
        for i in range(2):
            if by_values:
                Tx.cta.store(b, Tx.cta.load(B) + i)
            else:
                Tx.cta.add(b, B, T.float16(i))
            total += a @ b
        Tx.cta.store(D, total)

    a, b, d = *random((2, 64, 64), "float16"), poisoned((64, 64), "float32")
    run(kernel, a, b, d)
    assert_array_equal(d, 2 * a.astype("float32") @ (2 * b + 1))
