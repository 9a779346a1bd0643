"""`simulate_tvm`. TVM has a process of its own, since other tests give its name to Warpwright."""

import json
import subprocess
import sys
from importlib.machinery import PathFinder
from pathlib import Path

import numpy as np
import pytest

from warpwright._base.toolkit import find_tool


@pytest.fixture(scope="module")
def results():
    if PathFinder.find_spec("tvm") is None or find_tool("nvcc") is None:
        pytest.skip("needs the apache-tvm package and nvcc")
    command = [sys.executable, Path(__file__).with_name("tvm_programs.py")]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def test_a_gemm_gets_its_tensor_maps_and_shared_memory_from_tvms_host_code(results):
    assert results["wrong products"] == 0


def test_the_grid_follows_the_tensor_and_scalars_arrive(results):
    expected = np.arange(192).reshape(3, 64)[:, ::-1] / 2
    np.testing.assert_array_equal(results["reversed"], expected)


def test_every_launch_has_the_options(results):
    assert results["seeds"] == [7, 7]


def test_a_race_is_raised_with_the_lines_of_the_generated_cuda(results):
    assert results["race"].startswith("KernelError: ")
    assert "[data-race]" in results["race"]
    assert "* factor" in results["race"]
    assert "63 - " in results["race"]


def test_tvm_still_checks_the_arguments(results):
    assert "float32" in results["wrong type"]


def test_a_map_can_be_encoded_by_hand_and_a_bad_one_is_refused(results):
    assert results["maps"][0] is None
    assert "box extent of 300" in results["maps"][1]


def test_a_bare_pointer_leads_to_a_tensor_once_that_is_listed(results):
    assert "[out-of-bounds]" in results["unlisted"]
    assert results["filled"] == list(range(32))


def test_tvm_is_itself_again_after_the_block(results):
    assert results["afterwards"].startswith("tvm.")
