"""An index that would wrap at a call's sizes is refused before anything runs."""

import numpy as np
import pytest

import warpwright as ww
from warpwright import lang as T

BLOCK = 3 * 2**26  # so that a few CTAs reach past 2^31, and touch only a few pages


@T.inline
def by_cta(x, cta, thread):
    i = cta * BLOCK + thread
    if i < x.shape[0]:
        x[i] = 7


@T.inline
def by_range(x, cta, thread):
    for i in range(cta * BLOCK + thread, x.shape[0], 2**40):
        x[i] = 7


@T.inline
def by_stride(x, cta, thread):
    i = thread
    while i < x.shape[0] and cta == 0:
        x[i] = 7
        i += BLOCK


@T.inline
def by_pointer(x, cta, thread):
    T.decl_buffer((32,), "uint8", x.data, elem_offset=cta * BLOCK)[thread] = 7


@T.inline
def by_slice(x, cta, thread):
    x[cta * BLOCK : cta * BLOCK + 32][thread] = 7


@T.inline
def by_bits(x, cta, thread):
    x[(cta * BLOCK & -32 | thread) ^ 1] = 7


@T.inline
def by_data(x, cta, thread):
    if cta == 0:
        x[T.int32(x[40]) * BLOCK + thread] = 7


@T.jit
def mark(x: T.Buffer(("n: int64",), "uint8"), how: T.constexpr, index: T.constexpr = T.int32):
    T.device_entry()
    how(x, index(T.cta_id([T.ceildiv(x.shape[0], BLOCK)])), index(T.thread_id([32])))


@pytest.mark.parametrize(
    "how", [by_cta, by_range, by_stride, by_pointer, by_slice, by_bits, by_data]
)
def test_an_int32_index_serves_only_the_sizes_that_it_reaches(how):
    small = np.zeros(BLOCK + 64, "uint8")
    mark(small, how=how)
    assert small[31] == 7
    large = np.zeros(11 * BLOCK + 64, "uint8")
    with pytest.raises(ww.ArgumentError, match=r"on line \d+ could wrap in int32; .*T.int64"):
        mark(large, how=how)
    assert large[31] == 0


@pytest.mark.parametrize("how", [by_cta, by_range, by_stride, by_pointer, by_slice, by_bits])
def test_an_int64_index_reaches_the_end(how):
    large = np.zeros(11 * BLOCK + 64, "uint8")
    mark(large, how=how, index=T.int64)
    assert large[11 * BLOCK + 31] == 7


def test_a_flat_index_into_a_large_matrix_is_refused():
    @T.prim_func
    def kernel(x: T.Buffer(("m", "n"), "uint8"), step: T.int32):
        T.device_entry()
        m, n = x.shape
        i = T.cta_id([16]) * step + T.thread_id([32])
        if i < m * n:
            x[i // n, i % n] = 7

    kernel(np.zeros((2**15, 2**15), "uint8"), 2**26)
    for shape, step in [((2**16, 2**16), 1), ((4, 4), 2**28), ((4, 4), -(2**28))]:
        with pytest.raises(ww.ArgumentError, match="could wrap"):
            kernel(np.zeros(shape, "uint8"), step)


def test_constant_sizes_are_refused_at_the_line():
    @T.prim_func
    def kernel(x: T.Buffer((2**32,), "uint8")):
        T.device_entry()
        x[T.cta_id([16]) * 2**28 + T.thread_id([32])] = 7

    with pytest.raises(ww.CompileError, match=r"(?s)would wrap.*T.cta_id.*T.int64"):
        ww.compile(kernel)


def test_a_hash_may_wrap():
    @T.prim_func
    def kernel(x: T.Buffer(("n",), "int32"), y: T.Buffer(("n",), "int32")):
        T.device_entry()
        n = x.shape[0]
        i = T.cta_id([T.ceildiv(n, 32)]) * 32 + T.thread_id([32])
        if i < n:
            y[i] = x[(i * 1103515245 + 12345) % n]

    x, y = np.arange(100, dtype="int32"), np.zeros(100, "int32")
    kernel(x, y)
    assert (y == (x * np.int32(1103515245) + 12345) % 100).all()


def test_nbytes_does_not_wrap():
    @T.prim_func
    def kernel(x: T.Buffer(("m", "n"), "int16"), out: T.Buffer((1,), "int64")):
        T.device_entry()
        out[T.thread_id([1])] = x.nbytes

    x, out = np.zeros((70_000, 20_000), "int16"), np.zeros(1, "int64")
    kernel(x, out)
    assert out[0] == x.nbytes
