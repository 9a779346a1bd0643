"""PTX that Triton made gives right answers. It shares no belief with our compiler."""

import numpy as np
import pytest
from samples import assert_no, in_blocks, quantized, small_integers

kernels = pytest.importorskip("triton_kernels", reason="needs Triton")

TARGETS = ["sm_90a", "sm_100a"]


def run(kernel, *args, uses=()):
    for instruction in uses:
        assert instruction in kernel.ptx
    result = kernel.simulate(*args, on_error="continue")
    assert_no(result.errors)
    return result


@pytest.mark.parametrize(
    ("target", "dtype", "tile", "order", "warps", "uses"),
    [
        ("sm_100a", "float16", (128, 128, 64), "kk", 4, ["kind::f16", "32x32b", "cp.async.cg"]),
        ("sm_100a", "bfloat16", (128, 64, 32), "mn", 8, ["kind::f16"]),
        ("sm_100a", "float16", (64, 32, 16), "kn", 4, ["16x32bx2"]),
        ("sm_100a", "float32", (128, 64, 32), "kk", 4, ["kind::tf32"]),
        ("sm_100a", "float8_e4m3fn", (128, 128, 128), "kn", 4, ["kind::f8f6f4"]),
        ("sm_100a", "float16 into float16", (128, 64, 32), "kk", 4, ["kind::f16"]),
        ("sm_90a", "float16", (128, 128, 64), "kk", 8, ["wgmma.mma_async"]),
        ("sm_90a", "bfloat16", (64, 64, 32), "mn", 4, ["wgmma.mma_async"]),
        ("sm_90a", "int8", (64, 64, 64), "kk", 4, ["s32.s8.s8"]),
        ("sm_90a", "float16", (32, 32, 32), "kn", 2, ["mma.sync", "ldmatrix"]),
    ],
)
def test_a_matmul_through_pointers(target, dtype, tile, order, warps, uses):
    m, n, k = 208, 144, 256
    dtype, _, result = dtype.partition(" into ")
    result = result or ("int32" if dtype == "int8" else "float32")
    kernel = kernels.load(
        kernels.matmul,
        target,
        {"a": f"{dtype}[a0, a1]", "b": f"{dtype}[b0, b1]", "c": f"{result}[{m}, {n}]"},
        {"M": m, "N": n, "K": k, "TM": tile[0], "TN": tile[1], "TK": tile[2], "ORDER": order},
        grid=(-(-m // tile[0]), -(-n // tile[1])),
        output="c",
        num_warps=warps,
    )
    a, b = small_integers((m, k), dtype), small_integers((n, k), dtype, seed=1)
    c = np.full((m, n), -99, result)
    stored = [x if axis == "k" else x.T.copy() for x, axis in zip((a, b), order, strict=True)]
    run(kernel, *stored, c, uses=uses)
    np.testing.assert_array_equal(c, a.astype(float) @ b.astype(float).T)


@pytest.mark.parametrize(
    ("target", "specialize"), [("sm_90a", False), ("sm_100a", False), ("sm_100a", True)]
)
def test_a_matmul_through_tma(target, specialize):
    m, n, k = 200, 264, 456
    kernel = kernels.load(
        kernels.matmul_by_tma,
        target,
        {"a": "float16[M, K]", "b": "float16[N, K]", "c": "float16[M, N]"},
        {"K": k, "SPECIALIZE": specialize},
        maps={"a": (128, 64), "b": (128, 64), "c": (128, 128)},
        grid=(2, 3),
        output="c",
    )
    a, b = small_integers((m, k), "float16"), small_integers((n, k), "float16", seed=1)
    c = np.full((m, n), np.nan, np.float16)
    result = run(kernel, a, b, c, uses=["cp.async.bulk.tensor"] + ["setmaxnreg"] * specialize)
    np.testing.assert_array_equal(c, a.astype(float) @ b.astype(float).T)
    assert result.counters.tensor_core_flops == 2 * 256 * 384 * 512


def test_tensor_maps_built_on_the_device():
    kernel = kernels.load(
        kernels.transpose_by_own_maps,
        "sm_100a",
        {"x": "float32[40, 72]", "y": "float32[72, 40]"},
        {"ROWS": 40, "COLUMNS": 72},
        grid=(2, 3),
        output="y",
    )
    x, y = np.arange(40 * 72, dtype=np.float32).reshape(40, 72), np.zeros((72, 40), np.float32)
    run(kernel, x, y, np.zeros(4096, np.uint8), uses=["tensormap.replace"])
    np.testing.assert_array_equal(y, x.T)


@pytest.mark.parametrize(("target", "queries"), [("sm_90a", 64), ("sm_100a", 128), ("sm_100a", 64)])
def test_attention_with_the_probabilities_as_an_operand(target, queries):
    shapes = {"q": 128, "k": 192, "v": 192}
    kernel = kernels.load(
        kernels.attention,
        target,
        {name: f"float16[{rows}, 64]" for name, rows in shapes.items()}
        | {"out": "float32[128, 64]"},
        {"KEYS": 192, "QUERIES": queries, "HEAD": 64},
        grid=128 // queries,
        output="out",
    )
    random = np.random.default_rng(0)
    q, k, v = (random.normal(0, 0.5, (rows, 64)).astype(np.float16) for rows in shapes.values())
    out = np.full((128, 64), np.nan, np.float32)
    a_in_tensor_memory = " + 0 ], [ "
    run(kernel, q, k, v, out, uses=[a_in_tensor_memory, "tcgen05.st"] * (target == "sm_100a"))

    weights = np.exp2(q.astype(float) @ k.astype(float).T)
    weights /= weights.sum(1, keepdims=True)
    # Rounding each weight to float16 moves it by at most 2^-11 of itself; float32 adds far less.
    bound = 2**-10 * (weights @ np.abs(v.astype(float)))
    assert (np.abs(out - weights @ v.astype(float)) <= bound).all()


@pytest.mark.parametrize(
    ("a_format", "b_format", "block", "uses"),
    [
        ("e4m3", "e4m3", 32, "kind::mxf8f6f4"),
        ("e4m3", "e2m1", 32, "kind::mxf8f6f4"),
        ("e2m1", "e2m1", 32, "kind::mxf4."),
        ("e2m1", "e2m1", 16, "kind::mxf4nvf4"),
    ],
)
@pytest.mark.parametrize("by_tma", [False, True])
def test_a_block_scaled_matmul(a_format, b_format, block, uses, by_tma):
    k = 512
    a, a_scales, left = quantized(a_format, block, (128, k), seed=0)
    b, b_scales, right = quantized(b_format, block, (128, k), seed=1)
    uses, scratch = [uses], []
    if by_tma:
        a_scales, b_scales = in_blocks(a_scales), in_blocks(b_scales)
        padded_map = "0xe;"
        uses += ["32x128b", *[padded_map] * (a_format != b_format)]
        scratch = [np.zeros(4096, np.uint8)]
    c = np.full((128, 128), np.nan, np.float32)
    tensors = {"a": a, "a_scales": a_scales, "b": b, "b_scales": b_scales, "c": c}
    kernel = kernels.load(
        kernels.scaled_matmul,
        "sm_100a",
        {name: f"{x.dtype.name}{list(x.shape)}" for name, x in tensors.items()},
        {"K": k, "A_FORMAT": a_format, "B_FORMAT": b_format, "BLOCK": block, "BY_TMA": by_tma},
        grid=1,
        output="c",
        num_stages=2 if by_tma else 1,
    )
    run(kernel, *tensors.values(), *scratch, uses=uses)
    np.testing.assert_array_equal(c, left @ right.T)
