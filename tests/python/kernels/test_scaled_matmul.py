"""ops.scaled_matmul, against the float64 product of the dequantised values."""

from __future__ import annotations

import low_precision as reference
import numpy as np
import pytest
from low_precision import BLOCKS, E2M1, E4M3, E5M2, E8M0, MICROSCALED
from numpy.testing import assert_array_equal
from running_ops import Machine, to_torch

import warpwright as ww
from warpwright import lang as T
from warpwright import ops
from warpwright.kernels.gemm import block_scaled, scaling
from warpwright.lang import tile as Tx

FP8 = [("fp8_tensor", "fp8_tensor"), ("fp8_row", "fp8_row"), ("fp8_tensor", "fp8_row")]
MICRO = [(name, name) for name in MICROSCALED] + [("mxfp8", "mxfp4"), ("mxfp4", "mxfp8")]
BY_FLOATS = [*FP8, ("fp8_1x128", "fp8_128x128")]
PRODUCTS = {"sm_89": BY_FLOATS[1:], "sm_90a": BY_FLOATS, "sm_100a": FP8 + MICRO, "sm_120a": MICRO}
NAN = {np.dtype(E8M0): 0xFF, np.dtype(E4M3): 0x7F}


def on_their_targets(*chosen):
    return pytest.mark.parametrize(
        ("machine", "formats"),
        [
            pytest.param(
                Machine(target, is_real),
                formats,
                marks=[pytest.mark.gpu(target)] * is_real,
                id=f"{Machine(target, is_real)}-{'-'.join(formats)}",
            )
            for target, products in PRODUCTS.items()
            for formats in products
            for is_real in (False, True)
            if not chosen or formats in chosen
        ],
    )


def operand(rows, depth, format, dtype=E4M3):
    """The data and scale of a (rows, depth) matrix, and its values. Products of these are exact.

    Microscales have NaN for padding.
    """
    generator = np.random.default_rng([rows, depth, len(format)])
    data = generator.integers(-3, 4, (rows, depth)).astype("float32")
    data = data.astype(E2M1 if format.endswith("fp4") else dtype)
    blocks = [-(-n // size) for n, size in zip((rows, depth), BLOCKS[format], strict=True)]
    scales = 2 ** generator.integers(0, 4, blocks).astype("float32") / 2
    if not format.startswith("mx"):
        scales *= generator.choice([1, 1.5], blocks)
    values = reference.dequantized(data, scales, format)
    if format in MICROSCALED:
        scales = scales.astype(E4M3 if format == "nvfp4" else E8M0)
        scales = reference.blocked(scales, NAN[scales.dtype])
    if format == "nvfp4":
        outer = np.array([0.5 + rows % 2], "float32")
        scales, values = (scales, outer), values * outer
    return reference.packed(data), scales, values


def arguments(shape, formats, dtypes=(E4M3, E4M3)):
    m, n, k = shape
    a, scale_a, a_values = operand(m, k, formats[0], dtypes[0])
    b, scale_b, b_values = operand(n, k, formats[1], dtypes[1])
    scale_b = scale_b if formats[1] == "nvfp4" else scale_b.T
    return (a, b.T, scale_a, scale_b, formats), a_values @ b_values.T


@on_their_targets()
@pytest.mark.parametrize("shape", [(129, 136, 576), (3, 65, 162), (1, 1, 2)])
def test_the_product_is_that_of_the_values_whatever_the_padding_holds(machine, formats, shape):
    given, expected = arguments(shape, formats)
    assert_array_equal(machine(ops.scaled_matmul, *given, out_dtype="float32"), expected)


@on_their_targets(("mxfp8", "mxfp8"), ("fp8_row", "fp8_row"))
def test_e5m2_goes_with_e4m3_and_the_result_is_bfloat16(machine, formats):
    given, expected = arguments((5, 24, 64), formats, (E5M2, E4M3))
    result = machine(ops.scaled_matmul, *given)
    assert result.dtype.name == "bfloat16"
    assert_array_equal(result, expected.astype("float32").astype(result.dtype))


@on_their_targets(("nvfp4", "nvfp4"), ("mxfp8", "mxfp4"), ("fp8_1x128", "fp8_128x128"))
def test_what_quantize_makes_is_what_scaled_matmul_takes(machine, formats):
    x, w = np.random.default_rng(0).normal(size=(2, 24, 256)).astype("float32")
    a, scale_a = machine(ops.quantize, x, formats[0])
    b, scale_b = machine(ops.quantize, w.T, formats[1], axis=0)
    result = machine(ops.scaled_matmul, a, b, scale_a, scale_b, formats, out_dtype="float32")
    values = []
    for matrix, format in zip((x, w), formats, strict=True):
        data, scales, outer = reference.quantized(matrix, format)
        values.append(reference.dequantized(data, scales, format) * (outer or 1))
    # Within a block, Hopper's tensor cores keep 14 bits.
    bound = 2.0 ** (-13 if machine.target == "sm_90a" else -20) * abs(values[0]) @ abs(values[1].T)
    assert (abs(result - values[0] @ values[1].T) <= bound).all()


@T.inline
def add_bias(tile, at, *, gain: T.float32, bias: T.Buffer(("N",))):
    Tx.wg.fma(tile, tile, gain, at.per_column(bias))


@on_their_targets(("nvfp4", "nvfp4"), ("fp8_row", "fp8_row"), ("fp8_1x128", "fp8_128x128"))
@pytest.mark.parametrize("depth", [64, 0])
def test_an_epilogue_sees_the_scaled_product_and_its_own_arguments(machine, formats, depth):
    given, expected = arguments((5, 72, depth), formats)
    if depth == 0 and formats[0] == "fp8_row":
        given = *given[:2], np.ones(5, "float32"), np.ones(72, "float32"), formats
    bias = np.arange(72, dtype="float32")
    options = {"out_dtype": "float32", "epilogue": add_bias, "bias": bias, "gain": 2.0}
    assert_array_equal(machine(ops.scaled_matmul, *given, **options), 2 * expected + bias)


def moved(array):
    """The same values, in a view that is neither aligned nor contiguous."""
    if not isinstance(array, np.ndarray):
        return tuple(map(moved, array)) if isinstance(array[0], np.ndarray) else array
    view = np.zeros([2 * n + 1 for n in array.shape], array.dtype)[(np.s_[1::2],) * array.ndim]
    view[...] = array
    return view


@pytest.mark.parametrize(
    ("target", "formats"), [(t, f) for t, products in PRODUCTS.items() for f in products[-4:]]
)
def test_views_give_the_same_result(target, formats):
    given, expected = arguments((3, 65, 128), formats)
    out = moved(np.full((3, 65), np.nan, "float32"))
    assert Machine(target)(ops.scaled_matmul, *map(moved, given), out=out) is out
    assert_array_equal(out, expected)


def test_out_may_be_an_input():
    (a, *others), expected = arguments((8, 8, 32), ("mxfp8", "mxfp8"))
    assert_array_equal(ops.scaled_matmul(a, *others, out=a.view("float32")), expected)


def test_out_may_hold_what_an_epilogue_reads_also_in_a_repeated_call():
    torch = pytest.importorskip("torch")
    given, expected = arguments((130, 72, 64), ("fp8_row", "fp8_row"))
    for is_within in (False, True):
        out = torch.ones(130, 72)
        options = {
            "epilogue": add_bias,
            "bias": (out if is_within else out.clone())[0],
            "gain": 2.0,
        }
        ops.scaled_matmul(*to_torch(given, "cpu"), out=out, target="sm_90a", **options)
        assert_array_equal(out, 2 * expected + 1)


def test_fp4_may_have_a_byte_to_each_value_as_in_ml_dtypes():
    a = np.arange(-3, 3, 0.5, "float32").reshape(4, 3).round().astype(E2M1)
    twos = reference.blocked(np.full((4, 1), 2, "float32").astype(E8M0))
    result = ops.scaled_matmul(a, a.T, twos, twos, "mxfp4", out_dtype="float32")
    assert_array_equal(result, 4 * a.astype("float32") @ a.astype("float32").T)


def test_torch_tensors_mean_what_they_do_to_torch():
    torch = pytest.importorskip("torch")
    given = to_torch(arguments((16, 16, 32), ("fp8_tensor",) * 2)[0], "cpu")
    theirs = torch._scaled_mm(*given[:4], out_dtype=torch.float32)
    assert torch.equal(ops.scaled_matmul(*given, out_dtype=torch.float32), theirs)

    given, expected = arguments((3, 65, 162), ("nvfp4", "nvfp4"))
    a, b, *others = to_torch(given, "cpu")
    pairs = (each.view(torch.float4_e2m1fn_x2) for each in (a, b))
    assert_array_equal(ops.scaled_matmul(*pairs, *others, out_dtype=torch.float32), expected)


@pytest.mark.parametrize("formats", [FP8[2], ("fp8_1x128", "fp8_128x128"), MICRO[2]], ids="-".join)
def test_a_repeated_call_reads_its_own_tensors(formats):
    torch = pytest.importorskip("torch")
    given, expected = arguments((8, 8, 64), formats)
    a, *others = to_torch(given, "cpu")
    for rows in (8, 3):
        kept = torch.arange(8)[:, None] < rows
        fresh = (a.view(torch.uint8) * kept).view(a.dtype)
        result = ops.scaled_matmul(fresh, *others, out_dtype=torch.float32)
        assert_array_equal(result, expected * kept.numpy())


KERNELS = {
    "mxfp8": ("float8_e4m3fn", "float8_e8m0fnu"),
    "mxfp4": ("float4_e2m1fn", "float8_e8m0fnu"),
    "nvfp4": ("float4_e2m1fn", "float8_e4m3fn"),
}


@pytest.mark.parametrize(
    ("format", "cta_group", "block_n", "chunk"),
    [
        *((format, 2, 256, 64) for format in KERNELS),
        ("nvfp4", 1, 256, 32),
        ("mxfp4", 2, 128, 64),
        ("nvfp4", 2, 64, 64),
        ("mxfp8", 1, 256, 128),
    ],
)
def test_a_persistent_cta_alternates_its_accumulators(blackwell, format, cta_group, block_n, chunk):
    # On the simulator's 4 SMs, each CTA takes three tiles or more, and goes round its stages.
    shape = 130, 5 * block_n + 8, 320
    (a, b, *scales, _), expected = arguments(shape, (format, format))
    factors = []
    if format == "nvfp4":
        scales, outer = zip(*scales, strict=True)
        factors = [each.repeat(rows) for each, rows in zip(outer, shape, strict=False)]
    dtype, scale_dtype = KERNELS[format]
    kernel = block_scaled.gemm.specialize(
        dtype=dtype,
        scale_dtype=scale_dtype,
        cta_group=cta_group,
        block_n=block_n,
        epilogue_columns=chunk,
        scaling=scaling.by_tensor if factors else None,
    )
    out = np.full(shape[:2], np.nan, "bfloat16")
    resources = blackwell(kernel, a, b.T, out, *scales, *factors).resources
    assert_array_equal(out, expected.astype("float32").astype(out.dtype))
    assert (resources.spill_bytes, resources.notices) == (0, ())


def test_the_kernel_refuses_a_depth_that_would_take_in_padding():
    (a, b, *scales, _), _ = arguments((8, 8, 96), ("mxfp4", "mxfp4"))
    with pytest.raises(ww.ArgumentError, match="would read the padding of the scales"):
        block_scaled.gemm(a, b.T, np.empty((8, 8), "bfloat16"), *scales, dtype="float4_e2m1fn")


FLAT = np.ones(512, "float32")
PLAIN = np.ones((128, 4), "float32").astype(E8M0)


@pytest.mark.parametrize(
    ("formats", "changes", "message"),
    [
        ("mxfp8", {"format": "mx"}, "'mx' is none of fp8_tensor"),
        ("mxfp4", {"format": ("mxfp4", "nvfp4")}, "cannot multiply mxfp4 by nvfp4"),
        ("fp8_row", {"format": "fp8_1x128"}, "fp8_1x128 by fp8_128x128"),
        ("mxfp8", {"target": "sm_90a"}, "sm_120a or sm_121a, but the target is sm_90a"),
        ("fp8_1x128 fp8_128x128", {"target": "sm_100a"}, "needs sm_89 or sm_90a"),
        ("mxfp8", {"scale_a": 1.5 * FLAT}, "is float32, but the scales of mxfp8 are float8_e8m0"),
        ("mxfp8", {"scale_a": 1.5}, "scale_a is a number, but the scales of mxfp8 are"),
        ("mxfp8", {"scale_b": FLAT.astype("uint8")}, "float8_e8m0fnu; view it as that"),
        ("mxfp8", {"scale_a": PLAIN}, r"shape \(128, 4\), .* need \(512,\): flat.*to_blocked"),
        ("mxfp8", {"scale_a": None}, "scale_a is a NoneType"),
        ("mxfp8", {"scale_a": (PLAIN, 1.0)}, "scale_a has 2 parts"),
        ("mxfp4", {"format": "nvfp4"}, "the scales of nvfp4 are float8_e4m3fn"),
        ("mxfp4", {"format": "mxfp8"}, "a is uint8, but mxfp8 is float8_e4m3fn or float8_e5m2"),
        ("nvfp4", {"scale_b": (FLAT.astype(E4M3), 1.0)}, r"scale_b\[0\] .* need \(1024,\)"),
        ("nvfp4", {"scale_b": (FLAT.astype(E4M3), FLAT)}, r"scale_b\[1\] .* one element"),
        ("fp8_row", {"scale_b": FLAT[:8, None]}, r"\(8, 1\), but 128x8 values .* \(1, 8\)"),
        ("fp8_tensor", {"scale_a": FLAT[:4]}, "must have one element"),
        ("fp8_tensor", {"scale_a": np.ones(1)}, "scale_a is float64, but must be float32"),
        ("fp8_1x128 fp8_128x128", {"scale_a": FLAT[None, :4]}, r"need \(4, 1\)"),
        ("mxfp4", {"b": np.zeros((128, 8), "uint8")}, "a holds 4x128 values and b 256x8"),
        ("mxfp8", {"a": np.zeros(128, E4M3)}, "must be a matrix"),
        ("mxfp8", {"out_dtype": "int8"}, "out_dtype is int8, but must be bfloat16 or"),
        ("mxfp8", {"out": np.empty((8, 4), "float32")}, r"the result has \(4, 8\)"),
        ("mxfp8", {"out": np.empty((4, 8), "float32"), "out_dtype": "float16"}, "out is float32"),
        ("fp8_row", {"fast_accum": "no"}, "fast_accum is a str, but must be a bool"),
        ("mxfp8", {"bias": FLAT}, "no argument bias, and no epilogue"),
        ("mxfp8", {"epilogue": abs}, "must be a @T.inline function"),
        ("mxfp8", {"epilogue": add_bias, "bias": FLAT}, "takes gain, bias by keyword"),
        ("mxfp8", {"epilogue": add_bias, "bias": FLAT, "gain": 1.0}, "bias.*512"),
    ],
)
def test_a_wrong_argument_is_named_with_what_is_needed(formats, changes, message):
    given, _ = arguments((4, 8, 128), (formats.split() * 2)[:2])
    named = dict(zip(("a", "b", "scale_a", "scale_b", "format"), given, strict=True))
    with pytest.raises(ww.ArgumentError, match=message):
        ops.scaled_matmul(**named | changes)


@pytest.mark.gpu
def test_quantizing_and_multiplying_replay_in_a_graph_with_new_data():
    torch = pytest.importorskip("torch")
    x, w = torch.randn(2, 256, 512, dtype=torch.bfloat16, device="cuda")

    def product():
        a, scale_a = ops.quantize(x, "fp8_tensor")
        b, scale_b = ops.quantize(w.T, "fp8_row", axis=0)
        return ops.scaled_matmul(a, b, scale_a, scale_b, ("fp8_tensor", "fp8_row"))

    product()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        replayed = product()
    x.normal_(std=0.01)
    graph.replay()
    assert torch.equal(replayed, product())
