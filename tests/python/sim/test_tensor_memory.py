"""Triton's Gluon writes tensor memory in one shape and reads it in another. The data comes back in
place only if the simulator and Triton agree on both."""

import numpy as np
import pytest
from samples import assert_no

kernels = pytest.importorskip("triton_kernels", reason="needs Triton")


@pytest.mark.parametrize("shape", ["16x64b", "16x128b", "16x256b", "16x32bx2"])
@pytest.mark.parametrize("tested", ["ld", "st"])
@pytest.mark.parametrize(("dtype", "packing"), [("float32", ""), ("float16", "pack::16b")])
def test_a_shape_of_load_or_store_agrees_with_the_plain_one(shape, tested, dtype, packing):
    # With 64 rows, asking for 32x32b is how one gets 16x32bx2.
    rows, asked, other = (64, "32x32b", "16x64b") if shape == "16x32bx2" else (128, shape, "32x32b")
    store, load = (asked, other) if tested == "st" else (other, asked)
    kernel = kernels.load(
        kernels.through_tensor_memory,
        "sm_100a",
        {"x": f"{dtype}[{rows}, 32]", "y": f"{dtype}[{rows}, 32]"},
        {"ROWS": rows, "STORE": store, "LOAD": load},
        grid=1,
        output="y",
    )
    assert f"tcgen05.{tested}.sync.aligned.{shape}" in kernel.ptx
    assert packing in kernel.ptx
    x = np.arange(rows * 32, dtype=f"u{np.dtype(dtype).itemsize}").reshape(rows, 32).view(dtype)
    y = np.zeros_like(x)
    assert_no(kernel.simulate(x, y, on_error="continue").errors)
    assert y.tobytes() == x.tobytes()


@pytest.mark.parametrize("swizzle", [32, 64, 128])
def test_a_copy_from_shared_memory_lands_where_a_load_finds_it(swizzle):
    kernel = kernels.load(
        kernels.copy_to_tensor_memory,
        "sm_100a",
        {"x": "int32[128, 32]", "y": "int32[128, 32]"},
        {"SWIZZLE": swizzle},
        grid=1,
        output="y",
    )
    assert "tcgen05.cp.cta_group::1.128x256b" in kernel.ptx
    x, y = np.arange(128 * 32, dtype=np.int32).reshape(128, 32), np.zeros((128, 32), np.int32)
    assert_no(kernel.simulate(x, y, on_error="continue").errors)
    np.testing.assert_array_equal(y, x)
