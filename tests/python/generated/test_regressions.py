"""The smallest form of each fault that a generator has found, unless ../language tests it."""

import hostile_programs
import numpy as np
import pytest
from from_text import define

import warpwright as ww
from warpwright import lang as T


@pytest.mark.parametrize(
    ("dtype", "count_dtype", "count"), [("int8", "int32", 256), ("int32", "int64", 2**32 + 1)]
)
def test_a_shift_count_is_not_cut_to_the_width_of_what_it_shifts(run, dtype, count_dtype, count):
    @T.prim_func
    def kernel(A: T.Buffer((3,), dtype), counts: T.Buffer((1,), count_dtype)):
        T.device_entry()
        T.thread_id([1])
        A[0] <<= counts[0]
        A[1] >>= counts[0]
        A[2] >>= counts[0]

    a = np.array([5, 5, -5], dtype)
    run(kernel, a, np.array([count], count_dtype))
    assert a.tolist() == [0, 0, -1]


def refusal(body):
    with pytest.raises(ww.CompileError) as caught:
        ww.compile(define(hostile_programs.kernel(body)), "sm_90a")
    assert body in str(caught.value)
    return caught.value


def test_a_constant_phase_is_zero_or_one():
    assert "phase" in refusal('T.ptx.mbarrier.try_wait(T.alloc_shared(1, "uint64").data, 2)').cause


@pytest.mark.parametrize(
    "body",
    [
        "A[0] = tx[0, 1]",
        "A[0] = T.vector(tx, x)[0:1]",
        "A.permute(None, 0)",
        "T.alloc_local((4,), align=2**32)",
        "T.tensor_map(A, extents=[8], byte_strides=[], box=[None])",
    ],
)
def test_an_argument_of_the_wrong_type_does_not_show_the_compilers_signatures(body):
    assert "incompatible" not in refusal(body).cause


def test_a_store_to_a_peer_moves_2_or_4_registers():
    s = 'T.alloc_shared(16, "uint64").data'
    assert "2 or 4" in refusal(f"T.ptx.st_async({s}, T.alloc_local(3), {s})").cause


def test_a_copy_to_a_peer_moves_multiples_of_16_bytes():
    s = 'T.alloc_shared(16, "uint64").data'
    assert "16" in refusal(f"T.ptx.cp_async.bulk.to_peer({s}, {s}, 1, {s})").cause
