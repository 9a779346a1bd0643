"""Seeds a mistake into one of the kernels under working/, by editing a copy of its source."""

import runpy
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import warpwright as ww
from warpwright import lang as T

HOPPER, BLACKWELL = "sm_90a", "sm_100a"

# Which kernel to edit on each target.
HOPPER_GEMM = {HOPPER: "hopper_gemm"}
BLACKWELL_GEMM = {BLACKWELL: "blackwell_gemm"}
GEMMS = HOPPER_GEMM | BLACKWELL_GEMM
HOPPER_PRODUCT = {HOPPER: "one_product"}
BLACKWELL_PRODUCT = {BLACKWELL: "one_product"}
PRODUCTS = HOPPER_PRODUCT | BLACKWELL_PRODUCT
EXCHANGE = dict.fromkeys((HOPPER, BLACKWELL), "exchange")


@dataclass(frozen=True)
class Mistake:
    """Edits to a working kernel, and what the checker must then tell its author."""

    name: str
    kernels: dict[str, str]
    edits: dict[str, str]
    rule: str
    at: str  # part of a line that the report points to
    says: tuple[str, ...]  # the barriers, buffers and roles that it names, and last its advice
    symptoms: tuple[str, ...] = ()  # other rules, which some schedules break first


def edited_copy(kernel, edits, folder):
    source = (Path(__file__).parent / "working" / f"{kernel}.py").read_text()
    for old, new in edits.items():
        assert source.count(old) == 1, f"{old!r} must occur once in {kernel}"
        source = source.replace(old, new)
    path = folder / f"{kernel}.py"
    path.write_text(source)
    return path


def runs(path, target, seeds):
    """For each seed: the run, its output, and what that should be."""
    module = runpy.run_path(str(path))
    kernel = module["kernel"]
    if isinstance(kernel, T.JitKernel):
        kernel = kernel.specialize(target=target)
    compiled = ww.compile(kernel, target)
    for seed in seeds:
        tensors = module["inputs"](np.random.default_rng(seed))
        run = compiled.simulate(
            *tensors, seed=seed, on_error="continue", instruction_budget=1_000_000
        )
        yield run, tensors[-1], module["expected"](*tensors)
