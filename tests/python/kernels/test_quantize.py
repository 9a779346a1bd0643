"""ops.quantize, bit for bit against a reference."""

import low_precision as reference
import ml_dtypes
import numpy as np
import pytest
from low_precision import BLOCKS, E4M3, E5M2, E8M0, MICROSCALED
from numpy.testing import assert_array_equal
from running_ops import Machine, to_numpy, to_torch

import warpwright as ww
from warpwright import ops
from warpwright.kernels.quantize import by_rows, by_tiles

BF16 = ml_dtypes.bfloat16
ON_GPUS = [pytest.param(Machine(t, True), marks=pytest.mark.gpu(t)) for t in ("sm_90a", "sm_100a")]
anywhere = pytest.mark.parametrize("machine", [Machine("sm_100a"), *ON_GPUS], ids=repr)
everywhere = pytest.mark.parametrize(
    "machine", [*map(Machine, ("sm_80", "sm_90a", "sm_100a")), *ON_GPUS], ids=repr
)
every_format = pytest.mark.parametrize("format", BLOCKS)


def varied(shape, dtype=BF16):
    """Random values, whose size changes along both dimensions."""
    generator = np.random.default_rng(sum(shape))
    sizes = 2.0 ** generator.integers(-3, 4, (*shape[:-1], -(-shape[-1] // 16))).repeat(16, -1)
    return (generator.normal(size=shape) * sizes[..., : shape[-1]]).astype(dtype)


def assert_same_bits(found, expected):
    """Any NaN is as good as another."""
    assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
    is_nan = [np.isnan(each.astype("float32")) for each in (found, expected)]
    assert_array_equal(*is_nan)
    bits = [each.view(f"uint{8 * each.itemsize}") for each in (found, expected)]
    assert_array_equal(*(np.where(is_nan[0], 0, each) for each in bits))


def assert_is_quantized(result, x, format, **options):
    data, scale = result
    expected_data, expected_scale, outer = reference.quantized(x, format, **options)
    if format == "nvfp4":
        scale, tensor_scale = scale
        assert_same_bits(np.asarray(tensor_scale), np.asarray(outer))
    if format in MICROSCALED:
        expected_scale = reference.blocked(expected_scale)
    if format == "fp8_tensor":
        expected_scale = expected_scale.reshape(())
    assert_same_bits(np.asarray(scale), expected_scale)
    assert_same_bits(data, reference.packed(expected_data))


@anywhere
@every_format
@pytest.mark.parametrize("shape", [(130, 176), (3, 34)])
def test_data_and_scales_are_the_references(machine, format, shape):
    x = varied(shape)
    assert_is_quantized(machine(ops.quantize, x, format), x, format)


@everywhere
@every_format
def test_every_size_of_number_keeps_to_the_rules(machine, format):
    # A row for every fourth exponent of float32, from zero through the subnormals to the largest.
    sizes = 2.0 ** np.arange(-153, 128, 4)[:, None]
    x = (np.random.default_rng(0).uniform(-2, 2, (len(sizes), 64)) * sizes).astype("float32")
    for rows in (x, x[:8], x[:1]):
        assert_is_quantized(machine(ops.quantize, rows, format), rows, format)


@everywhere
@every_format
@pytest.mark.parametrize("special", [np.inf, -np.inf, np.nan])
def test_a_block_that_is_not_finite_gets_a_nan_scale(machine, format, special):
    x = varied((4, 160), "float32")
    x[2, 140] = special
    result = machine(ops.quantize, x, format)
    assert_is_quantized(result, x, format)
    scale = result[1][0] if format == "nvfp4" else result[1]
    assert np.isnan(scale.astype("float32")).any()


@anywhere
@pytest.mark.parametrize("rounding", ["floor", "ceil"])
@pytest.mark.parametrize(("format", "dtype"), [("mxfp8", E4M3), ("mxfp8", E5M2), ("mxfp4", None)])
def test_mx_scales_round_as_asked_on_either_side_of_each_step(machine, format, dtype, rounding):
    steps = np.array([1, 1.5, 1.75], "float32")
    x = np.zeros((9, 32), "float32")
    x[:, 5] = np.concatenate([np.nextafter(steps, to) for to in (0 * steps, steps, 2 * steps)])
    result = machine(ops.quantize, x, format, dtype=dtype, scale_rounding=rounding)
    assert_is_quantized(result, x, format, dtype=dtype, rounding=rounding)


@anywhere
@pytest.mark.parametrize("columns", [1, 80, 1040, 4112, 2 * 32768 + 16])
def test_a_row_of_any_length_has_one_scale(machine, columns):
    x = varied((3, columns), "float16")
    x[1, 0] = 3000
    assert_is_quantized(machine(ops.quantize, x, "fp8_row", dtype=E5M2), x, "fp8_row", dtype=E5M2)


@anywhere
@pytest.mark.parametrize("format", ["fp8_tensor", "nvfp4"])
@pytest.mark.parametrize("scale", [2**-10, np.array([0.3], "float32")])
def test_a_given_tensor_scale_is_used_and_what_exceeds_it_saturates(machine, format, scale):
    x = varied((130, 176))
    result = machine(ops.quantize, x, format, tensor_scale=scale)
    assert_is_quantized(result, x, format, tensor_scale=np.ravel(scale)[0])


@anywhere
@every_format
def test_each_matrix_of_a_stack_is_quantized_alone(machine, format):
    x = varied((2, 1, 3, 48))
    data, scale = machine(ops.quantize, x, format)
    for index in np.ndindex(2, 1):
        own = tuple(each[index] for each in scale) if format == "nvfp4" else scale[index]
        assert_is_quantized((data[index], own), x[index], format)


@anywhere
@every_format
@pytest.mark.parametrize(("shape", "dtype"), [((3, 34), BF16), ((136, 48), BF16), ((4, 16), "f4")])
def test_the_second_operand_comes_out_transposed(machine, format, shape, dtype):
    x = varied(shape, dtype)
    data, scale = machine(ops.quantize, x.T.copy(), format, axis=0)
    assert data.strides[0] == 1
    assert_is_quantized((data.T, scale if format == "nvfp4" else scale.T), x, format)


VIEWS = {
    "misaligned": lambda x: x[1:, 1:33],
    "padded": lambda x: x[:, :32],
    "strided": lambda x: x[::2, ::2],
    "reversed": lambda x: x[::-1, ::-1],
    "between elements": lambda x: np.frombuffer(b"?" + x.tobytes(), x.dtype, offset=1).reshape(
        x.shape
    ),
    "repeated rows": lambda x: np.broadcast_to(x[:1], x.shape),
    "repeated columns": lambda x: np.broadcast_to(x[0, :8, None], (8, 32)),
}


@pytest.mark.parametrize("view", VIEWS)
@pytest.mark.parametrize("format", ["mxfp4", "fp8_row"])
def test_any_view_is_quantized(view, format):
    x = VIEWS[view](varied((6, 64)))
    assert_is_quantized(Machine("sm_100a")(ops.quantize, x, format), x, format)


@every_format
@pytest.mark.parametrize("shape", [(0, 32), (5, 0)])
def test_an_empty_matrix_makes_an_empty_or_zero_product(format, shape):
    formats = ("fp8_1x128", "fp8_128x128") if "x128" in format else (format, format)
    a, scale_a = ops.quantize(np.zeros(shape, BF16), formats[0])
    b, scale_b = ops.quantize(np.zeros(shape[::-1], BF16), formats[1], axis=0)
    assert_array_equal(
        ops.scaled_matmul(a, b, scale_a, scale_b, formats, out_dtype="float32"),
        np.zeros((shape[0], shape[0]), "float32"),
        strict=True,
    )


def test_a_plain_matrix_of_scales_can_be_blocked():
    scales = np.random.default_rng(0).integers(1, 255, (2, 130, 5), "uint8").view(E8M0)
    assert_same_bits(ops.to_blocked(scales), np.stack(list(map(reference.blocked, scales))))


def test_torch_tensors_come_back_as_torchs_own_recipes_make_them():
    torch = pytest.importorskip("torch")
    recipes = pytest.importorskip("torch.testing._internal.common_quantized")

    x = to_torch(varied((130, 160)), "cpu")
    for format in ("mxfp8", "mxfp4"):
        plain, expected = recipes.to_mxfp(x, format=format)
        data, scale = ops.quantize(x, format, scale_rounding="ceil")
        for ours, theirs in (
            (data, expected),
            (scale, recipes.to_blocked(plain)),
            (ops.to_blocked(plain), scale),
        ):
            assert ours.dtype == theirs.dtype
            assert torch.equal(ours.view(torch.uint8), theirs.view(torch.uint8))
    assert ops.quantize(x, "fp8_1x128")[1].stride() == (1, 130)
    with pytest.raises(ww.ArgumentError, match=r"x has the layout torch\.sparse_coo"):
        ops.quantize(x.to_sparse(), "mxfp8")


@pytest.mark.parametrize(
    ("format", "axis", "is_given"),
    [
        ("nvfp4", -1, False),
        ("fp8_tensor", -1, True),
        ("fp8_1x128", 0, False),
        ("fp8_row", 0, False),
    ],
)
def test_a_repeated_call_reads_its_own_tensors(format, axis, is_given):
    pytest.importorskip("torch")
    for size in (1, 2**-5):
        x = size * varied((8, 48), "float32")
        options = {"axis": axis} | ({"tensor_scale": np.full(1, size, "f4")} if is_given else {})
        expected = ops.quantize(x, format, **options)
        options = {name: to_torch(value, "cpu") for name, value in options.items()}
        found = to_numpy(ops.quantize(to_torch(x, "cpu"), format, **options))
        for ours, theirs in zip(*map(flattened, (found, expected)), strict=True):
            assert_same_bits(ours, theirs)


def flattened(result):
    data, scale = result
    return (data, *scale) if isinstance(scale, tuple) else result


@pytest.mark.gpu
@pytest.mark.parametrize("format", ["fp8_row", "mxfp8"])
def test_the_rows_past_two_billion_elements_are_reached(format):
    torch = pytest.importorskip("torch")
    x = torch.zeros(2**17 + 128, 2**14, dtype=torch.bfloat16, device="cuda")
    x[-128:].normal_()
    data, scale = ops.quantize(x, format)
    last_data, last_scale = to_numpy(ops.quantize(x[-128:], format))
    assert_same_bits(to_numpy(data[-128:]), last_data)
    assert_same_bits(to_numpy(scale[-len(last_scale) :]), last_scale)


X = np.zeros((4, 32), "float32")


@pytest.mark.parametrize(
    ("x", "format", "options", "message"),
    [
        (X, "fp8", {}, "'fp8' is none of fp8_tensor, fp8_row"),
        (X.tolist(), "mxfp8", {}, "x is a list"),
        (X.astype("float64"), "mxfp8", {}, "x is float64, but must be float16 or"),
        (X[0], "mxfp8", {}, r"shape \(32,\), but needs rows and columns"),
        (X[:, :31], "nvfp4", {}, "31 values along axis -1, but nvfp4 packs them in pairs"),
        (X[None], "mxfp8", {"axis": 0}, "axis is 0, but must be one of the last two"),
        (X, "mxfp4", {"dtype": E4M3}, "dtype is float8_e4m3fn, but must be float4_e2m1fn"),
        (X, "mxfp8", {"tensor_scale": 1.0}, "mxfp8 has no tensor_scale"),
        (X, "nvfp4", {"tensor_scale": 0.0}, "must be a positive, finite float32"),
        (X, "nvfp4", {"tensor_scale": np.ones(2, "float32")}, "must have one element"),
        (X, "nvfp4", {"scale_rounding": "ceil"}, "nvfp4 has no scale_rounding"),
        (X, "mxfp8", {"scale_rounding": "up"}, "must be 'floor' or 'ceil'"),
        (X, "mxfp8", {"target": "sm_75"}, "not on sm_75"),
    ],
)
def test_a_wrong_argument_is_named(x, format, options, message):
    with pytest.raises(ww.ArgumentError, match=message):
        ops.quantize(x, format, **options)


@pytest.mark.parametrize("kernel", [by_tiles.to_nvfp4, by_rows.to_fp8_row], ids=lambda k: k.name)
def test_aligned_rows_are_read_16_bytes_at_a_time_with_no_spill(kernel):
    compiled = ww.compile(kernel, "sm_100a")
    assert compiled.resources.spill_bytes == 0
    assert "LDG.E.128" in compiled.sass
    assert "LDG.E.U16" not in compiled.sass
