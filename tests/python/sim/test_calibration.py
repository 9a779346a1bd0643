"""The simulator gives the bits that a Hopper GPU gives."""

import csv
import json
import os
import subprocess
import sys

import numpy as np
import pytest
from calibration import CASES, RECORD, banks
from calibration.case import digest
from handwritten import kernel

from warpwright._devices import current_gpu
from warpwright._toolkit import find_tool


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
