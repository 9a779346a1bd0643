"""A loop that cannot end is named soon, and one that only takes long is left alone."""

import numpy as np
import pytest
from snippets import assert_clean, assert_names, compiled, findings

import warpwright as ww

START = "j = 0\ntotal = 0.0\n"
END = "\ny[0, me % 32] = total"

ENDLESS = {
    "no step": "while j < n:\n total += x[0, j]",
    "with a store and a barrier": "while j < n:\n y[1 + me // 32, me % 32] += 1\n"
    " T.cuda.cta_sync()",
    "with an inner loop": "while j < n:\n for k in range(n):\n  total += x[0, k]",
    "as the inner loop": "for k in range(n):\n while j < n:\n  total += x[0, k]",
    "with a branch on what changes": "while j < n:\n total += 1\n if T.int32(total) % 3 == 0:\n"
    "  y[1 + me // 32, me % 32] = total",
    "a step that continue skips": "while j < n:\n total += 1\n if j == 5:\n  continue\n j += 1",
    "a step that wraps round": "while j < n:\n total += 1\n j = (j + 1) % 7",
    "a sentinel in an input": "while x[0, j] != 0:\n y[1 + me // 32, me % 32] += 1",
    "one lane": "while j < n:\n total += 1\n j += T.int32(me != 37)",
}


@pytest.mark.parametrize("case", ENDLESS)
def test_a_loop_whose_exit_cannot_change_is_named_long_before_the_budget(case):
    kernel = compiled(START + ENDLESS[case] + END, threads=64)
    found = findings(kernel, 20, instruction_budget=300_000, ignore=["data-race"])
    assert_names(found, "endless-loop", "this loop never ends")


LONG = {
    "a counter": "while j < n:\n j += 1\n total += 1",
    "a step under a changing test": "while j == 0:\n total += 1\n if total > n:\n  j = 1",
    "a break": "while True:\n total += 1\n if total > n:\n  break",
    "a counter in shared memory": "s = T.alloc_shared((1,))\nif me == 0:\n s[0] = 0.0\n"
    "T.cuda.cta_sync()\nwhile s[0] == 0:\n T.cuda.cta_sync()\n total += 1\n"
    " if me == 63 and total > n:\n  s[0] = 1.0\n T.cuda.cta_sync()",
    "the same inner loop again": "for k in range(n // 8):\n j = 0\n while x[0, 0] * 8 > j:\n"
    "  j += 1\n  total += j",
    "a vote": "while T.ptx.any_sync(T.ALL_LANES, j < n):\n"
    " j += 1 if me % 32 == 0 else n - j\n total += 1",
}


@pytest.mark.parametrize("case", LONG)
def test_a_long_loop_is_left_to_end(case):
    kernel = compiled(START + LONG[case] + "\ny[me // 32, me % 32] = total", threads=64)
    assert_clean(findings(kernel, 20_000))


POLL = """
T.cta_id([2])
flag = {flag}
for tries in range(n):
    if T.ptx.atom("add", flag.data, 0) != 0:
        break
"""
FLAGS = ["y", 'T.alloc_shared((1,), "int32")\nflag[0] = 0']


@pytest.mark.parametrize("flag", FLAGS, ids=["global", "shared"])
def test_a_poll_that_gives_up_by_itself_is_no_deadlock(flag):
    parameters = 'y: T.Buffer((1,), "int32"), n: T.int32'
    bounded = compiled(POLL.format(flag=flag), parameters=parameters, threads=1)
    assert bounded.simulate(np.zeros(1, "int32"), 20_000).completed

    endless = POLL.format(flag=flag).replace("for tries in range(n)", "while True")
    with pytest.raises(ww.KernelError, match="spins on"):
        compiled(endless, parameters=parameters, threads=1)(np.zeros(1, "int32"), 0)
