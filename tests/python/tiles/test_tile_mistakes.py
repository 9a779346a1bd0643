"""A tile operation that could only be lowered wrongly is refused, with a remedy."""

from __future__ import annotations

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
        ("dsmem", "cache_hint", "evict_last"),
        ("ldgsts", "cta_group", 2),
    ],
)
def test_a_copy_never_drops_an_option_that_changes_its_meaning(rule, option, value):
    def copy(A, tile, bar):
        needed = {"ldgsts": {}, "tma": {"mbar": bar}, "dsmem": {"mbar": bar, "remote_cta_id": 1}}
        Tx.copy_async(tile[0], tile[1] if rule == "dsmem" else A, **needed[rule], **{option: value})

    assert refusal_of(copy).cause == f"this copy is made by '{rule}', which takes no {option}="


@pytest.mark.parametrize(
    ("operation", "cause"),
    [
        (lambda whole, A: Tx.mul(whole, A, 2), "fractions of A"),
        (lambda whole, A: Tx.fill(whole, A), "fractions of A"),
        (lambda whole, A: Tx.exp(whole, A), "fractions of A"),
        (lambda whole, A: Tx.sum(whole[:, 0], A), "fractions of A"),
        (lambda whole, A: Tx.max(T.alloc_local(8, "bool"), A), "fractions of A"),
        (lambda whole, A: Tx.mul(whole, whole, 0.5), "fraction of"),
        (lambda whole, A: Tx.add(whole, whole, A[0, 0]), "fraction of"),
        (lambda whole, A: Tx.fill(whole, float("-inf")), "fraction of"),
        (lambda whole, A: Tx.copy(whole[0], whole[1], fill=0.5), "fraction of"),
        (lambda whole, A: Tx.maximum(whole, whole, -1), "-1 does not fit in uint8"),
        (lambda whole, A: Tx.fill(whole, 256.0), "256 does not fit in uint8"),
    ],
)
def test_only_a_cast_loses_part_of_a_value(operation, cause):
    assert cause in refusal_of(lambda A, *_: operation(T.alloc_shared((8, 32), "uint8"), A)).cause


def test_a_tile_that_its_scope_shares_needs_all_of_its_threads():
    @T.prim_func
    def kernel(A: T.Buffer((256,))):
        T.device_entry()
        with T.role("first"):
            Tx.cta.copy(T.alloc_shared(256), A)
        with T.role("second"):
            pass

    with pytest.raises(ww.CompileError, match="shared by 64 threads, but at most 32 get here"):
        ww.compile(kernel, "sm_90a")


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
