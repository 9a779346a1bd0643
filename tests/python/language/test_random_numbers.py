"""T.philox, T.rand and T.randn."""

from __future__ import annotations

import math

import numpy as np
import pytest

import warpwright as ww
from warpwright import lang as T
from warpwright.lang import tile as Tx


def philox(seed, counter):
    key, state = [seed % 2**32, seed >> 32], [counter >> 32 * i & 0xFFFFFFFF for i in range(4)]
    for _ in range(10):
        (a, b), (c, d) = divmod(state[0] * 0xD2511F53, 2**32), divmod(state[2] * 0xCD9E8D57, 2**32)
        state = [c ^ state[1] ^ key[0], d, a ^ state[3] ^ key[1], b]
        key = [(key[0] + 0x9E3779B9) % 2**32, (key[1] + 0xBB67AE85) % 2**32]
    return state


@T.prim_func
def words(out: T.Buffer((3, 4), "uint32"), seed: T.uint64, low: T.uint64, high: T.uint64):
    T.device_entry()
    T.thread_id([1])
    out.vstore([0, 0], T.vector(*T.philox(seed, low, high)))
    out.vstore([1, 0], T.vector(*T.philox(T.uint32(seed), T.int32(low), 7)))
    out.vstore([2, 0], T.vector(*T.philox(2**40 + 1, 2**33, -1)))


@pytest.mark.parametrize(
    ("ones", "known"),  # the answers that its authors publish
    [
        (0, [0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8]),
        (2**64 - 1, [0x408F276D, 0x41C83B0E, 0xA20BC7C6, 0x6D5451FD]),
    ],
)
def test_counters_fill_the_words_from_the_lowest(hopper, ones, known):
    out = np.zeros((3, 4), "uint32")
    hopper(words, out, ones, ones, ones)
    assert out[0].tolist() == known
    assert out[1].tolist() == philox(ones >> 32, 7 << 32 | ones >> 32)
    assert out[2].tolist() == philox(2**40 + 1, 0xFFFFFFFF << 64 | 2**33)


@T.jit
def noise(out: T.Buffer((2, 100, 100)), seed: T.int32, threads: T.constexpr):
    T.device_entry()
    T.thread_id([threads])
    rows, columns = Tx.cta.arange(100)[:, None], Tx.cta.arange(100)
    Tx.cta.store(out[0], T.rand(seed, columns, rows))
    Tx.cta.store(out[1], T.randn(seed, columns, rows))


def test_tiles_are_drawn_from_their_distributions_whoever_holds_them(hopper):
    first, second = np.zeros((2, 2, 100, 100), "float32")
    hopper(noise.specialize(threads=1024), first, 3)
    hopper(noise.specialize(threads=800), second, 3)
    assert (first == second).all()
    assert first[0, 2, 5] == (philox(3, 2 << 32 | 5)[0] >> 8) / 2**24

    # Kolmogorov's test, at the 1% level.
    uniform, normal = np.sort(first.reshape(2, -1))
    for quantiles in uniform, [(1 + math.erf(x / 2**0.5)) / 2 for x in normal]:
        assert abs(quantiles - np.linspace(0, 1, 10_000)).max() < 1.63 / 100


@pytest.mark.parametrize(
    ("counters", "cause"),
    [((), "take 0 bits"), ((2**40, 2**40, 1), "take 160 bits"), ((0.5,), "0.5 is not")],
)
def test_counters_are_up_to_four_words_of_integers(counters, cause):
    def kernel(out: T.Buffer(1)):
        T.device_entry()
        out[T.thread_id([1])] = T.rand(1, *counters)

    with pytest.raises(ww.CompileError, match=cause):
        T.prim_func(kernel)
