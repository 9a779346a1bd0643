"""Arithmetic means what it does in Python and NumPy, at compile time and at run time."""

from __future__ import annotations

import operator
from itertools import product

import numpy as np
import pytest

import warpwright as ww
from warpwright import lang as T
from warpwright._base.dtypes import BITS, numpy_dtype

INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
FLOATS = ["float16", "bfloat16", "float32", "float64"]


@T.jit
def table(
    a: T.Buffer(("n",), dtype),
    b: T.Buffer(("n",), dtype),
    out: T.Buffer((len(functions), "n"), result or dtype),
    functions: T.constexpr,
    dtype: T.constexpr,
    result: T.constexpr = None,
):
    T.device_entry()
    i = T.cta_id([T.ceildiv(a.shape[0], 128)]) * 128 + T.thread_id([128])
    if i < a.shape[0]:
        for row, function in T.static(enumerate(functions)):
            out[row, i] = function(a[i], b[i])


def evaluate(run, functions, a, b, result=None):
    out = np.zeros((len(functions), len(a)), numpy_dtype(result or a.dtype))
    run(table.specialize(functions=tuple(functions), dtype=a.dtype.name, result=result), a, b, out)
    return out


def edges(dtype):
    limits = np.iinfo(dtype)
    near = (limits.min, limits.min + 1, -7, -2, -1, 0, 1, 2, 3, 7, 8, 33, 64, 100, limits.max)
    return sorted({value for value in near if value >= limits.min})


def wrapped(values, dtype):
    return np.array([value % 2 ** BITS[dtype] for value in values], "uint64").astype(dtype)


EXACT = [
    operator.add,
    operator.sub,
    operator.mul,
    operator.floordiv,
    operator.mod,
    operator.and_,
    operator.or_,
    operator.xor,
    operator.lt,
    operator.ge,
    operator.ne,
    T.truncdiv,
    T.truncmod,
    T.ceildiv,
    T.min,
    T.max,
    lambda a, b: a << (b & 127),
    lambda a, b: a >> (b & 127),
    lambda a, b: abs(a) + ~b - -a,
]


@pytest.mark.parametrize("dtype", INTEGERS)
def test_integers_are_pythons_wrapped_to_their_width(run, dtype):
    pairs = [
        (a, b)
        for a, b in product(edges(dtype), repeat=2)
        if b != 0 and (a, b) != (np.iinfo(dtype).min, -1)
    ]
    out = evaluate(run, EXACT, *(np.array(each, dtype) for each in zip(*pairs, strict=True)))
    for row, function in zip(out, EXACT, strict=True):
        np.testing.assert_array_equal(
            row, wrapped([function(*pair) for pair in pairs], dtype), str(function)
        )


@pytest.mark.parametrize("dtype", ["int8", "int32", "int64", "uint32"])
def test_dividing_by_a_constant_rounds_down(run, dtype):
    divisors = [1, 2, 3, 8, 100] + ([] if dtype[0] == "u" else [-2, -7])
    functions = [
        lambda a, _, op=op, d=d: op(a, d)
        for d in divisors
        for op in (operator.floordiv, operator.mod, T.ceildiv)
    ]
    a = np.array(edges(dtype), dtype)
    for row, function in zip(evaluate(run, functions, a, a), functions, strict=True):
        np.testing.assert_array_equal(row, wrapped([function(int(x), 0) for x in a], dtype))


def test_a_wide_count_shifts_a_narrow_value_out(run):
    a, count = np.full(4, 3, "int64"), np.array([1, 8, 256, 2**32], "int64")
    functions = [lambda a, n: T.uint8(a) << n, lambda a, n: 1 << T.uint8(a * 3)]
    assert evaluate(run, functions, a, count).tolist() == [[6, 0, 0, 0], [512] * 4]


def test_signed_and_unsigned_values_are_ordered_by_value(run):
    a = np.array([-1, 9], "int32")
    functions = [lambda a, _: T.uint32(5) < a, lambda a, _: T.min(T.uint32(5), a)]
    assert evaluate(run, functions, a, a).tolist() == [[0, 1], [-1, 5]]


@pytest.mark.parametrize("dtype", ["int8", "int16", "int32"])
def test_the_least_integer_is_its_own_negation_even_when_widened(run, dtype):
    functions = [
        lambda a, _: -a,
        lambda a, _: abs(a),
        lambda a, _: T.truncdiv(a, -1),
        operator.floordiv,
    ]
    least = np.iinfo(dtype).min
    a, b = np.array([least, -5], dtype), np.array([-1, -1], dtype)
    assert evaluate(run, functions, a, b, "int64").tolist() == [[least, 5]] * 4


def test_constants_fold_to_what_the_gpu_would_compute(run):
    @T.prim_func
    def kernel(out: T.Buffer((6,), "int32")):
        T.device_entry()
        T.thread_id([1])
        out[0], out[1] = -7 // 2, -7 % 2
        out[2], out[3] = T.int32(-7) // 2, T.int32(-7) % 2
        out[4], out[5] = T.truncdiv(T.int32(-7), 2), T.int32(2**31 - 1) + 1

    out = np.zeros(6, "int32")
    run(kernel, out)
    assert out.tolist() == [-4, 1, -4, 1, -3, -(2**31)]


@pytest.mark.parametrize("dtype", FLOATS)
def test_floats_round_each_operation_as_ieee_754_says(run, dtype):
    functions = {
        operator.add: np.add,
        operator.sub: np.subtract,
        operator.mul: np.multiply,
        operator.truediv: np.divide,
        operator.le: np.less_equal,
        operator.ne: np.not_equal,
        T.min: np.fmin,
        T.max: np.fmax,
        (lambda a, b: a * b + a): lambda a, b: a * b + a,
        (lambda a, b: T.sqrt(abs(a))): lambda a, b: np.sqrt(abs(a)),
        (lambda a, b: T.floor(a) - T.ceil(b)): lambda a, b: np.floor(a) - np.ceil(b),
        (lambda a, b: -T.round(a)): lambda a, b: -np.rint(a),
    }
    special = [0, 0.5, 1.5, 2.5, -1, np.inf, -np.inf, np.nan]
    pairs = [*product(special, repeat=2), *np.random.default_rng(0).normal(0, 9, (300, 2))]
    a, b = (np.array(each).astype(numpy_dtype(dtype)) for each in zip(*pairs, strict=True))
    with np.errstate(all="ignore"):
        for row, meaning in zip(evaluate(run, functions, a, b), functions.values(), strict=True):
            np.testing.assert_array_equal(
                row.astype("float64"), meaning(a, b).astype("float64"), str(meaning)
            )


@pytest.mark.parametrize(
    ("function", "meaning", "ulps"),
    [(T.exp, np.exp, 3), (T.exp2, np.exp2, 2), (T.log, np.log, 3), (T.log2, np.log2, 3)],
)
def test_exponentials_and_logarithms_hold_over_the_whole_range(run, function, meaning, ulps):
    generator = np.random.default_rng(0)
    parts = [
        generator.integers(0, 2**32, 20_000, "uint32").view("float32"),
        generator.uniform(-150, 130, 20_000),
        1 + generator.normal(0, 1, 20_000) * 10.0 ** generator.integers(-7, 0, 20_000),
        [0, -0.0, 1, np.inf, -np.inf, 1e-45, 88.72, 88.73],
    ]
    with np.errstate(all="ignore"):
        x = np.concatenate(parts).astype("float32")
        expected = meaning(x.astype("float64")).astype("float32")
    [out] = evaluate(run, [lambda a, _: function(a)], x, x)
    np.testing.assert_array_equal(np.isnan(out), np.isnan(expected))
    np.testing.assert_array_max_ulp(out[~np.isnan(out)], expected[~np.isnan(out)], ulps)


@pytest.mark.parametrize("source", ["bool", "int8", "uint16", "int32", "uint64", *FLOATS])
def test_conversions_agree_with_numpy(run, source):
    values = np.array([0, 1, 2.5, 3.5, 77.7, 126] + ([] if source[0] == "u" else [-0.9, -100.5]))
    a = values.astype(numpy_dtype(source))
    results = ["bool", "int8", "int16", "int64", *FLOATS]
    out = evaluate(run, [lambda x, _, to=to: T.cast(x, to) for to in results], a, a, "float64")
    for row, to in zip(out, results, strict=True):
        np.testing.assert_array_equal(
            row, a.astype("float64").astype(numpy_dtype(to)).astype("float64"), to
        )


def test_a_literal_takes_the_type_beside_it_and_mixed_types_widen():
    @T.prim_func
    def kernel(h: T.float16, u: T.uint8, i: T.int32, wide: T.int64, flag: T.bool):
        T.device_entry()
        T.thread_id([1])
        types = [(h * 2).dtype, (u + 1).dtype, (i * 0.5).dtype, (i + wide).dtype, (h + i).dtype]
        assert types == ["float16", "uint8", "float32", "int64", "float16"]
        assert [(flag + flag).dtype, (u << i).dtype, (i < wide).dtype] == ["int32", "uint8", "bool"]

    assert ww.compile(kernel, "sm_80").name == "kernel"


def test_vectors_compute_lane_by_lane(run):
    @T.prim_func
    def kernel(a: T.Buffer((8,), "float16"), out: T.Buffer((8,), "float32")):
        T.device_entry()
        T.thread_id([1])
        v: T.float16x4 = a.vload([4], "float16x4")
        out.vstore([0], T.cast(v * v + 1, "float32x4"))
        out[4] = T.vector(v[3], v[0]) - 0.5
        out[6] = T.reinterpret("uint64", v) >> 48

    a, out = np.arange(8, dtype="float16"), np.zeros(8, "float32")
    run(kernel, a, out)
    assert out.tolist() == [17, 26, 37, 50, 6.5, 3.5, a.view("uint16")[7], 0]


def test_inline_ptx_takes_its_register_classes_from_the_types(run):
    def functions(a, _):
        count = T.ptx.inline("popc.b32 %0, %1;", a, return_type="uint32")
        lane = T.ptx.inline(
            "{ .reg .b32 $t; mov.u32 $t, %%laneid; mov.b32 %0, $t; }", return_type="int32"
        )
        return count * 100 + T.uint32(lane)

    a = np.array([0, 7, 2**32 - 1], "uint32")
    assert evaluate(run, [functions], a, a).tolist() == [[0, 301, 3202]]


@pytest.mark.gpu
def test_offsets_past_two_to_the_31_reach_the_tail():
    import torch

    @T.prim_func
    def fill(out: T.Buffer(("rows", 256), "uint8")):
        T.device_entry()
        out[T.cta_id([out.shape[0]]), T.thread_id([256])] = 7

    out = torch.zeros(2**23 + 1, 256, dtype=torch.uint8, device="cuda")
    fill(out)
    assert out.min() == 7


@pytest.mark.parametrize("source", ["float16", "bfloat16", "float32", "float64", "int64", "uint64"])
def test_a_conversion_gives_the_same_whether_or_not_it_is_folded(hopper, source):
    values = [0, 1, 129, 257, 2049, 65_519, 2**24 + 1, 2**31, 2**32 + 2**8 + 1, 2**53 + 2**29 + 1]
    values += [] if source == "uint64" else [-1, -129, -(2**31) - 1, -(2**63)]
    values += [0.5, -0.9, 255.9, 1e30, -1e30, 1e-40, np.inf, -np.inf, np.nan] * ("float" in source)
    integers = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
    targets = [*integers, "bool", "float16", "bfloat16", "float32", "float8_e4m3fn"]
    with np.errstate(over="ignore"):
        given = np.array(values, "float64" if "float" in source else source).astype(source)
    constants = given.astype("float64").tolist() if "float" in source else values

    def bits(value):
        is_float = "float" in value.dtype
        return T.reinterpret("int32", T.float32(value)) if is_float else T.int64(value)

    @T.prim_func
    def kernel(x: T.Buffer(given.shape, source), y: T.Buffer((2, len(values), 13), "int64")):
        T.device_entry()
        T.thread_id([1])
        for j, target in T.static(enumerate(targets)):
            for i, constant in T.static(enumerate(constants)):
                y[0, i, j] = bits(T.cast(T.cast(constant, source), target))
            for i in range(len(values)):
                y[1, i, j] = bits(T.cast(x[i], target))

    y = np.zeros((2, len(values), 13), "int64")
    hopper(kernel, given, y)
    y[:, given != given, 9:] = 0  # which NaN is left open
    np.testing.assert_array_equal(y[0], y[1])


def test_a_float_literal_becomes_an_integer_without_rounding_first(hopper):
    @T.prim_func
    def kernel(y: T.Buffer((3,), "int64")):
        T.device_entry()
        T.thread_id([1])
        y[0], y[1], y[2] = T.int32(16_777_217.5), T.int64(-1e10 - 1), T.int32(1e10)

    hopper(kernel, y := np.zeros(3, "int64"))
    assert y.tolist() == [16_777_217, -(10**10) - 1, 2**31 - 1]
