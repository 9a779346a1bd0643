"""A damaged kernel compiles, or is refused at a line of its own.

WARPWRIGHT_DAMAGED_KERNELS is the number of programs of each kind.
"""

import os

import pytest
from damaged_programs import TARGETS, damaged
from stray_calls import stray_call
from verdicts import verdicts

PROGRAMS = int(os.environ.get("WARPWRIGHT_DAMAGED_KERNELS", "150"))
BATCH = 150
ASSEMBLED_ONE_IN = 4
batches = pytest.mark.parametrize("first", range(0, PROGRAMS, BATCH))


def check(programs, first):
    jobs = [(*each, i % ASSEMBLED_ONE_IN == 0) for i, each in enumerate(programs)]
    found = verdicts(jobs)
    for seed, ((source, _, target), (verdict, text)) in enumerate(
        zip(programs, found, strict=True), first
    ):
        assert verdict in ("compiled", "refused"), f"seed {seed}, {target}: {text}\n{source}"
    assert {verdict for verdict, _ in found} == {"compiled", "refused"}


@batches
def test_a_kernel_with_a_random_mistake_compiles_or_is_refused_with_a_place(first):
    check([damaged(seed) for seed in range(first, first + BATCH)], first)


@batches
def test_a_call_with_random_arguments_compiles_or_is_refused_with_a_place(first):
    seeds = range(first, first + BATCH)
    check([(stray_call(seed), "kernel", TARGETS[seed % 3 > 0]) for seed in seeds], first)


def test_a_crash_and_a_stray_exception_get_verdicts_and_the_run_goes_on():
    sources = "import os\nos.kill(os.getpid(), 9)", "1 / 0"
    found = verdicts([(source, "kernel", "sm_90a", False) for source in sources])
    assert [verdict for verdict, _ in found] == ["crashed", "raised"]
