"""`warpwright run`, in a process of its own as a user has it."""

import subprocess
import sys
import textwrap

import pytest

RACE = """
import sys
import numpy as np
import tvm
from tvm.script import tirx as T

@T.prim_func
def kernel(out: T.Buffer((64,), "int32")):
    T.device_entry()
    me = T.thread_id([64])
    scratch = T.alloc_shared((1,), "int32")
    scratch[0] = me
    out[me] = me

if __name__ == "__main__":
    out = np.zeros(64, np.int32)
    executable = tvm.compile(tvm.IRModule({"main": kernel}), target="cuda", tir_pipeline="tirx")
    executable.mod(out)
    executable(out)
    print(out.sum(), *sys.argv[1:])
"""


@pytest.fixture
def run_script(tmp_path):
    def run(source, *arguments, name="script.py"):
        (tmp_path / "script.py").write_text(textwrap.dedent(source))
        command = [sys.executable, "-m", "warpwright", "run", tmp_path / name, *arguments]
        return subprocess.run(command, capture_output=True, text=True, timeout=120, check=False)

    return run


def test_a_finding_is_printed_once_and_the_script_goes_on(run_script):
    result = run_script(RACE, "--traceback", "-h", "x")
    assert (result.returncode, result.stdout) == (0, "2016 --traceback -h x\n")
    assert result.stderr.count("[data-race]") == 1
    assert "scratch[0] = me" in result.stderr


def test_a_kernel_that_cannot_finish_ends_the_script(run_script):
    result = run_script(RACE.replace("scratch[0] = me", "assert me < 63"))
    assert (result.returncode, result.stdout) == (1, "")
    assert "kernel cannot finish" in result.stderr
    assert "Traceback" not in result.stderr


def test_a_script_imports_its_neighbours_and_sets_the_status(run_script, tmp_path):
    (tmp_path / "neighbour.py").write_text("STATUS = 7")
    assert run_script("import sys, neighbour; sys.exit(neighbour.STATUS)").returncode == 7


def test_a_missing_module_is_shown_as_a_line_and_a_cause(run_script):
    result = run_script("import tvm\nfrom tvm import relax\n")
    assert result.returncode == 1
    assert "script.py:2:1: error" in result.stderr
    assert "tvm.relax is not among the TIRx names that Warpwright provides" in result.stderr


def test_a_missing_script_is_wrong_usage(run_script):
    result = run_script("", name="absent.py")
    assert result.returncode == 2
    assert "cannot read" in result.stderr
