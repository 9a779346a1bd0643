"""A kernel is compiled for the dtypes, alignments and divisibility of each call."""

from __future__ import annotations

import re

import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal

import warpwright as ww
from warpwright import lang as T
from warpwright.lang import tile as Tx


@T.jit
def scale(
    X: T.Buffer(("m", "n"), T.floating, strides=("down", "across")),
    Y: T.Buffer(("m", "n"), X.dtype),
    factor: T.float32,
    block: T.constexpr = 1024,
):
    T.device_entry()
    row, part = T.cta_id([X.shape[0], T.ceildiv(X.shape[1], block)])
    T.thread_id([64])
    columns = slice(part * block, part * block + block)
    Tx.cta.store(Y[row, columns], Tx.cta.load(X[row, columns]) * factor)


def widest_load(*arguments):
    forms = re.findall(
        r"ld\.global\S*?(?:\.v(\d))?\.[a-z]+(\d+)\s",
        ww.compile(scale, "sm_90a", like=arguments).ptx,
    )
    return max(int(lanes or 1) * int(bits) // 8 for lanes, bits in forms)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64"])
def test_any_float_dtype_is_taken(random, poisoned, dtype):
    x, y = random((2, 100), dtype), poisoned((2, 100), dtype)
    scale(x, y, 3)
    assert_array_equal(y.astype(int), 3 * x.astype(int))


VIEWS = {
    "whole": (lambda x: x, 16),
    "aligned part": (lambda x: x[:, 8:72], 16),
    "offset by 8 bytes": (lambda x: x[:, 4:68], 8),
    "offset by 2 bytes": (lambda x: x[:, 1:65], 2),
    "odd rows": (lambda x: x.reshape(-1)[:381].reshape(3, 127), 2),
    "one odd row": (lambda x: x[:1, :101], 16),
    "transposed": (lambda x: x.T, 2),
    "every other": (lambda x: x[:, ::2], 2),
    "repeated": (lambda x: np.broadcast_to(x[0], (5, 128)), 16),
}


@pytest.mark.parametrize("name", VIEWS)
def test_a_view_is_read_in_the_widest_accesses_that_suit_it(run, random, poisoned, name):
    view, width = VIEWS[name]
    x = view(random((3, 128), "float16"))
    y = poisoned(x.shape, "float16")
    run.as_called(scale, x, y, 2)
    assert_array_equal(y, 2 * x)
    assert widest_load(x, y, 2) == width


def test_one_kernel_takes_call_after_call(random, poisoned):
    for name in [*VIEWS, *reversed(VIEWS)]:
        x = VIEWS[name][0](random((3, 128), "float32"))
        y = poisoned(x.shape, "float32")
        scale(x, y, 2)
        assert_array_equal(y, 2 * x)
    scale(x[:0], y[:0], 2)
    scale(x[:, :0], y[:, :0], 2)


def test_sizes_with_the_same_factors_share_a_compilation(random):
    def compiled(n):
        x = random((3, n), "float16")
        return ww.compile(scale, "sm_90a", like=(x, x.copy(), 1))

    assert compiled(64) is compiled(4096)
    assert compiled(64).ptx == compiled(24).ptx != compiled(12).ptx
    with pytest.raises(ww.ArgumentError):
        compiled(64)(*random((2, 3, 12), "float16"), 1)


def test_dtypes_that_do_not_suit_are_refused(random):
    x = random((2, 8), "float16")
    with pytest.raises(ww.ArgumentError, match=r"Y.* has dtype float32, but needs float16"):
        scale(x, x.astype("float32"), 1)
    with pytest.raises(ww.ArgumentError, match=r"X.*int32.*float"):
        scale(x.astype("int32"), x.astype("int32"), 1)
    with pytest.raises(ww.ArgumentError, match="X needs a tensor"):
        scale([1.0], x, 1)
    with pytest.raises(ww.CompileError, match=r"specialize\(X="):
        ww.compile(scale, "sm_90a")
    assert ww.compile(scale.specialize(X="bfloat16"), "sm_90a").ptx


@pytest.mark.parametrize("target", ["sm_80", "sm_90a"])
def test_arguments_and_the_target_go_by_keyword(random, poisoned, target):
    x, y = random((2, 100), "float16"), poisoned((2, 100), "float16")
    with ww.record() as runs:
        scale(factor=2, Y=y, X=x, block=64, target=target)
    assert_array_equal(y, 2 * x)
    assert [run.target for run in runs] == [target]


@pytest.mark.parametrize(
    ("named", "complaint"),
    [({}, "factor"), ({"factor": 1, "X": None}, "X"), ({"factor": 1, "blok": 8}, "blok")],
)
def test_a_missing_repeated_or_unknown_keyword_is_named(random, named, complaint):
    with pytest.raises((TypeError, ww.ArgumentError), match=complaint):
        scale(*random((2, 2, 8), "float16"), **named)


DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]


def views(device):
    for dtype in torch.float16, torch.float32:
        x = torch.arange(256, dtype=dtype, device=device).reshape(2, 128)
        yield from (x, x[:, 1:66], x.T, x)


@pytest.mark.parametrize("device", DEVICES)
def test_a_tuned_kernel_is_specialised_too(device):
    tuned = ww.autotune(scale, {"block": [64, 512]})
    for x in views(device):
        y = torch.empty(x.shape, dtype=x.dtype, device=device)
        tuned(x, y, factor=2)
        assert torch.equal(y, 2 * x)


@pytest.mark.parametrize("device", DEVICES)
def test_so_is_an_operator(device):
    operator = ww.torch.operator(
        f"specialisation::scale_{device}", scale, outputs=lambda x, factor: x.new_empty(x.shape)
    )
    for x in views(device):
        assert torch.equal(operator(x, 2.0), 2 * x)
    traced = torch.compile(lambda x: operator(x, 2.0) + 1, backend="eager", fullgraph=True)
    assert torch.equal(traced(x), 2 * x + 1)
