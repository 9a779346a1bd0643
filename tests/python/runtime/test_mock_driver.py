"""The CUDA path against a mock driver, which needs no GPU and can fail on request."""

import ctypes
import multiprocessing
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np
import pytest
from leaks import bytes_kept_by_each
from native_code import build_mock_driver
from ptx_kernels import SCALE, load_relay, load_scale

import warpwright as ww
from warpwright import _runtime
from warpwright import lang as T
from warpwright._base import devices, toolkit

H100, B200, A100 = range(3)
ONE = 0x3F800000  # as a float32


class Driver:
    def __init__(self, path):
        self.library = ctypes.CDLL(path)  # from now on, this is what libcuda.so.1 means
        self.library.mock_take_log.restype = ctypes.c_char_p

    def take_log(self):
        return self.library.mock_take_log().decode().splitlines()

    def fail(self, start_of_line):
        self.library.mock_fail(start_of_line.encode())

    def make_current(self, device):
        context = ctypes.c_void_p()
        self.library.cuDevicePrimaryCtxRetain(ctypes.byref(context), device)
        self.library.cuCtxPushCurrent_v2(context)

    def current_device(self):
        device = ctypes.c_int()
        return None if self.library.cuCtxGetDevice(ctypes.byref(device)) else device.value


class OnGpu:
    """A NumPy array that tells DLPack that it is on a GPU."""

    def __init__(self, shape, dtype="float32", device=H100):
        self.array = np.zeros(shape, dtype)
        self.address = self.array.ctypes.data
        self.device = device
        self.streams = []

    def __dlpack_device__(self):
        return 2, self.device

    def __dlpack__(self, stream):
        self.streams.append(stream)
        capsule = self.array.__dlpack__()
        pointer_of = ctypes.pythonapi.PyCapsule_GetPointer
        pointer_of.restype = ctypes.c_void_p
        tensor = pointer_of(ctypes.py_object(capsule), b"dltensor")
        (ctypes.c_int * 2).from_address(tensor + 8)[:] = self.__dlpack_device__()
        return capsule


def relay_arguments(ctas=2, rows=13):
    return OnGpu((rows, 40), "float16"), OnGpu((8 * ctas, 64), "float16"), OnGpu(ctas, "int32")


def hide_ptxas():
    toolkit.find_tool = lambda name: None


SCENARIOS = []


def scenario(function):
    SCENARIOS.append(function)
    return function


@scenario
def gpus_describe_themselves_and_the_targets_they_run(driver):
    assert devices.gpu(B200) == devices.Gpu(1, "Mock B200", (10, 0), 148, "sm_100a")
    targets = ["sm_80", "sm_90", "sm_90a", "sm_100f", "sm_100a"]
    assert [list(filter(devices.gpu(i).runs, targets)) for i in (A100, H100, B200)] == [
        ["sm_80"],
        ["sm_80", "sm_90", "sm_90a"],
        ["sm_80", "sm_90", "sm_100f", "sm_100a"],
    ]
    assert devices.current_gpu().index == 0
    driver.make_current(A100)
    assert devices.current_gpu().target == "sm_80"
    assert devices.gpu_of([3, np.zeros(1), OnGpu(1, device=B200)]).index == B200
    assert devices.gpu_of([3, np.zeros(1)]) is None
    with pytest.raises(ww.DriverError, match="cannot find GPU 7"):
        devices.gpu(7)


@scenario
def a_launch_carries_the_tensor_maps_the_cluster_and_the_arguments(driver):
    hide_ptxas()
    source, target, ranks = relay_arguments(ctas=16)
    load_relay(swizzle=128, cluster=16)(source, target, ranks)
    assert driver.take_log()[:-1] == [
        "load ptx on 0",
        "allow large clusters on 0",
        "encode type 6 extents 40,13 strides 80 box 64,8 swizzle 3 on 0",
        "encode type 6 extents 64,128 strides 128 box 64,8 swizzle 0 on 0",
        "launch grid 16,1,1 block 1,1,1 cluster 16,1,1 "
        f"with {source.address},{target.address},{ranks.address},1024 in stream 0 on 0",
    ]


@scenario
def a_padded_map_of_float32_is_the_drivers_tf32(driver):
    @T.prim_func
    def kernel(x: T.Buffer((4,), "float32")):
        T.device_entry()
        T.thread_id([1])
        rounding = T.tensor_map(x, extents=[4], byte_strides=[], box=[4], padded=True)
        T.ptx.prefetch_tensormap(rounding)

    hide_ptxas()
    kernel(OnGpu(4))
    assert any(step.startswith("encode type 11 ") for step in driver.take_log())


def tma_reads_ahead(driver, size, offset=0):
    recipe = _runtime.TensorMapRecipe(
        0, "uint8", byte_offset=offset, extents=[2**30], byte_strides=[], box=[16]
    )
    artifact = _runtime.Artifact(
        entry="far",
        target="sm_100a",
        ptx=".param ",
        parameters=[_runtime.Parameter("x", _runtime.TensorParameter("uint8", [size], [1]))],
        arguments=[recipe],
    )
    hide_ptxas()
    ww.CompiledKernel(artifact)(OnGpu(size, "uint8", B200))
    assert driver.library.mock_map_bit(84) & 1
    return driver.library.mock_map_bit(85) & 1


@scenario
def tma_may_read_ahead_only_where_128_kib_of_the_tensor_follow_the_maps_base(driver):
    driver.library.mock_set_version(13010)
    assert tma_reads_ahead(driver, 2**17)
    assert not tma_reads_ahead(driver, 2**17 - 1)
    assert not tma_reads_ahead(driver, 2**17, offset=16)


@scenario
def the_tensor_map_of_a_later_driver_is_left_as_it_is(driver):
    driver.library.mock_set_version(13020)
    assert tma_reads_ahead(driver, 2**17 - 1)


@scenario
def code_loads_once_on_each_gpu_and_as_a_cubin_where_that_runs(driver):
    for _ in range(2):
        scale = load_scale()
        for device in (A100, H100, A100):
            scale(OnGpu(8, device=device), 1.0)
    loads = [line for line in driver.take_log() if line.startswith("load")]
    assert loads == ["load cubin on 2", "load ptx on 0"]


@scenario
def a_driver_that_refuses_the_cubin_is_given_the_ptx(driver):
    driver.fail("load cubin")
    load_scale()(OnGpu(8, device=A100), 1.0)
    assert driver.take_log()[0] == "load ptx on 2"


@scenario
def the_callers_context_is_left_as_it_was_even_by_a_failure(driver):
    scale = load_scale()
    scale(OnGpu(8, device=B200), 1.0)
    assert driver.current_device() is None
    driver.make_current(H100)
    scale(OnGpu(8, device=B200), 1.0)
    assert driver.take_log()[-2].endswith("on 1")
    driver.fail("launch")
    with pytest.raises(ww.DriverError):
        scale(OnGpu(8, device=B200), 1.0)
    assert driver.current_device() == H100


@scenario
def every_refusal_of_the_driver_raises(driver):
    relay = load_relay()
    for step, action in [
        ("load", "load relay"),
        ("encode", "encode a tensor map of source"),
        ("launch", "launch relay"),
        ("wait", "finish relay"),
    ]:
        driver.fail(step)
        with pytest.raises(ww.DriverError, match=rf"^cannot {action}: MOCK_ERROR \(refused\)"):
            relay(*relay_arguments())
    with pytest.raises(ww.DriverError, match="cannot give 300000 bytes of shared memory to scale"):
        load_scale(shared_bytes=300_000)(OnGpu(8), 1.0)
    assert driver.take_log()[-1] == "unload on 0"


@scenario
def a_gpu_that_does_not_suit_points_to_the_simulator(driver):
    with pytest.raises(ww.ArgumentError, match=r"Mock H100.* needs sm_100a.* simulator"):
        load_scale(SCALE.replace("sm_80", "sm_100a"))(OnGpu(8), 1.0)
    assert driver.take_log() == []


@scenario
def tensors_on_two_devices_are_refused(driver):
    source, target, _ = relay_arguments()
    with pytest.raises(ww.ArgumentError, match="ranks is on GPU 1, but needs to be with source"):
        load_relay()(source, target, OnGpu(2, "int32", B200))
    with pytest.raises(ww.ArgumentError, match="ranks is on the CPU"):
        load_relay()(source, target, np.zeros(2, np.int32))
    with pytest.raises(ww.ArgumentError, match="x is on GPU 0, but needs to be on the CPU"):
        _runtime.bind(load_scale()._artifact, [OnGpu(8), 1.0], sm_count=1)
    assert driver.take_log() == []


@scenario
def an_empty_grid_launches_nothing_and_an_empty_tensor_has_no_map(driver):
    load_scale()(OnGpu(0), 1.0)
    load_relay()(*relay_arguments(rows=0))
    steps = [line.split()[0] for line in driver.take_log()]
    assert (steps.count("launch"), steps.count("encode")) == (1, 1)


@scenario
def a_library_that_names_no_stream_is_told_ours_and_waited_for(driver):
    x = OnGpu(8)
    load_scale()(x, 1.0)
    assert set(x.streams) == {1}  # DLPack's name for the legacy default stream
    assert driver.take_log()[-1] == "wait for stream 0 on 0"


@scenario
def a_plans_views_stand_for_its_arguments(driver):
    hide_ptxas()
    relay, (source, target, ranks) = load_relay(), relay_arguments()
    relay._load(devices.gpu(H100))
    views = ("float16", 160, (5, 40), (40, 1)), None
    assert relay._launcher.launch_views((source, target, ranks), views)
    log = driver.take_log()
    assert log[1].startswith("encode type 6 extents 40,5 strides 80 ")
    assert f"with {source.address + 160},{target.address}," in log[3]


@scenario
def defining_a_torch_operator_leaves_the_driver_alone(driver):
    import torch

    from warpwright.kernels.add_tile import add_tile

    ww.torch.operator("tests::add", add_tile, outputs=lambda a, b: torch.empty_like(a))
    assert not driver.library.mock_has_started() & 1
    devices.current_gpu()
    assert driver.library.mock_has_started() & 1


@scenario
def a_round_trip_brings_back_only_outputs_and_frees_its_copies(driver):
    def memory_steps():
        return [line for line in driver.take_log() if line.startswith(("download", "free"))]

    arrays = [tensor.array for tensor in relay_arguments()]
    load_relay()._run_on_copies(devices.gpu(H100), *arrays)
    assert memory_steps() == ["download 2048 on 0", "download 8 on 0", *["free on 0"] * 3]
    driver.fail("launch")
    with pytest.raises(ww.DriverError):
        load_relay()._run_on_copies(devices.gpu(H100), *arrays)
    assert memory_steps() == ["free on 0"] * 3


@scenario
def a_mapped_tensor_comes_back_even_from_a_kernel_that_faults(driver):
    relay, (source, target, ranks) = load_relay(), relay_arguments()
    relay._load(devices.gpu(H100))
    driver.library.mock_write_on_launch(7)
    driver.fail("wait")
    with pytest.raises(ww.DriverError, match="cannot finish relay"):
        relay._launcher.run_on_copies(H100, (source, target, ranks.array), map_last=True)
    assert ranks.array.tolist() == [7, 0]
    steps = [line.split()[0] for line in driver.take_log()]
    assert steps == ["load", "map", "encode", "encode", "launch", "unmap"]


@scenario
def many_threads_can_load_and_launch_one_kernel(driver):
    scale = load_scale()
    tensors = [OnGpu(n, device=n % 2) for n in range(1, 129)]
    with ThreadPoolExecutor(8) as threads:
        list(threads.map(lambda x: scale(x, 1.0), tensors))
    log = driver.take_log()
    assert sorted(line for line in log if "load" in line) == ["load ptx on 0", "load ptx on 1"]
    assert sorted(line.partition(" with ")[2] for line in log if "launch" in line) == sorted(
        f"{x.address},{ONE},{x.array.size} in stream 0 on {x.device}" for x in tensors
    )


@scenario
def launches_leak_nothing(driver):
    relay, arguments = load_relay(), relay_arguments()

    def launch(_):
        relay(*arguments)
        driver.take_log()
        for each in arguments:
            each.streams.clear()

    assert bytes_kept_by_each(launch, 200, 3000) < 8


@pytest.fixture(scope="module")
def mock_library(tmp_path_factory):
    return build_mock_driver(tmp_path_factory.mktemp("driver"))


def play(function, library):
    try:
        function(Driver(library))
    except pytest.fail.Exception as failure:  # which cannot be pickled
        raise AssertionError(failure.msg) from failure


@pytest.mark.parametrize("function", SCENARIOS)
def test_with_a_mock_driver(function, mock_library):
    # A process loads its driver once, so each scenario needs a new one.
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["numpy", "pytest"])
    with ProcessPoolExecutor(1, context) as process:
        process.submit(play, function, mock_library).result(timeout=120)
