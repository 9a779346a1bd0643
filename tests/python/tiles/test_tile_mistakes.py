"""A tile operation that could only be lowered wrongly is refused, with a remedy."""

from __future__ import annotations

import numpy as np
import pytest

import warpwright as ww
from warpwright import lang as T
from warpwright.lang import tile as Tx


@T.jit
def perform(A: T.Buffer((8, 32)), operation: T.constexpr):
    T.device_entry()
    T.cta_id_in_cluster([2])
    T.thread_id([32])
    tile = T.alloc_shared((2, 8, 32), align=128)
    bar = T.alloc_shared(1, "uint64")
    operation(A, tile, bar.data)


def refusal_of(operation):
    with pytest.raises(ww.CompileError) as caught:
        ww.compile(perform.specialize(operation=operation), "sm_100a")
    return caught.value


@pytest.mark.parametrize(
    ("rule", "option", "value"),
    [
        ("ldgsts", "use_tma_reduce", "add"),
        ("ldgsts", "remote_cta_id", 1),
        ("tma", "remote_cta_id", 1),
        ("dsmem", "use_tma_reduce", "add"),
        ("dsmem", "cta_mask", 3),
    ],
)
def test_a_copy_never_drops_an_option_that_changes_its_meaning(rule, option, value):
    def copy(A, tile, bar):
        needed = {"ldgsts": {}, "tma": {"mbar": bar}, "dsmem": {"mbar": bar, "remote_cta_id": 1}}
        Tx.copy_async(tile[0], tile[1] if rule == "dsmem" else A, **needed[rule], **{option: value})

    assert refusal_of(copy).cause == f"this copy is made by '{rule}', which takes no {option}="


@pytest.mark.parametrize(
    "operation",
    [
        lambda A, *_: Tx.copy(A[1:8], A[0:7]),
        lambda A, *_: Tx.add(A[:, 0:31], 1, A[:, 1:32]),
        lambda A, *_: Tx.sub(A, A, A[:, 0:1]),
        lambda _, tile, bar: Tx.sum(tile[0, :, 0], tile[0, :, 0:8], axes=0),
    ],
)
def test_a_result_in_memory_may_not_overwrite_what_is_still_to_be_read(operation):
    assert "which overlaps it" in refusal_of(operation).cause


def test_a_result_in_memory_may_be_its_own_source_or_lie_beside_one(hopper):
    @T.prim_func
    def kernel(A: T.Buffer((8,), "int32")):
        T.device_entry()
        T.thread_id([1])
        Tx.add(A[0:4], A[0:4], A[4:8])

    a = np.arange(8, dtype="int32")
    hopper(kernel, a)
    assert a.tolist() == [4, 6, 8, 10, 4, 5, 6, 7]


@pytest.mark.parametrize(
    ("operation", "cause", "fix"),
    [
        (lambda A, t, _: Tx.sum(t[0, 0], A), "does not give the 32 tile", "tile of tile 8, or"),
        (lambda A, t, _: Tx.max(t[0, 0], A, axes=(0, 1)), "does not give", "one element"),
        (lambda A, t, _: Tx.add(t[0], A, A[0:4]), "does not broadcast", "their last dimension"),
        (lambda A, t, _: Tx.gemm_async(A, t, t), "must be a matrix", "tile[stage]"),
        (lambda A, t, _: Tx.wg.copy(t[0], A), "takes 128 threads", "a narrower scope"),
    ],
)
def test_a_wrong_shape_comes_with_a_fix(operation, cause, fix):
    refusal = refusal_of(operation)
    assert cause in refusal.cause
    assert fix in refusal.fix


def test_a_signature_that_no_call_could_meet_is_refused_where_it_is_declared():
    def nine_dimensions(A: T.Buffer((1,) * 9)):
        T.device_entry()
        T.thread_id([1])

    def padded_halves(A: T.Buffer((8, 64), "float16")):
        T.tensor_map(A, extents=[64, 8], byte_strides=[128], box=[64, 8], padded=True)
        T.device_entry()
        T.thread_id([1])

    for function, cause in [(nine_dimensions, "at most 8"), (padded_halves, "4-bit elements")]:
        with pytest.raises(ww.CompileError, match=cause):
            ww.compile(T.prim_func(function), "sm_100a")
