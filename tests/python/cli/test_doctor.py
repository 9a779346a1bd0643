import pytest

from warpwright import DriverError, _runtime
from warpwright._base import devices
from warpwright._launch.compiled import CompiledKernel


@pytest.fixture
def machine(monkeypatch):
    """Pretends to a driver, or its failure, and to GPUs of these compute capabilities."""

    def pretend(driver, *capabilities):
        def version():
            if isinstance(driver, str):
                raise DriverError(driver)
            return driver

        def gpu(index):
            major, minor = capabilities[index]
            return devices.Gpu(
                index, "Card", (major, minor), 8, f"sm_{major}{minor}{'a' * (major > 8)}"
            )

        monkeypatch.setattr(_runtime, "driver_version", version)
        monkeypatch.setattr(_runtime, "device_count", lambda: len(capabilities))
        monkeypatch.setattr(devices, "gpu", gpu)
        monkeypatch.setattr(CompiledKernel, "_load", lambda *_: None)

    return pretend


def test_this_machine_is_in_order(cli):
    status, out, _ = cli("doctor")
    assert (status, "PROBLEM" in out) == (0, False)
    assert "ptxas       CUDA 13." in out
    gpu = devices.current_gpu()
    assert (gpu.name if gpu else "Kernels are compiled and simulated") in out


@pytest.mark.parametrize(
    ("driver", "gpus", "status", "explanation"),
    [
        ("there is no CUDA driver: …", [], 0, "a GPU needs NVIDIA's driver, version 525 or later"),
        ("the CUDA driver lacks cuLaunchKernelEx", [], 2, "PROBLEM: the CUDA driver lacks"),
        (11080, [(8, 0)], 2, "PROBLEM: CUDA 11.8, but our PTX needs 12.0"),
        (12040, [(9, 0)], 0, "Newer instructions need up to driver 575"),
        (13000, [(9, 0), (7, 5)], 2, "GPU 1       PROBLEM: Card, sm_75, 8 SMs, runs none"),
        (12000, [(8, 6)], 0, "runs sm_80, sm_86; kernels are made for sm_86"),
        (13000, [(14, 0)], 0, "kernels are made for sm_121"),
    ],
)
def test_a_driver_or_gpu_that_falls_short_is_explained(
    cli, machine, driver, gpus, status, explanation
):
    machine(driver, *gpus)
    outcome = cli("doctor")
    assert outcome.status == status
    assert explanation in outcome.out


def test_a_missing_or_old_ptxas_is_explained(cli, machine, monkeypatch, tmp_path):
    machine(13000)
    monkeypatch.setattr("warpwright._base.toolkit._folders", lambda *names: [])
    monkeypatch.delenv("WARPWRIGHT_PTXAS", raising=False)
    status, out, _ = cli("doctor")
    assert (status, "run `pip install nvidia-cuda-nvcc`" in out) == (0, True)

    old = tmp_path / "ptxas"
    old.write_text("#!/bin/sh\necho Unsupported .version 8.8 >&2; exit 255\n")
    old.chmod(0o755)
    monkeypatch.setenv("WARPWRIGHT_PTXAS", str(old))
    status, out, _ = cli("doctor")
    assert (status, "Unsupported .version 8.8" in out, "CUDA 12.9 or later" in out) == (2, 1, 1)
