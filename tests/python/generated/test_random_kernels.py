"""Random kernels agree with NumPy. WARPWRIGHT_RANDOM_KERNELS is the number run on each machine."""

import os
import re
from pathlib import Path

import numpy as np
import pytest
from from_text import define
from numpy_language import interpret
from scalar_programs import CTAS, ScalarProgram
from tile_programs import TileProgram

import warpwright as ww

PROGRAMS = int(os.environ.get("WARPWRIGHT_RANDOM_KERNELS", "100"))
BATCH = 10
ASSEMBLED = 1  # of each batch; a GPU assembles them all
TARGETS = "sm_90a", "sm_100a"
batches = pytest.mark.parametrize("first", range(0, PROGRAMS // 2, BATCH))


def seeds(first, target):
    """Each target has programs of its own."""
    return [2 * number + TARGETS.index(target) for number in range(first, first + BATCH)]


def passes_llvms_verifier(kernel, target):
    """It runs only where LLVM's IR is asked for, and raises."""
    return "define " in kernel._ir.compile(target, True)[0].ptx


def assert_same_bits(found, expected, context):
    """Any NaN will do for another, but zeros keep their signs."""
    bits = f"u{found.itemsize}"
    is_wrong = (found.view(bits) != expected.view(bits)) & (
        (found == found) | (expected == expected)
    )
    assert not is_wrong.any(), (
        f"{found.dtype} at {np.argwhere(is_wrong)[:4].tolist()}: {found[is_wrong][:4]} "
        f"should be {expected[is_wrong][:4]}, with {context}"
    )


@batches
@pytest.mark.filterwarnings("ignore:.* is indexed at run time")
def test_arithmetic_and_control_flow_agree_with_numpy(run, first):
    for number, seed in enumerate(seeds(first, run.target)):
        program = ScalarProgram(seed)
        found, expected = program.arguments(), program.arguments()
        interpret(program.source, CTAS, program.threads, expected)
        compiled = run(kernel := define(program.source), *found)
        assert passes_llvms_verifier(kernel, run.target)
        for pair in zip(found[:-1], expected[:-1], strict=True):
            assert_same_bits(*pair, f"seed {seed}:\n{program.source}")
        if number < ASSEMBLED:
            assert compiled.cubin


def is_refused(kernel, target):
    try:
        ww.compile(kernel, target)
    except ww.CompileError as error:
        if error.cause.startswith("no instruction can perform"):
            return True
        raise
    return False


def check_tiles(run, program, kernel, seed):
    found = program.arguments()
    compiled = run(kernel, *found)
    assert passes_llvms_verifier(kernel, run.target)
    for pair in zip(found[:-1], program.expected, strict=True):
        assert_same_bits(*pair, f"seed {seed}:\n{program.source}")
    return compiled


@batches
def test_tile_operations_agree_with_numpy(run, first):
    compiled = []
    for seed in seeds(first, run.target):
        program = TileProgram(seed, run.target)
        if not is_refused(kernel := define(program.source), run.target):
            compiled.append(check_tiles(run, program, kernel, seed))
    assert compiled
    assert all(each.cubin for each in compiled[:ASSEMBLED])


def rules_of(target):
    """Each row of the compiler's dispatch table that the target has, at each scope it takes."""
    table = Path(__file__).parents[3] / "compiler/tile/dispatch.cpp"
    rules = re.findall(r'\{Family::(\w+), "([\w.]+)"', table.read_text())
    assert rules
    scopes = {
        "ldstmatrix": ["warp", "wg", "cta"],
        "mma": ["warp", "wg", "cta"],
        "tma": ["thread"],
        "dsmem": ["thread"],
        "tcgen05.cp": ["thread"] if target == "sm_100a" else [],
        "wgmma": ["wg"] if target == "sm_90a" else [],
        "tmem": ["wg"] if target == "sm_100a" else [],
        "tcgen05": ["thread"] if target == "sm_100a" else [],
    }
    every = "thread", "warp", "wg", "cta"
    found = {(family, name, scope) for family, name in rules for scope in scopes.get(name, every)}
    # One thread starts a product in tensor memory, and a warpgroup waits for one.
    waiting = {("gemm", "tcgen05", scope) for scope in ("thread", "wg") if target == "sm_100a"}
    return found ^ waiting


def test_random_tile_programs_reach_every_dispatch_rule_at_every_scope(run):
    unreached = rules_of(run.target)
    for seed in range(10_000, 12_000):
        program = TileProgram(seed, run.target)
        if program.rules & unreached and not is_refused(
            kernel := define(program.source), run.target
        ):
            check_tiles(run, program, kernel, seed)
            unreached -= program.rules
        if not unreached:
            break
    assert unreached == set()
