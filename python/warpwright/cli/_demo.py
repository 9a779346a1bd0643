"""Compile a GEMM and attention, run them on your GPU or else simulated, and check them."""

import argparse
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from importlib import import_module
from time import perf_counter
from types import ModuleType
from typing import Any

import warpwright as ww
from warpwright._base.devices import Gpu, current_gpu
from warpwright._base.targets import SIMULATED, Target
from warpwright._base.toolkit import find_tool
from warpwright.cli._usage import Status

_SIMULATED_SMS = 4  # fewer than the tiles need, so that each CTA takes several


def add_options(parser: argparse.ArgumentParser) -> None:
    """It has none."""


def run(options: argparse.Namespace) -> Status:
    gpu = current_gpu()
    gpu = gpu if gpu and gpu.targets else None
    target = gpu.targets[0] if gpu else SIMULATED[0]
    gemm, attention = map(import_module, _modules_for(target))
    run = partial(_compile_and_run, gpu, target)
    is_right = _gemm(gemm, run) and _attention(attention, run)
    return Status.FINE if is_right else Status.KERNEL_AT_FAULT


def _modules_for(target: Target) -> list[str]:
    if target.has("tcgen05"):
        names = "gemm.ladder.step10_launch_control", "attention.blackwell"
    elif target.has("wgmma"):
        names = "gemm.hopper", "attention.hopper"
    else:
        names = "gemm.ampere", "attention.ampere"
    return [f"warpwright.kernels.{name}" for name in names]


def _gemm(module: ModuleType, run: Callable[..., None]) -> bool:
    m, n, k = 1000, 520, 328  # none is a whole number of tiles
    print(f"D[{m}, {n}] = A[{m}, {k}] @ B[{n}, {k}].T in float16, by {module.__name__}")
    a, b, d = _random((m, k), (n, k), (m, n))
    run(module.gemm, a, b, d)
    return _agrees("D", d, a.astype(float) @ b.astype(float).T)


def _attention(module: ModuleType, run: Callable[..., None]) -> bool:
    import numpy as np

    length, heads, dim = 600, 2, 128
    print(f"\nCausal attention over {length} tokens, {heads} heads of {dim}, by {module.__name__}")
    q, k, v, out = _random(*[(1, length, heads, dim)] * 4)
    run(module.attention, q, k, v, out, dim**-0.5, length, 0)
    q, k, v = (each.astype(float).swapaxes(1, 2) for each in (q, k, v))
    weights = np.tril(np.exp(q @ k.mT * dim**-0.5))
    return _agrees("Out", out, (weights @ v / weights.sum(-1, keepdims=True)).swapaxes(1, 2))


def _random(*shapes: tuple[int, ...]) -> list[Any]:
    import numpy as np

    rng = np.random.default_rng(0)
    return [rng.standard_normal(shape).astype(np.float16) for shape in shapes]


def _compile_and_run(gpu: Gpu | None, target: str, kernel: Any, *arguments: object) -> None:
    with _step("compile") as say:
        compiled = ww.compile(kernel, target, like=arguments)
        say(f"{len(compiled.ptx.splitlines()):,} lines of PTX for {target}")

    with _step("assemble") as say:
        if find_tool("ptxas"):
            used = compiled.resources
            say(f"{used.registers} registers, {used.spill_bytes} bytes spilled")
            say(f"{used.shared_bytes:,} bytes of shared memory")
        else:
            say("skipped, since there is no ptxas: `pip install nvidia-cuda-nvcc` brings one")

    if gpu:
        with _step("run") as say:
            compiled._run_on_copies(gpu, *arguments)
            say(f"on the {gpu.name}")
    else:
        with _step("simulate") as say:
            result = compiled.simulate(*arguments, sm_count=_SIMULATED_SMS)
            say("on the CPU, since there is no GPU here that we can use")
            say(f"the checker found {len(result.findings)} problems")


def _agrees(name: str, result: Any, expected: Any) -> bool:
    from warpwright._base.compare import find_mismatch

    if mismatch := find_mismatch(name, result, expected):
        print(f"error: {mismatch}", file=sys.stderr)
        return False
    error = abs(result - expected).max() / abs(expected).max()
    print(f"{name} agrees with NumPy in float64, to {error:.1e} of its largest element")
    return True


@contextmanager
def _step(name: str) -> Iterator[Callable[[str], None]]:
    """Prints one line: the step, how long it took, and what it had to say."""
    remarks: list[str] = []
    start = perf_counter()
    yield remarks.append
    print(f"  {name:9}{perf_counter() - start:5.2f} s  {'; '.join(remarks)}", flush=True)
