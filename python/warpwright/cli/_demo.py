"""Compile the GEMM ladder's last rung, run it on a GPU or in the simulator, and check it."""

import argparse
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from time import perf_counter

import warpwright as ww
from warpwright._toolkit import find_tool
from warpwright.cli._usage import Status

_TARGET = "sm_100a"
_M, _N, _K = 1000, 520, 328  # none is a whole number of tiles
_SIMULATED_SMS = 4  # fewer than the tiles need, so that clusters take over each other's


def add_options(parser: argparse.ArgumentParser) -> None:
    """It has none."""


def run(options: argparse.Namespace) -> Status:
    import numpy as np

    from warpwright._compare import find_mismatch
    from warpwright._devices import current_gpu
    from warpwright.kernels.gemm.ladder import RUNGS

    rung = RUNGS[-1]
    print(f"D[{_M}, {_N}] = A[{_M}, {_K}] @ B[{_N}, {_K}].T in float16, by {rung.__name__}")
    with _step("compile") as say:
        compiled = ww.compile(rung.gemm, target=_TARGET)
        say(f"{len(compiled.ptx.splitlines()):,} lines of PTX for {_TARGET}")

    with _step("assemble") as say:
        if find_tool("ptxas"):
            used = compiled.resources
            say(f"{used.registers} registers, {used.spill_bytes} bytes spilled")
            say(f"{used.shared_bytes:,} bytes of shared memory")
        else:
            say("skipped, since there is no ptxas: `pip install nvidia-cuda-nvcc` brings one")

    rng = np.random.default_rng(0)
    a, b = (rng.standard_normal((rows, _K)).astype(np.float16) for rows in (_M, _N))
    d = np.full((_M, _N), np.nan, np.float16)
    gpu = current_gpu()
    if gpu and gpu.runs(_TARGET):
        with _step("run") as say:
            compiled._run_on_copies(gpu, a, b, d)
            say(f"on the {gpu.name}")
    else:
        with _step("simulate") as say:
            result = compiled.simulate(a, b, d, sm_count=_SIMULATED_SMS)
            say(f"on the CPU, since no GPU here runs {_TARGET}")
            say(f"the checker found {len(result.findings)} problems")

    expected = a.astype(np.float64) @ b.astype(np.float64).T
    if mismatch := find_mismatch("D", d, expected):
        print(f"error: {mismatch}", file=sys.stderr)
        return Status.KERNEL_AT_FAULT
    error = np.abs(d - expected).max() / np.abs(expected).max()
    print(f"D agrees with NumPy in float64, to {error:.1e} of its largest element")
    return Status.FINE


@contextmanager
def _step(name: str) -> Iterator[Callable[[str], None]]:
    """Prints one line: the step, how long it took, and what it had to say."""
    remarks: list[str] = []
    start = perf_counter()
    yield remarks.append
    print(f"  {name:9}{perf_counter() - start:5.2f} s  {'; '.join(remarks)}", flush=True)
