"""`@pytest.mark.gpu` skips a test without a GPU; `gpu("sm_90a")` asks for one that suits."""

import pytest

from warpwright._devices import current_gpu


def pytest_runtest_setup(item):
    for marker in item.iter_markers("gpu"):
        gpu = current_gpu()
        if gpu is None:
            pytest.skip("needs a GPU, and this machine has none")
        for target in marker.args:
            if not gpu.runs(target):
                pytest.skip(f"needs a GPU that runs {target}, and this machine's is {gpu.target}")
