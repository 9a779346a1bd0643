"""The simulator gives the bits that a Hopper GPU gives."""

import csv
import json
import multiprocessing
import os
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
from calibration import CASES, RECORD, banks, copies, tensor_cores
from calibration.case import digest
from handwritten import kernel

import warpwright as ww
from warpwright._base.devices import current_gpu
from warpwright._base.toolkit import find_tool


def test_every_case_gives_what_was_recorded_from_a_gpu():
    recorded = json.loads(RECORD.read_text())["digests"]
    assert {name: digest(case.simulate()) for name, case in CASES.items()} == recorded


@pytest.mark.gpu("sm_90a")
def test_every_case_gives_what_this_gpu_gives():
    gpu = current_gpu()
    differing = [n for n, case in CASES.items() if (case.simulate() != case.run_on(gpu)).any()]
    assert differing == []


@pytest.mark.gpu("sm_90a")
@pytest.mark.parametrize(
    ("opcode", "low", "high", "relative", "absolute"),
    [
        # The manual's bound for the GPU, plus the simulator's own last place.
        ("ex2.approx.ftz", -100, 100, 2**-22 + 2**-23, 0),
        ("rcp.approx.ftz", 0.01, 1000, 2**-23 + 2**-23, 0),
        ("sqrt.approx.ftz", 0.01, 1000, 2**-23 + 2**-23, 0),
        ("rsqrt.approx.ftz", 0.01, 1000, 2**-22.9 + 2**-23, 0),
        ("lg2.approx.ftz", 0.5, 2, 0, 2**-22 + 2**-24),
        ("sin.approx.ftz", -3.14, 3.14, 0, 2**-20.5 + 2**-24),
        ("cos.approx.ftz", -3.14, 3.14, 0, 2**-20.5 + 2**-24),
        ("tanh.approx", -10, 10, 2**-11 + 2**-23, 0),
    ],
)
def test_an_approximation_is_within_the_manuals_bound(opcode, low, high, relative, absolute):
    body = f"""GLOBAL(%d0, %x, %t, 4); ld.global.b32 %r0, [%d0];
        {opcode}.f32 %r0, %r0; st.global.b32 [%d0], %r0;"""
    compiled = kernel(body, {"x": "float32[1024]"}, threads=1024)
    simulated, real = (np.linspace(low, high, 1024, dtype=np.float32) for _ in range(2))
    compiled(simulated)
    compiled._run_on_copies(current_gpu(), real)
    np.testing.assert_allclose(real, simulated, rtol=relative, atol=absolute)


@pytest.mark.gpu("sm_90a")
def test_bank_conflicts_are_nsight_computes_excessive_wavefronts():
    profiler = find_tool("ncu")
    if profiler is None:
        pytest.skip("needs Nsight Compute")
    actual, ideal = "memory_l1_wavefronts_shared", "memory_l1_wavefronts_shared_ideal"
    profile = subprocess.run(
        [
            profiler,
            "--csv",
            "--page=raw",
            f"--metrics={actual},{ideal}",
            sys.executable,
            "-m",
            banks.__name__,
        ],
        env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
        capture_output=True,
        text=True,
        timeout=300,
    )
    if "ERR_NVGPUCTRPERM" in profile.stdout:
        pytest.skip("this user may not read the GPU's counters")
    _units, *rows = csv.DictReader(x for x in profile.stdout.splitlines() if x.startswith('"'))
    measured, counted = {}, {}
    for (name, compiled, x), row in zip(banks.launches(), rows, strict=True):
        measured[name] = int(row[actual]) - int(row[ideal])
        counted[name] = compiled.simulate(x, check=False).counters.bank_conflicts
    assert counted == measured


REFUSED = {
    "a TMA store from a negative coordinate": copies.store("", (16, 64), (-2, 0), 128),
    "a TMA box that starts off 16 bytes": copies.load("", (40, 200), (16, 64), (0, 3), 128),
    "a TMA destination off 128 bytes": copies.load("", (40, 200), (16, 64), (0, 0), offset=16),
}


def run_refused_on_gpu(name):
    REFUSED[name].run_on(current_gpu())


@pytest.mark.parametrize("name", REFUSED)
def test_the_simulator_refuses(name):
    with pytest.raises(ww.KernelError) as error:
        REFUSED[name].simulate()
    assert error.value.kind == "out-of-bounds"


@pytest.mark.gpu("sm_90a")
@pytest.mark.parametrize("name", REFUSED)
def test_the_gpu_refuses_too(name):
    """In a process of its own, since a fault ends the CUDA context."""
    process = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
    with process, pytest.raises(ww.DriverError):
        process.submit(run_refused_on_gpu, name).result(timeout=60)


@pytest.mark.gpu("sm_90a")
def test_a_product_that_rounds_differs_by_at_most_a_last_place_for_each_term():
    exact = tensor_cores.wgmma("")
    x = np.random.default_rng(0).normal(size=tensor_cores.SIZE // 2).astype(np.float16)
    signed, magnitudes = (
        replace(exact, tensors=lambda data=data: exact.tensors() | {"x": data})
        for data in (x, abs(x))
    )
    simulated, real = signed.simulate().view("f4"), signed.run_on(current_gpu()).view("f4")
    terms = 32
    assert (abs(simulated - real) <= terms * 2**-23 * magnitudes.simulate().view("f4")).all()
