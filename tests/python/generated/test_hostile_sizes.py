"""A kernel past one of the compiler's limits is refused, and one well within them compiles."""

import hostile_programs as programs
import numpy as np
import pytest
from from_text import define

import warpwright as ww

TOO_LARGE = [
    (programs.elif_chain, 1100, "more than 1024 arms"),
    (programs.doubling_calls, 40, "descend calls itself more than"),
    (programs.nested_blocks, 500, "nested more than"),
    (programs.long_sum, 1000, "nested too deeply|operations deep"),
    (programs.long_condition, 1000, "operations deep"),
    (programs.doubling_expression, 500, "operations deep"),
    (programs.unrolled, 10**9, "unrolls to more than"),
    (programs.nested_unrolls, 10**9, "unrolls to more than"),
    (programs.register_tile, 10**9, "bytes that a thread can have"),
    (programs.shared_array, 10**9, "4000000000 bytes of shared memory"),
]
WITHIN_LIMITS = [
    (programs.elif_chain, 300),
    (programs.doubling_calls, 8),
    (programs.nested_blocks, 20),
    (programs.long_sum, 200),
    (programs.long_condition, 200),
    (programs.doubling_lets, 100),
    (programs.views, 500),
    (programs.many_dimensions, 500),
    (programs.large_copy, 10**9),
]


@pytest.mark.parametrize(("program", "size", "cause"), TOO_LARGE)
def test_a_kernel_past_a_limit_is_refused_at_a_line(program, size, cause):
    with pytest.raises(ww.CompileError, match=cause) as caught:
        ww.compile(define(program(size)), "sm_90a")
    assert caught.value.file.startswith("<generated")


@pytest.mark.parametrize(("program", "size"), WITHIN_LIMITS)
def test_a_large_kernel_within_the_limits_assembles(program, size):
    assert ww.compile(define(program(size)), "sm_90a").cubin


def test_a_kernel_with_too_many_loops_for_llvms_optimiser_is_still_right():
    body = "for j in T.unroll(410):\n for i in range(x):\n  if i == 2: break\n  A[tx] += i + j"
    sums = np.zeros(128, "int32")
    ww.compile(define(programs.kernel(body)), "sm_90a")(sums, 5)
    assert (sums == 410**2).all()
