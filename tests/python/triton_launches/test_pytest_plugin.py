"""`pytest --simulate-triton` runs a suite that was written for a GPU."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

SUITE = """\
import pytest, torch
from launched import increment

pytestmark = pytest.mark.skipif(torch.cuda.get_device_capability() < (9, 0), reason="needs Hopper")

def test_right():
    x = torch.zeros(128, device="cuda")
    increment[(2,)](x, BLOCK=64, STEP=64)
    assert x.sum() == 128

def test_racy():
    increment[(2,)](torch.zeros(128, device="cuda"), BLOCK=64, STEP=32)

@pytest.mark.simulate_triton(ignore=["data-race"])
def test_racy_on_purpose():
    test_racy()
"""


def run_pytest(folder, *flags):
    path = os.pathsep.join([str(Path(__file__).parent), *sys.path])
    return subprocess.run(
        [sys.executable, "-m", "pytest", "-p", "warpwright.pytest_plugin", "--tb=short", *flags],
        cwd=folder,
        env=os.environ | {"PYTHONPATH": path, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"},
        capture_output=True,
        text=True,
    )


def test_a_finding_fails_its_test_at_the_launch(tmp_path):
    pytest.importorskip("triton")
    (tmp_path / "conftest.py").write_text("import torch\nassert torch.cuda.is_available()")
    (tmp_path / "test_suite.py").write_text(SUITE)
    report = run_pytest(tmp_path, "--simulate-triton=sm_90a").stdout
    assert "1 failed, 2 passed" in report
    assert "test_suite.py:12: in test_racy" in report
    assert "tl.store(x + i, tl.load(x + i) + 1)" in report
    assert "jit.py" not in report


def test_it_loads_nothing_unless_it_is_asked(tmp_path):
    (tmp_path / "test_suite.py").write_text(
        "import sys\n"
        "def test_modules():\n"
        "    assert not {'numpy', 'torch', 'triton', 'warpwright._runtime'} & set(sys.modules)\n"
    )
    assert "1 passed" in run_pytest(tmp_path).stdout


def test_a_wrong_target_is_a_usage_error(tmp_path):
    result = run_pytest(tmp_path, "--simulate-triton=h100")
    assert result.returncode == pytest.ExitCode.USAGE_ERROR
    assert "h100 is not a target" in result.stderr
