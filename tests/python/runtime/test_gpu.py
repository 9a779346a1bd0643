"""Launching on a real GPU."""

import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from ptx_kernels import SCALE, load_relay, load_scale

import warpwright as ww
from warpwright._base import devices
from warpwright._tuning.timing import time_interleaved

pytestmark = pytest.mark.gpu

BUSY_CYCLES = 200_000_000  # about a tenth of a second


def test_the_gpu_is_the_one_that_torch_sees():
    gpu, theirs = devices.current_gpu(), torch.cuda.get_device_properties(0)
    assert (gpu.name, gpu.sm_count) == (theirs.name, theirs.multi_processor_count)
    assert gpu.capability == (theirs.major, theirs.minor)


def test_a_launch_joins_the_current_stream_and_does_not_wait():
    scale, x = load_scale(), torch.ones(1000, device="cuda")
    scale(x, 1.0)
    x.fill_(1)  # loading any kernel can wait for the GPU
    torch.cuda.synchronize()
    with torch.cuda.stream(side := torch.cuda.Stream()):
        torch.cuda._sleep(BUSY_CYCLES)
        x.fill_(3)
        scale(x, 2.0)
    assert not side.query()
    side.synchronize()
    assert x.tolist() == [6] * 1000


def test_a_graph_captures_a_first_call_and_outlives_the_kernel():
    x, graph = torch.ones(1000, device="cuda"), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        load_scale(SCALE.replace("scale", "never_loaded_before"))(x, 2.0)
    assert x.tolist() == [1] * 1000
    x.fill_(5)
    graph.replay()
    assert x.tolist() == [10] * 1000


def test_threads_without_a_context_can_launch():
    scale, rows = load_scale(), torch.ones(64, 256, device="cuda")
    with ThreadPoolExecutor(8) as threads:
        list(threads.map(scale, rows, range(64)))
    assert rows.tolist() == [[i] * 256 for i in range(64)]


def test_a_tensor_past_two_to_the_31_elements_is_reached_to_its_end():
    x = torch.ones(2**31 + 256, device="cuda")
    load_scale()(x, 2.0)
    assert (x.min().item(), x.max().item()) == (2, 2)


def test_cupy_arrays_use_cupys_current_stream():
    cupy = pytest.importorskip("cupy")
    scale, x = load_scale(), cupy.ones(1000, "float32")
    scale(x, 1.0)
    x.fill(1)
    with cupy.cuda.Stream(non_blocking=True) as side:
        with torch.cuda.stream(torch.cuda.ExternalStream(side.ptr)):
            torch.cuda._sleep(BUSY_CYCLES)
        x.fill(3)
        scale(x, 2.0)
        assert not side.done
        assert x.tolist() == [6] * 1000


@pytest.mark.gpu("sm_90a")
def test_a_torch_tensor_after_a_cupy_array_is_ready_though_on_another_stream():
    cupy = pytest.importorskip("cupy")
    relay, source = load_relay(), cupy.ones((8, 64), "float16")
    target = torch.zeros(8, 64, dtype=torch.float16, device="cuda")
    ranks = torch.zeros(1, dtype=torch.int32, device="cuda")
    relay(source, target, ranks)
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(BUSY_CYCLES)
        target.fill_(7)
        relay(source, target, ranks)
        assert target.unique().tolist() == [1]


def test_jax_arrays_are_ready_before_the_launch_and_after_it(monkeypatch):
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    jax = pytest.importorskip("jax")
    x = jax.numpy.ones(1 << 24, "float32") * 3
    load_scale()(x, 2.0)
    assert (np.asarray(x) == 6).all()


def test_numpy_arrays_can_make_a_round_trip():
    x = np.arange(1000, dtype=np.float32)
    load_scale()._run_on_copies(devices.current_gpu(), x, 2.0)
    assert x.tolist() == list(range(0, 2000, 2))


def test_faulty_ptx_is_reported_with_its_line():
    with pytest.raises(ww.DriverError, match=r"(?s)cannot load scale.*line \d+"):
        load_scale(SCALE.replace("mul.f32", "mull.f32"))(torch.ones(8, device="cuda"), 2.0)


def test_a_launch_that_the_driver_refuses_raises():
    too_wide = load_scale(SCALE.replace(".reqntid 128", ""), block=2048)
    with pytest.raises(ww.DriverError, match="cannot launch scale: CUDA_ERROR_INVALID_VALUE"):
        too_wide(torch.ones(8, device="cuda"), 2.0)


def test_timing_takes_turns_and_repeats_a_call_that_the_host_was_late_for():
    x, calls = torch.ones(1000, device="cuda"), []

    def late():
        calls.append("late")
        time.sleep(0.002)
        x.neg_()

    timings = time_interleaved({"late": late, "prompt": x.neg_}, rounds=4)
    assert [len(timing.samples) for timing in timings.values()] == [4, 4]
    assert len(calls) > 1 + 3 + 4
    with pytest.raises(ValueError, match="item waits for the GPU"):
        time_interleaved({"item": x[0].item})
