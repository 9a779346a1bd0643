import pytest

from warpwright._base import devices
from warpwright._launch.compiled import CompiledKernel
from warpwright.cli import _demo


def test_the_demo_compiles_assembles_runs_and_checks(cli):
    status, out, err = cli("demo")
    assert (status, err) == (0, "")
    gpu = devices.current_gpu()
    assert f"PTX for {gpu.target if gpu else 'sm_100a'}" in out
    assert out.count(" 0 bytes spilled") == out.count("agrees with NumPy") == 2


@pytest.mark.parametrize(("capability", "family"), [((8, 6), "ampere"), ((9, 0), "hopper")])
def test_the_demo_uses_the_gpu_that_is_there(cli, monkeypatch, capability, family):
    def in_its_place(compiled, gpu, *arguments):
        assert gpu.runs(compiled.target)
        compiled.simulate(*arguments, check=False)

    monkeypatch.setattr(_demo, "current_gpu", lambda: devices.Gpu(0, "Card", capability, 8, ""))
    monkeypatch.setattr(CompiledKernel, "_run_on_copies", in_its_place)
    status, out, _ = cli("demo")
    assert (status, out.count("on the Card"), out.count(family)) == (0, 2, 2)
