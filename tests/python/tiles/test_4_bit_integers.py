"""int4 and uint4: packed in pairs, read anywhere, and quick to convert."""

from __future__ import annotations

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import warpwright as ww
from warpwright import lang as T
from warpwright.lang import tile as Tx

LEAST = {"int4": -8, "uint4": 0}
each_kind = pytest.mark.parametrize("kind", LEAST)


def numbers(shape, kind):
    return np.random.default_rng(0).integers(16, size=shape) + LEAST[kind]


def packed(values):
    return (values[..., ::2] & 15 | (values[..., 1::2] & 15) << 4).astype("uint8")


@T.jit
def convert(
    X: T.Buffer(("m", "n"), source),
    Y: T.Buffer((32, 256), result),
    source: T.constexpr,
    result: T.constexpr,
    start: T.constexpr = 0,
):
    T.device_entry()
    T.thread_id([128])
    Tx.cta.store(Y, Tx.cta.load(X[0:32, start : start + 256], fill=3, dtype=result))


@each_kind
@pytest.mark.parametrize("to", ["float16", "bfloat16", "float32", "int8", "float8_e4m3fn"])
def test_every_value_converts(hopper, poisoned, kind, to):
    x, y = numbers((32, 256), kind), poisoned((32, 256), to)
    hopper(convert.specialize(source=kind, result=to), packed(x), y)
    assert_array_equal(y.astype("float32"), x)


@each_kind
@pytest.mark.parametrize(("columns", "start"), [(250, 0), (224, 0), (256, 3), (256, 6)])
def test_a_tile_may_start_within_a_byte_and_pass_the_edges(hopper, poisoned, kind, columns, start):
    x, y = numbers((30, columns), kind), poisoned((32, 256), "float16")
    hopper(convert.specialize(source=kind, result="float16", start=start), packed(x), y)
    assert_array_equal(y, np.pad(x, (0, 64), constant_values=3)[:32, start : start + 256])


@each_kind
def test_floats_saturate_and_integers_wrap(hopper, kind):
    x, y = np.resize(np.arange(-20, 20, 0.25), (32, 256)), np.zeros((32, 128), "uint8")
    hopper(convert.specialize(source="float32", result=kind), x.astype("float32"), y)
    assert_array_equal(y, packed(x.astype(int).clip(LEAST[kind], LEAST[kind] + 15)))
    hopper(convert.specialize(source="int32", result=kind), x.astype("int32"), y)
    assert_array_equal(y, packed(x.astype(int)))


@pytest.mark.parametrize("to", ["float16", "bfloat16"])
def test_a_word_is_unpacked_by_logic_from_one_wide_load(to):
    @T.prim_func
    def kernel(X: T.Buffer((128, 32), "int4"), Y: T.Buffer((128, 32), to)):
        T.device_entry()
        T.thread_id([128])
        Tx.cta.store(Y, Tx.cta.load(X, dtype=to))

    compiled = ww.compile(kernel, "sm_90a")
    assert compiled.ptx.count("ld.global") == 1
    assert compiled.ptx.count("lop3") == 16
    assert "I2F" not in compiled.sass
    assert "local" not in compiled.ptx


@each_kind
def test_a_thread_reads_one_by_its_index(hopper, kind):
    @T.prim_func
    def kernel(X: T.Buffer((64,), kind), Y: T.Buffer((64,), "int32")):
        T.device_entry()
        i = T.thread_id([64])
        chosen = X[63 - i]
        if i == 5:
            chosen = T.cast(7, kind)
        Y[i] = T.int32(chosen)

    x, y = numbers(64, kind), np.zeros(64, "int32")
    hopper(kernel, packed(x), y)
    assert_array_equal(y, np.where(np.arange(64) == 5, 7, x[::-1]))


@T.jit
def quantized_product(
    A: T.Buffer(("M", "K"), "float16"),
    Q: T.Buffer(("N", "K"), "uint4"),
    S: T.Buffer(("N", "G"), "float16"),
    Z: T.Buffer(("N", "G"), "uint4"),
    D: T.Buffer(("M", "N"), "float32"),
    weights_first: T.constexpr,
):
    T.device_entry()
    T.thread_id([128])
    total = Tx.cta.zeros((64, 64))
    for g in T.pipelined(S.shape[1], stages=3):
        a = Tx.cta.load(A[0:64, g * 128 : g * 128 + 128])
        q = Tx.cta.load(Q[0:64, g * 128 : g * 128 + 128], dtype="float16")
        zeros, scales = Tx.cta.load(Z[0:64, g], dtype="float16"), Tx.cta.load(S[0:64, g])
        w = (q - zeros[:, None]) * scales[:, None]
        total += w @ a.T if weights_first else a @ w.T
    Tx.cta.store(D[0:64, 0:64], total.T if weights_first else total)


@pytest.mark.parametrize("weights_first", [False, True])
def test_a_product_takes_scaled_weights(run, random, poisoned, weights_first):
    a, q, s = random((50, 512), "float16"), numbers((60, 512), "uint4"), random((60, 4), "float16")
    z, d = numbers((60, 4), "uint4"), poisoned((50, 60), "float32")
    kernel = quantized_product.specialize(weights_first=weights_first)
    assert "cp.async.bulk.tensor" in run(kernel, a, packed(q), s, packed(z), d).ptx
    assert_array_equal(d, a @ ((q - z.repeat(128, 1)) * s.repeat(128, 1)).T)


@pytest.mark.parametrize("other", ["uint8", "bfloat16", "int4"])
def test_an_operand_takes_the_others_type(hopper, random, other):
    @T.prim_func
    def kernel(A: T.Buffer((32, 64), other), B: T.Buffer((64, 32), "int4"), D: T.Buffer((32, 32))):
        T.device_entry()
        T.thread_id([64])
        Tx.cta.store(D, Tx.cta.load(A) @ Tx.cta.load(B))

    a, b, d = (
        numbers((32, 64), "int4") // 2 + 4,
        numbers((64, 32), "int4"),
        random((32, 32), "float32"),
    )
    hopper(kernel, packed(a) if other == "int4" else a.astype(other), packed(b), d)
    assert_array_equal(d, a @ b)


def test_one_cannot_be_written_alone_and_none_has_arithmetic():
    def writes(X: T.Buffer((64,), "uint4")):
        T.device_entry()
        X[T.thread_id([64])] = 1

    def adds(X: T.Buffer((64,), "uint4"), Y: T.Buffer((64,), "int32")):
        T.device_entry()
        i = T.thread_id([64])
        Y[i] = X[i] + 1

    with pytest.raises(ww.CompileError, match="shares its byte"):
        T.prim_func(writes)
    with pytest.raises(ww.CompileError, match="cannot take a uint4"):
        T.prim_func(adds)


def test_an_array_with_a_byte_for_each_value_is_refused(poisoned):
    x, y = np.zeros((32, 256), ml_dtypes.uint4), poisoned((32, 256), "float16")
    with pytest.raises(ww.ArgumentError, match="packed in pairs"):
        convert(x, y, source="uint4", result="float16")
