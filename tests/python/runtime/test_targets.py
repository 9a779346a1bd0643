"""Python asks the one table of targets what each has."""

import pickle
from contextlib import nullcontext

import pytest

import warpwright as ww
from warpwright import lang as T
from warpwright._base.devices import Gpu


def test_a_target_is_its_name_and_knows_its_features():
    hopper = ww.Target("sm_90a")
    assert hopper == "sm_90a"
    assert pickle.loads(pickle.dumps(hopper)).has("wgmma", "tma")
    assert not hopper.has("wgmma", "tcgen05")
    assert ww.Target.all("tma", "scaled_mma_sync") == ("sm_120a", "sm_121a")
    assert {shape.unit for shape in hopper.mma_shapes} == {"mma_sync", "wgmma"}


@pytest.mark.parametrize(
    ("capability", "best"),
    [
        *(((8, minor), f"sm_8{minor}") for minor in (0, 6, 7, 8, 9)),
        ((12, 0), "sm_120a"),
        ((12, 1), "sm_121a"),
        ((10, 7), "sm_89"),  # these two are newer than we know
        ((14, 0), "sm_121"),
    ],
)
def test_every_gpu_from_ampere_on_has_a_target(capability, best):
    assert Gpu(0, "Card", capability, 8, "").targets[0] == best


def test_an_unknown_name_is_an_error_that_lists_the_known():
    with pytest.raises(ValueError, match="sm_90 is not a target; they are sm_80"):
        ww.Target("sm_90")
    with pytest.raises(ValueError, match=r"no feature 'wgma'; they are .*wgmma"):
        ww.Target("sm_90a").has("wgma")


@pytest.mark.parametrize("target", ww.Target.all())
def test_a_kernel_may_have_all_of_a_targets_shared_memory_and_no_more(target):
    @T.jit
    def kernel(size: T.constexpr):
        T.device_entry()
        T.thread_id([1])
        T.alloc_shared(size, "uint8")[0] = 1

    resources = ww.compile(kernel.specialize(size=target.shared_bytes), target).resources
    assert resources.shared_bytes == target.shared_bytes
    with pytest.raises(ww.CompileError, match="bytes of shared memory"):
        ww.compile(kernel.specialize(size=target.shared_bytes + 1), target)


@pytest.mark.parametrize(
    ("target", "shared_bytes", "refusal"),
    [
        ("sm_100a", 200_000, None),
        ("sm_100f", 200_000, None),
        ("sm_101a", 200_000, None),  # which is none of ours
        ("sm_120a", 1024, "it needs sm_100a, sm_103a or sm_110a, but the target is sm_120a"),
        ("sm_100a", 240_000, "a CTA has 232448"),
    ],
)
def test_the_simulator_holds_foreign_ptx_to_its_chip(target, shared_bytes, refusal):
    ptx = f".version 8.8 .target {target} .entry k() {{ tcgen05.fence::before_thread_sync; }}"
    with pytest.raises(ww.Error, match=refusal) if refusal else nullcontext():
        assert ww.load_ptx(ptx, {}, block=32, shared_bytes=shared_bytes).simulate().completed
