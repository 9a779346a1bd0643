"""CUDA C++, built by nvcc as the test runs, both optimised and for a debugger."""

import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

import warpwright as ww
from warpwright._base.toolkit import find_tool

SOURCE = Path(__file__).with_name("cuda_kernels.cu")
LANES = np.arange(32, dtype="int32")


@pytest.fixture(scope="module", params=["-lineinfo", "-G"])
def load(request):
    nvcc = find_tool("nvcc")
    if nvcc is None or shutil.which("g++") is None:
        pytest.skip("needs nvcc and g++")
    command = [nvcc, "-ptx", "-arch=sm_90", "-w", request.param, SOURCE, "-o", "-"]
    ptx = subprocess.run(command, check=True, capture_output=True, text=True).stdout

    def load(entry, parameters=None, *, block=32, **options):
        return ww.load_ptx(
            ptx, parameters or {"x": "int32[n]"}, entry=entry, block=block, **options
        )

    return load


def findings(kernel, *args, **options):
    return {each.name for each in kernel.simulate(*args, on_error="continue", **options).findings}


def test_each_lane_recurses_to_its_own_depth_with_its_own_locals(load):
    x = np.concatenate([LANES, np.zeros(64, "int32")])
    assert not findings(load("recurse"), x)
    assert x[:32].tolist() == [[0, 1, 1, 2, 3, 5, 8, 13, 21][n % 9] for n in range(32)]
    assert x[32:64].tolist() == LANES.tolist()
    assert x[64:].tolist() == [6 * sum(range(n, -1, -2)) for n in range(32)]


def test_a_recursion_without_end_overflows_the_stack(load):
    with pytest.raises(ww.KernelError, match="the stack overflows"):
        load("recurse", block=1)(np.full(96, -1, "int32"))


def test_a_function_takes_and_returns_a_struct_with_padding(load):
    x = np.zeros(32, "int32")
    assert not findings(load("pass_structs"), x)
    assert x.tolist() == (700 + 989 * LANES).tolist()


def test_lanes_call_through_different_pointers(load):
    x = LANES % 2
    assert not findings(load("call_pointers"), x)
    assert x.tolist() == np.where(LANES % 2, -LANES, 2 * LANES).tolist()


def test_a_function_that_is_not_modelled_matters_only_if_a_pointer_leads_to_it(load):
    with pytest.raises(ww.KernelError, match=r"is called, but cannot be simulated: line \d+: tex"):
        load("call_pointers")(LANES % 3)


def test_objects_on_the_heap_have_virtual_functions(load):
    x = np.zeros(32, "int32")
    assert not findings(load("call_virtual"), x)
    assert x.tolist() == np.where(LANES % 2, LANES**2, -1).tolist()


def test_lanes_that_came_by_different_calls_meet_at_a_shuffle(load):
    x = np.zeros(32, "int32")
    assert not findings(load("meet_in_a_call"), x)
    assert x.tolist() == np.where(LANES % 2, 101 - LANES, 3 * (LANES + 1)).tolist()


def test_variables_are_set_and_read_by_the_host_and_outlive_a_launch(load):
    kernel = load("use_variables")
    assert findings(kernel, LANES % 4) == {"unset-constant"}

    kernel.simulated_variable("gains", "int32")[:] = [1, 2, 3, 4]
    x = LANES % 4
    assert not findings(kernel, x)
    assert x.tolist() == [11, 22, 13, 24] * 8
    assert kernel.simulated_variable("launches", "int32").tolist() == [2]

    with pytest.raises(ww.KernelError, match="byte 16 of gains is out of bounds"):
        kernel(LANES % 5)
    with pytest.raises(ww.ArgumentError, match="no variable named 'gain'; it has gains"):
        kernel.simulated_variable("gain")


def test_a_struct_holds_tensors_scalars_sizes_and_constants(load, tmp_path):
    job = (np.int8(-1), "x", (np.int16(3), "scale"), "int64(n - 1)")
    parameters = {"x": "int32[n]", "scale": "float32"}
    load("take_struct", parameters, arguments=[job]).save(tmp_path / "job.wwk")
    x = np.zeros(4, "int32")
    ww.load(tmp_path / "job.wwk")(x, 2.0)
    assert x.tolist() == [-3, -5, -7, 0]

    with pytest.raises(ww.ArgumentError, match=r"has 24 bytes, but take_struct_param_0 takes 32"):
        load("take_struct", parameters, arguments=[job[:3]])


def test_a_table_points_at_tensors_which_keep_their_bounds(load):
    parameters = {"rows": "int64[2]", "column": "int32", "a": "int32[4]", "b": "int32[2]"}
    kernel = load("follow_table", parameters, arguments=["rows", "column"], block=2)
    memory = np.zeros(64, "int32")
    a, b = memory[:4], memory[32:34]
    rows = np.array([a.ctypes.data, b.ctypes.data])
    kernel(rows, 1, a, b)
    assert (a.tolist(), b.tolist()) == ([0, 1, 0, 0], [0, 2])

    with pytest.raises(ww.KernelError, match="element 2 of b is out of bounds"):
        kernel(rows, 2, a, b)
    assert findings(kernel, rows[[0, 0]], 0, a, b) == {"data-race"}


def test_a_grid_synchronises_only_if_it_is_launched_to(load):
    x = np.zeros(80, "int32")
    assert not findings(load("rotate_grid", grid=40, block=1), x)
    assert x[40:].tolist() == np.roll(range(40), -1).tolist()
    assert findings(load("rotate_grid", grid=40, block=1, cooperative=False), x) == {"trap"}


def test_a_group_of_two_warps_has_its_scratch_space(load):
    x = np.arange(128, dtype="int32")
    assert not findings(load("sum_two_warps", block=128), x)
    assert x.tolist() == [sum(range(64))] * 64 + [sum(range(64, 128))] * 64


@pytest.mark.parametrize(
    ("releases", "acquires", "expected"),
    [(1, 1, set()), (1, 0, {"missing-acquire"}), (0, 1, {"data-race"})],
)
def test_the_last_cta_to_finish_sums_what_the_others_released(load, releases, acquires, expected):
    parameters = {"x": "int32[6]", "releases": "int32", "acquires": "int32"}
    x = np.zeros(6, "int32")
    assert findings(load("last_sums", parameters, grid=5), x, releases, acquires) == expected
    assert x[5] == 15


@pytest.mark.parametrize(
    ("threads", "barrier", "expected"),
    [(64, 2, set()), (64, 1, {"data-race"}), (32, 1, set()), (32, 0, {"warp-lockstep"})],
)
def test_volatile_shared_data_needs_barriers_too(load, threads, barrier, expected):
    kernel = load("volatile_scan", {"x": "int32[64]", "barrier": "int32"}, block=threads)
    for seed in range(4):
        assert findings(kernel, np.ones(64, "int32"), barrier, seed=seed) == expected


@pytest.mark.parametrize("entry", ["volatile_flag", "volatile_lock"])
def test_volatile_data_behind_a_poll_is_no_race(load, entry):
    kernel = load(entry, block=64)
    for seed in range(8):
        x = np.zeros(1, "int32")
        assert not findings(kernel, x, seed=seed)
        assert x[0] == 42


@pytest.mark.parametrize(
    ("entry", "element", "total", "shape", "layouts"),
    [
        ("wmma_f16", "float16", "float32", (16, 16, 16), "rc"),
        ("wmma_f16_wide", "float16", "float16", (8, 32, 16), "cr"),
        ("wmma_bf16", "bfloat16", "float32", (32, 8, 16), "cc"),
        ("wmma_tf32", "float32", "float32", (16, 16, 8), "rr"),
        ("wmma_s8", "int8", "int32", (16, 16, 16), "cr"),
        ("wmma_f64", "float64", "float64", (8, 8, 4), "rc"),
    ],
)
def test_wmma_multiplies(load, random, entry, element, total, shape, layouts):
    parameters = {"a": f"{element}[32, 256]", "b": f"{element}[32, 256]", "d": f"{total}[64, 256]"}
    a, b = random((2, 32, 256), element)
    d = random((64, 256), total)
    assert not findings(load(entry, parameters), a, b, d)

    m, n, k = shape
    a, b, stored = (
        x if way == "r" else x.T
        for x, way in zip((a, b, d[32:]), layouts + layouts[0], strict=True)
    )
    np.testing.assert_array_equal(
        stored[:m, :n], a[:m, :k].astype(int) @ b[:k, :n].astype(int) + d[:m, :n]
    )
