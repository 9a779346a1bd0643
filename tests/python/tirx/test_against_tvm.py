"""TVM itself says what the programs of programs.py mean."""

import json
import runpy
import subprocess
import sys
from importlib.machinery import PathFinder
from pathlib import Path

import numpy as np
import pytest

import warpwright as ww
from warpwright._base.toolkit import find_tool

PROGRAMS = Path(__file__).with_name("programs.py")
# TVM imports torch if it can, which takes longer than all the rest.
WITHOUT_TORCH = """
import runpy, sys
sys.modules["torch"] = None
runpy.run_path(sys.argv[1], run_name="__main__")
"""

SIGNATURES = {
    "bits": (("float32", (128,)), ("uint32", (128, 24))),
    "views": (("float16", (32, 64)), ("float16", (128, 6))),
    "fragments": (("float16", (16, 16)), ("float32", (128, 12))),
    "folded": (("float16", (128, 64)), ("float32", (128, 64))),
    "scalars": (("int32", (128,)), ("int32", (128, 8))),
    "exchanges": (("float32", (128,)), ("float32", (128, 5))),
    "orders": (("int32", (1,)), ("int32", (128, 12, 4))),
    "gram": (("float16", (128, 128)), ("float32", (128, 128))),
    "scaled": (("uint8", (128, 128)), ("float32", (128, 128))),
}


@pytest.fixture
def ours(tvm):
    return runpy.run_path(PROGRAMS)


@pytest.fixture(scope="module")
def theirs():
    if PathFinder.find_spec("tvm") is None:
        pytest.skip("needs the apache-tvm package")
    command = [sys.executable, "-c", WITHOUT_TORCH, PROGRAMS]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


@pytest.fixture(scope="module")
def their_ptx(theirs, tmp_path_factory):
    nvcc, folder = find_tool("nvcc"), tmp_path_factory.mktemp("tvm")
    if nvcc is None:
        pytest.skip("needs nvcc")
    (folder / "all.cu").write_text(theirs["cuda"])
    subprocess.run([nvcc, "-ptx", "-arch=sm_100a", "-w", "all.cu"], cwd=folder, check=True)
    return (folder / "all.ptx").read_text()


def test_a_tirx_product_on_tensor_cores_is_right_and_clean(ours, blackwell, random, poisoned):
    x, y = random((128, 128), "float16"), poisoned((128, 128), "float32")
    blackwell(ours["gram"], x, y)
    np.testing.assert_array_equal(y, x.astype("float64") @ x.T)


def test_layouts_place_elements_as_tvms_do(theirs, ours):
    assert ours["places"]() == theirs["places"]


@pytest.mark.parametrize("name", SIGNATURES)
def test_our_ptx_and_tvms_give_the_same_bits(their_ptx, ours, name, random):
    tensors = dict(zip("xy", SIGNATURES[name], strict=True))
    parameters = {key: f"{dtype}{list(shape)}" for key, (dtype, shape) in tensors.items()}
    entry = f"{name}_kernel"
    kernels = [
        ww.compile(ours[name], "sm_100a"),
        ww.load_ptx(their_ptx, parameters, entry=entry, block=128, shared_bytes=2**16),
    ]
    x, untouched = (random(shape, dtype) for dtype, shape in tensors.values())
    results = [untouched.copy(), untouched.copy()]
    for kernel, y in zip(kernels, results, strict=True):
        assert kernel.simulate(x, y, on_error="continue").errors == []
    assert results[0].tobytes() == results[1].tobytes() != untouched.tobytes()
