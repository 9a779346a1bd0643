"""CUTLASS's Blackwell GEMMs, built by nvcc as the test runs, give right answers."""

import ctypes
import shutil
import subprocess
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
from handwritten import kernel, source
from samples import assert_no, in_blocks, quantized, small_integers

import warpwright as ww
from warpwright import _runtime
from warpwright._base.toolkit import find_tool

SOURCE = Path(__file__).with_name("cutlass_gemm.cu")
TAGS = [0xD0D0_0000, 0xA0A0_0000, 0xB0B0_0000, 0xA5A5_0000, 0xB5B5_0000]
MAP_TYPES = {1: "uint16", 6: "float16", 13: "float4_e2m1fn"}  # as cuda.h numbers them


def build(folder):
    package, nvcc = find_spec("cutlass_library"), find_tool("nvcc")
    if package is None or nvcc is None or shutil.which("g++") is None:
        pytest.skip("needs nvcc, g++ and the nvidia-cutlass package")
    cutlass = Path(package.submodule_search_locations[0], "source", "include")
    cuda = nvcc.parent.parent
    both = ["-std=c++17", "-w", "-DNDEBUG", f"-I{cutlass}", SOURCE]
    device = [nvcc, *both, "-arch=compute_100a", "--expt-relaxed-constexpr", "-ptx"]
    host = [
        *("g++", "-xc++", *both, "-fpermissive", "-DCUTLASS_ENABLE_DIRECT_CUDA_DRIVER_CALL"),
        *(f"-I{cuda}/include", f"-I{cuda}/include/cccl", f"-L{cuda}/lib", f"-L{cuda}/lib64"),
        "-ftrivial-auto-var-init=zero",  # or the parameters' padding could hold a stray tag
        *("-lcudart_static", "-shared", "-fPIC", "-Wl,-Bsymbolic", "-o", "gemm.so"),
    ]
    builds = [subprocess.Popen(command, cwd=folder) for command in (device, host)]
    assert [each.wait() for each in builds] == [0, 0]
    return (folder / "cutlass_gemm.ptx").read_text(), ctypes.CDLL(folder / "gemm.so")


def declared(tensors):
    return {f"x{i}": f"{x.dtype.name}{list(x.shape)}" for i, x in enumerate(tensors)}


def place_maps_and_pointers(tensors):
    """CUTLASS keeps them inside its parameters, the last of the tensors, so a kernel of ours
    writes each one where its tag is."""
    params, names = tensors[-1], declared(tensors)
    *_, last = names
    for word in np.flatnonzero(np.isin(params, TAGS)):
        head, extents, strides, box = params[word : word + 32].reshape(4, 8).tolist()
        tag, dtype, rank, swizzle = head[:4]
        if dtype == 0:  # the upper half of a pointer, since no map here is of bytes
            kernel(f"st.global.b64 [%{last} + {4 * word}], %x{TAGS.index(tag)};", names)(*tensors)
            continue
        recipe = _runtime.TensorMapRecipe(
            TAGS.index(tag),
            MAP_TYPES[dtype],
            extents=extents[:rank],
            byte_strides=strides[: rank - 1],
            box=box[:rank],
            swizzle_bytes=(0, 32, 64, 128)[swizzle],
        )
        copy = "".join(
            f"ld.param.b64 %d0, [map0 + {i}]; st.global.b64 [%{last} + {4 * word + i}], %d0;"
            for i in range(0, 128, 8)
        )
        plain = kernel("", names)._artifact
        artifact = _runtime.Artifact(
            entry=plain.entry,
            target=plain.target,
            ptx=source(copy, names, maps=[recipe], threads=1),
            parameters=plain.parameters,
            arguments=[*plain.arguments, recipe],
        )
        ww.CompiledKernel(artifact)(*tensors)


def check(built, entry, operands, left, right):
    ptx, host = built
    (m, k), n = left.shape, len(right)
    d = np.zeros((m, n), np.float16)
    params, launch = np.zeros(1024, np.uint32), np.zeros(5, np.uint32)
    buffers = (np.array(TAGS, np.uint32), params, launch)
    host[f"describe_{entry}"](m, n, k, *(np.ctypeslib.as_ctypes(x) for x in buffers))
    tensors = [d, *operands, params]
    place_maps_and_pointers(tensors)
    *grid, threads, shared_bytes = launch.tolist()
    first, *_, last = declared(tensors)
    gemm = ww.load_ptx(
        ptx,
        declared(tensors),
        entry=entry,
        arguments=[last],
        outputs=[first],
        grid=grid,
        block=threads,
        cluster=(2, 2),
        shared_bytes=shared_bytes,
    )
    for seed in range(3):
        d.fill(np.nan)
        assert_no(gemm.simulate(*tensors, seed=seed, on_error="continue").errors)
        np.testing.assert_array_equal(d, (left.astype(float) @ right.T).astype(np.float16))


def test_gemms_of_cta_pairs_under_launch_control(tmp_path):
    """One test for the dense and the NVFP4 kernel, since the build is most of its time."""
    built = build(tmp_path)
    forms = ["mma.cta_group::2.kind::f16", "try_cancel", "multicast::cluster", "tcgen05.ld"]
    for form in [*forms, "mma.cta_group::2.kind::mxf4nvf4", "cp.cta_group::2.32x128b"]:
        assert form in built[0]

    a, b = small_integers((744, 352), "float16"), small_integers((352, 544), "float16", seed=1)
    check(built, "dense", [a, b], a, b.T)

    a, a_scales, left = quantized("e2m1", 16, (768, 576), seed=0)
    b, b_scales, right = quantized("e2m1", 16, (640, 576), seed=1)
    check(built, "nvfp4", [a, b, in_blocks(a_scales), in_blocks(b_scales)], left, right)
