"""The mathematical functions keep to their stated bounds, measured against float64."""

import math

import numpy as np
import pytest

import warpwright as ww
from warpwright import lang as T
from warpwright._base.dtypes import numpy_dtype

SPECIAL = [0.0, -0.0, 1.0, -1.0, 0.5, -0.5, 2.0, -2.0, 3.0, -3.0, 1e-45, -1e-45, 3e38, -3e38]
SPECIAL += [math.inf, -math.inf, math.nan]

FUNCTIONS = {
    "tanh": (np.tanh, 2),
    "sigmoid": (lambda x: 1 / (1 + np.exp(-x)), 4),
    "erf": (np.vectorize(math.erf), 2),
    "sin": (np.sin, 2),
    "cos": (np.cos, 2),
    "rsqrt": (lambda x: 1 / np.sqrt(x), 2),
}


@pytest.fixture(autouse=True)
def quiet_special_values():
    with np.errstate(all="ignore"):
        yield


def mapped(machine, function, x, y=None, result=None):
    """`function(x)` or `function(x, y)` of each element."""
    given, wanted = x.dtype.name, result or x.dtype.name

    @T.prim_func
    def kernel(a: T.Buffer(("n",), given), b: T.Buffer(("n",), given), c: T.Buffer(("n",), wanted)):
        T.device_entry()
        i = T.cta_id([T.ceildiv(n, 256)]) * 256 + T.thread_id([256])
        if i < n:
            c[i] = function(a[i]) if y is None else function(a[i], b[i])

    out = np.empty(x.shape, numpy_dtype(wanted))
    machine(kernel, x, x.copy() if y is None else y, out)
    return out


def assert_within(ulps, got, exact):
    rounded = exact.astype(got.dtype)
    is_ordinary = np.isfinite(rounded) & (exact != 0)
    np.testing.assert_array_equal(got[~is_ordinary], rounded[~is_ordinary])
    np.testing.assert_array_equal(np.signbit(got[exact == 0]), np.signbit(exact[exact == 0]))
    error = abs(got - exact)[is_ordinary] / np.spacing(abs(rounded[is_ordinary]))
    assert error.max() <= ulps


def samples():
    generator = np.random.default_rng(0)
    every_size = generator.integers(0, 2**32, 30_000, dtype="uint32").view("float32")
    usual = [generator.uniform(-limit, limit, 20_000) for limit in (1.2, 5, 110)]
    quarter_turns = np.arange(20_000) * (math.pi / 2)
    nearest_to_a_quarter_turn = [16367173 * 2.0**72]
    parts = [SPECIAL, every_size, *usual, quarter_turns, nearest_to_a_quarter_turn]
    return np.concatenate(parts).astype("float32")


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_function_keeps_to_its_bound(hopper, name):
    (exact, ulps), x = FUNCTIONS[name], samples()
    assert f"within {ulps} ulp" in getattr(T, name).__doc__
    assert_within(ulps, mapped(hopper, getattr(T, name), x), exact(x.astype("float64")))


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_function_is_within_an_ulp_for_every_float16(hopper, name):
    x = np.arange(2**16, dtype="uint16").view("float16")
    assert_within(1, mapped(hopper, getattr(T, name), x), FUNCTIONS[name][0](x.astype("float64")))


def wide_samples():
    generator = np.random.default_rng(0)
    every_size = generator.integers(0, 2**64, 4000, dtype="uint64").view("float64")
    usual = [generator.uniform(-limit, limit, 3000) for limit in (1.2, 7, 1100)]
    nearest_to_a_quarter_turn = 6381956970095103 * 2.0**797
    extremes = [5e-324, 1e-310, 1.7e308, nearest_to_a_quarter_turn]
    return np.concatenate([SPECIAL, extremes, every_size, *usual, np.arange(2000) * (math.pi / 2)])


WIDE_FUNCTIONS = FUNCTIONS | {
    "exp2": (np.exp2, 2),
    **{name: (getattr(np, name), 3) for name in ("exp", "log", "log2")},
}
has_long_double = pytest.mark.skipif(
    np.finfo(np.longdouble).nmant <= 52, reason="needs a type wider than float64"
)


@has_long_double
@pytest.mark.parametrize("name", WIDE_FUNCTIONS)
def test_a_function_keeps_to_the_same_bound_in_float64(hopper, name):
    (exact, ulps), x = WIDE_FUNCTIONS[name], wide_samples()
    assert_within(ulps, mapped(hopper, getattr(T, name), x), exact(x.astype(np.longdouble)))


@has_long_double
def test_a_power_keeps_to_the_same_bound_in_float64(hopper):
    bases = abs(wide_samples()[::3])
    spanning = np.random.default_rng(1).uniform(-1080, 1030, bases.size) / np.log2(bases)
    special_bases, special_exponents = np.reshape(np.meshgrid(SPECIAL, SPECIAL), (2, -1))
    x = np.concatenate([special_bases, bases, -bases])
    y = np.concatenate([special_exponents, spanning, spanning.round()])
    assert_within(3, mapped(hopper, T.pow, x, y), np.power(x.astype(np.longdouble), y))


def test_a_power_keeps_to_its_bound_and_to_the_special_cases_of_c(hopper):
    generator = np.random.default_rng(1)
    bases = abs(samples()[::3])
    spanning = generator.uniform(-155, 130, bases.size) / np.log2(bases)
    special_bases, special_exponents = np.reshape(np.meshgrid(SPECIAL, SPECIAL), (2, -1))
    x = np.concatenate([special_bases, bases, -bases]).astype("float32")
    y = np.concatenate([special_exponents, spanning, spanning.round()]).astype("float32")
    got = mapped(hopper, lambda a, b: a**b, x, y)
    assert_within(3, got, np.power(x.astype("float64"), y.astype("float64")))


@pytest.mark.parametrize("function", [lambda x: x**3, lambda x: x**-7, lambda x: 10**x])
def test_either_side_of_a_power_can_be_a_literal(hopper, function):
    x = np.linspace(-30, 30, 1001, dtype="float32")
    assert_within(3, mapped(hopper, function, x), function(x.astype("float64")))


@pytest.mark.parametrize("exponent", [0, 1, 13])
def test_an_integers_power_is_exact(hopper, exponent):
    x = np.arange(-20, 21, dtype="int64")
    np.testing.assert_array_equal(mapped(hopper, lambda a: a**exponent, x), x**exponent)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64"])
def test_floats_are_classified(hopper, dtype):
    x = np.array(SPECIAL).astype(numpy_dtype(dtype))
    np.testing.assert_array_equal(mapped(hopper, T.isnan, x, result="bool"), np.isnan(x))
    np.testing.assert_array_equal(mapped(hopper, T.isinf, x, result="bool"), np.isinf(x))


@pytest.mark.parametrize("dtype", ["int8", "uint16", "int32", "int64"])
def test_bits_are_counted_within_the_types_own_width(hopper, dtype):
    x = np.array([0, -1, *(3**i for i in range(39))]).astype(dtype)
    width = 8 * x.itemsize
    words = [int(each) % 2**width for each in x]
    assert mapped(hopper, T.popcount, x).tolist() == [word.bit_count() for word in words]
    assert mapped(hopper, T.clz, x).tolist() == [width - word.bit_length() for word in words]


def test_a_vector_is_taken_lane_by_lane(hopper):
    x = np.linspace(-3, 3, 64, dtype="float32")
    second = mapped(hopper, lambda a: T.tanh(T.vector(a, 2 * a))[1], x)
    assert_within(2, second, np.tanh(2 * x.astype("float64")))


@pytest.mark.parametrize(
    ("function", "dtype", "cause"),
    [
        (T.tanh, "int32", "tanh is not available for int32"),
        (T.clz, "float32", "counted in integers"),
        (lambda x: 2**x, "int32", "exponent must be a compile-time integer"),
    ],
)
def test_a_type_that_a_function_lacks_is_refused(function, dtype, cause):
    with pytest.raises(ww.CompileError, match=cause):
        mapped(None, function, np.ones(1, dtype))
