"""What is written for Hopper runs on Ampere too, as far as other instructions can do its work."""

from __future__ import annotations

import ml_dtypes
import numpy as np
import pytest

import warpwright as ww
from warpwright import lang as T
from warpwright._base.devices import Gpu
from warpwright.kernels.gemm import hopper_ladder
from warpwright.lang import tile as Tx
from warpwright.pipeline import CpAsync, Ring, Warps


@T.jit
def column_sums(X: T.Buffer(("rows", 256)), Y: T.Buffer((4, 256)), filler: T.constexpr = CpAsync):
    steps = T.ceildiv(X.shape[0], 4)
    T.device_entry()
    pool = T.SMEMPool()
    tiles = pool.alloc((3, 4, 256))
    ring = Ring(pool, 3, filled_by=filler(4), drained_by=Warps(4))
    pool.commit()
    T.ptx.fence.mbarrier_init()
    T.cuda.cta_sync()
    T.ptx.griddepcontrol.wait()
    with T.role("loader", warps=4, registers=40):
        for step in range(steps):
            with ring.fill() as slot:
                Tx.wg.copy_async(tiles[slot.stage], X[4 * step : 4 * step + 4])
    with T.role("math", warps=4, registers=128):
        total = Tx.wg.zeros((4, 256))
        for _ in range(steps):
            with ring.drain() as slot:
                total += Tx.wg.load(tiles[slot.stage])
        Tx.wg.store(Y, total)


def test_roles_share_a_ring_that_cp_async_fills(any_target, random, poisoned):
    x, y = random((30, 256), "float32"), poisoned((4, 256), "float32")
    compiled = any_target(column_sums, x, y)
    assert (y.sum(0) == x.sum(0)).all()
    assert compiled.resources.spill_bytes == 0
    assert compiled._artifact.starts_early == ww.Target(compiled.target).has("dependent_launch")


def test_a_ring_that_does_not_wait_for_its_copies_is_named(random, poisoned):
    compiled = ww.compile(column_sums.specialize(filler=Warps), "sm_80")
    with pytest.raises(ww.KernelError, match="tiles"):
        compiled.simulate(random((30, 256), "float32"), poisoned((4, 256), "float32"))


def test_one_lane_is_elected(ampere_and_hopper):
    @T.prim_func
    def count(Y: T.Buffer((2,), "int32")):
        T.device_entry()
        warp = T.warp_id([2])
        if T.ptx.elect_sync():
            Y[warp] += 1

    ampere_and_hopper(count, y := np.zeros(2, "int32"))
    assert y.tolist() == [1, 1]


def test_a_counted_arrival_has_no_stand_in():
    @T.prim_func
    def arrive():
        T.device_entry()
        T.thread_id([1])
        barrier = T.alloc_shared(1, "uint64")
        T.ptx.mbarrier.init(barrier.data, 2)
        T.ptx.mbarrier.arrive(barrier.data, 2)

    with pytest.raises(ww.CompileError, match="compile for sm_90a or later"):
        ww.compile(arrive, "sm_89")


@pytest.mark.parametrize(("step", "target"), [(3, "sm_86"), (4, "sm_120")])
def test_mma_sync_stands_in_for_wgmma(step, target, random, poisoned):
    gemm = hopper_ladder.RUNGS[step - 1].gemm
    a, b = random((2, 256, 128), "float16")
    compiled = ww.compile(gemm, target)
    assert compiled.simulate(a, b, d := poisoned((256, 256), "float16")).findings == []
    assert (d == a.astype("float32") @ b.T).all()
    assert "HMMA" in compiled.sass


def test_it_does_so_only_for_a_call_on_a_gpu_with_nothing_better():
    gemm = hopper_ladder.RUNGS[2].gemm.specialize()
    ada, blackwell = (Gpu(0, "Card", capability, 8, "") for capability in ((8, 9), (10, 0)))
    assert (gemm._target_for(ada), gemm._target_on(ada)) == ("sm_90a", "sm_89")
    assert gemm._target_on(blackwell) == "sm_90a"
    with pytest.raises(ww.CompileError, match="is slower than sm_100a can go"):
        ww.compile(gemm, "sm_100a")


@T.jit
def convert(
    X: T.Buffer(("n",), source),
    Y: T.Buffer(("n",), result),
    source: T.constexpr,
    result: T.constexpr,
):
    T.device_entry()
    i = T.cta_id([T.ceildiv(X.shape[0], 1024)]) * 1024
    T.thread_id([128])
    Tx.cta.store(Y[i : i + 1024], Tx.cta.load(X[i : i + 1024]).astype(result))


@pytest.mark.parametrize("fp8", ["float8_e4m3fn", "float8_e5m2"])
def test_fp8_converts_alike_with_and_without_its_instructions(ampere_and_hopper, fp8):
    dtype = getattr(ml_dtypes, fp8)
    codes, wide = np.arange(256, dtype="uint8").view(dtype), np.zeros(256, "float32")
    ampere_and_hopper(convert.specialize(source=fp8, result="float32"), codes, wide)
    np.testing.assert_array_equal(wide, codes.astype("float32"))

    # Every tie, and the floats on either side of it.
    bits = np.arange(0, 2**32, 2**19)[:, None] + [-1, 0, 1]
    x = bits.ravel().astype("uint32").view("float32")
    ampere_and_hopper(
        convert.specialize(source="float32", result=fp8), x, y := np.zeros(x.shape, dtype)
    )
    largest = float(ml_dtypes.finfo(dtype).max)
    with np.errstate(invalid="ignore"):
        expected = np.where(
            np.isnan(x), 0x7F, x.clip(-largest, largest).astype(dtype).view("uint8")
        )
    np.testing.assert_array_equal(y.view("uint8"), expected)


@pytest.mark.parametrize(
    ("target", "line", "version"),
    [
        ("sm_80", "", "8.0"),
        ("sm_80", "{ .reg .pred p; setp.gt.f32 p, %1, 0.0; selp.f32 %0, %1, 0.0, p; }", "8.0"),
        ("sm_80", "{ .reg .b16 h; cvt.rn.satfinite.f16.f32 h, %1; cvt.f32.f16 %0, h; }", "8.1"),
        ("sm_80", "max.f32 %0, %1, 0.0;", "8.8"),  # which we cannot date
        ("sm_90a", "", "8.0"),
        ("sm_100a", "", "8.6"),
        ("sm_120a", "", "8.7"),
    ],
)
def test_ptx_is_as_old_as_its_target_and_instructions_allow(target, line, version):
    @T.prim_func
    def kernel(X: T.Buffer((1,))):
        T.device_entry()
        T.thread_id([1])
        X[0] = T.ptx.inline(line, X[0], return_type="float32") if line else 1.0

    compiled = ww.compile(kernel, target)
    assert f".version {version}\n" in compiled.ptx
    assert compiled.cubin
