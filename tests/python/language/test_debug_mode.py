"""ww.compile(debug=) turns a hang into a report, and leaves a sound kernel's results alone."""

import re
import subprocess
import sys

import hanging
import numpy as np
import pytest

import warpwright as ww
from warpwright import lang as T
from warpwright.kernels.gemm import blackwell, hopper

# So few polls that they run out before the simulator finds the deadlock by itself.
SIMULATED_SECONDS = 8e-6

ADDER = r"role 'adder' \(warp 1\), in CTA 0: waits for ring.full\[1\] .* parity 1\n.*\n.*ring.drain"
WRITER = (
    r"role 'writer' \(warp 2\), in CTA 0: waits at named barrier 1\n.*hanging.py:\d+.*\n.*bar.sync"
)
faults = pytest.mark.parametrize(
    ("fault", "waiters"), [("trips", [ADDER, WRITER]), ("count", [WRITER])]
)


def assert_names(report, waiters):
    assert len(re.findall("in CTA", report)) == len(waiters), report
    assert all(re.search(waiter, report) for waiter in waiters), report


def run_watched(machine, kernel, *args):
    compiled = ww.compile(kernel, machine.target, debug=True)
    if machine.gpu:
        compiled._run_on_copies(machine.gpu, *args)
    else:
        assert compiled.simulate(*args, sm_count=4).errors == []
    assert compiled.cubin


@faults
def test_a_simulated_hang_is_reported_with_roles_and_lines(fault, waiters):
    compiled = ww.compile(hanging.relay.specialize(fault=fault), "sm_90a", debug=SIMULATED_SECONDS)
    with pytest.raises(ww.KernelError) as caught:
        compiled(*hanging.arguments())
    assert caught.value.kind == "deadlock"
    assert_names(str(caught.value), waiters)


@faults
@pytest.mark.gpu("sm_90a")
def test_a_hang_on_the_gpu_is_reported_with_roles_and_lines(fault, waiters):
    command = [sys.executable, hanging.__file__, fault]  # a trap ends a process's use of the GPU
    assert_names(subprocess.check_output(command, text=True, timeout=60), waiters)


def test_a_sound_kernel_gives_its_result(run):
    a, out = hanging.arguments()
    run_watched(run, hanging.relay.specialize(fault=None), a, out)
    assert (out == a.sum(0)).all()


def test_the_gemms_run_in_debug_mode(run, random, poisoned):
    a, d = random((256, 128), "float16"), poisoned((256, 256), "float16")
    run_watched(run, (hopper if run.target == "sm_90a" else blackwell).gemm, a, a, d)
    np.testing.assert_array_equal(d, a.astype("float32") @ a.T)


@pytest.mark.filterwarnings("ignore:.*a CTA-wide sync completes only because")
def test_threads_that_have_exited_are_not_waited_for(run):
    @T.prim_func
    def dwindling(out: T.Buffer((96,), "int32")):
        T.device_entry()
        thread = T.thread_id([96])
        for _ in range(3):
            T.cuda.cta_sync()
        if thread < 40:
            return
        T.cuda.cta_sync()
        out[thread] = 1

    out = np.zeros(96, "int32")
    run_watched(run, dwindling, out)
    assert out.sum() == 56


@pytest.mark.parametrize("debug", [0.0, -1, "yes", float("nan"), 10**9])
def test_a_limit_that_makes_no_sense_is_refused(debug):
    with pytest.raises(ww.ArgumentError, match="debug is"):
        ww.compile(hanging.relay.specialize(fault=None), debug=debug)
