"""CUTLASS's Blackwell GEMM, built by nvcc as the test runs, gives right answers."""

import ctypes
import subprocess
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
from handwritten import kernel
from samples import assert_no, small_integers

import warpwright as ww
from warpwright._toolkit import find_tool

TAGS = {0xA0A0_0000: "a", 0xB0B0_0000: "b", 0xD0D0_0000: "c"}
TENSORS = {"a": "float16[1, M, K]", "b": "float16[1, K, N]", "c": "float16[1, M, N]"}
TENSORS["params"] = "uint32[words]"


def build(folder):
    package, nvcc = find_spec("cutlass_library"), find_tool("nvcc")
    if package is None or nvcc is None:
        pytest.skip("needs nvcc and the nvidia-cutlass package")
    headers = Path(package.submodule_search_locations[0], "source", "include")
    subprocess.run(
        [
            *(nvcc, "-std=c++17", "-gencode=arch=compute_100a,code=compute_100a", "-w", "--keep"),
            *("-shared", "-Xcompiler=-fPIC", "-Xlinker=-Bsymbolic", f"-L{nvcc.parent.parent}/lib"),
            *("--expt-relaxed-constexpr", "-DNDEBUG", "-DCUTLASS_ENABLE_DIRECT_CUDA_DRIVER_CALL"),
            *(f"-I{headers}", Path(__file__).with_name("cutlass_gemm.cu"), "-o", "gemm.so"),
        ],
        cwd=folder,
        check=True,
    )
    return (folder / "cutlass_gemm.ptx").read_text(), ctypes.CDLL(folder / "gemm.so")


def place_tensor_maps(a, b, d, params):
    """CUTLASS keeps its maps inside the parameters, so a kernel of ours copies each one there."""
    for word in np.flatnonzero(np.isin(params, list(TAGS))):
        tag, columns, rows, swizzle = map(int, params[word : word + 4])
        copy = "".join(
            f"ld.param.b64 %d0, [map0 + {i}]; st.global.b64 [%params + {4 * word + i}], %d0;"
            for i in range(0, 128, 8)
        )
        tensor_map = ww.TensorMap(TAGS[tag], (1, rows, columns), (0, 32, 64, 128)[swizzle])
        kernel(copy, TENSORS, maps=[tensor_map], threads=1)(a, b, d, params)


def test_a_gemm_of_cta_pairs_under_launch_control(tmp_path):
    """One test for both heights of tile, since the build is most of its time."""
    ptx, host = build(tmp_path)
    for form in ["mma.cta_group::2", "try_cancel", "multicast::cluster", "tcgen05.ld"]:
        assert form in ptx

    m, n, k = 744, 520, 328
    a, b = small_integers((1, m, k), "float16"), small_integers((1, k, n), "float16", seed=1)
    for tile in (128, 256):
        d = np.zeros((1, m, n), np.float16)
        params, launch = np.zeros(1024, np.uint32), np.zeros(5, np.uint32)
        buffers = (np.array(list(TAGS), np.uint32), params, launch)
        host.describe(tile, m, n, k, *(np.ctypeslib.as_ctypes(x) for x in buffers))
        place_tensor_maps(a, b, d, params)
        *grid, threads, shared_bytes = launch.tolist()
        gemm = ww.load_ptx(
            ptx,
            TENSORS,
            entry=f"gemm_{tile}",
            arguments=["params"],
            outputs=["c"],
            grid=grid,
            block=threads,
            cluster=(2, 2),
            shared_bytes=shared_bytes,
        )
        for seed in range(3):
            d.fill(np.nan)
            run = gemm.simulate(a, b, d, params, seed=seed, on_error="continue")
            assert_no(run.errors)
            np.testing.assert_array_equal(d, a.astype(float) @ b.astype(float))
