"""The kernels under examples/ are right, and need only public names."""

import re
import runpy
from functools import cache
from pathlib import Path

import pytest

import warpwright as ww

EXAMPLES = Path(__file__).parent.parent.parent / "examples"


@cache
def example(name):
    return runpy.run_path(str(EXAMPLES / f"{name}.py"))


@pytest.mark.parametrize("tokens", [3, 150])
def test_the_rotary_epilogue_turns_q_and_k_but_not_v(place, tokens):
    torch = pytest.importorskip("torch")
    (device, target), rotary = place, example("rotary_gemm")

    def project(*arrays, **options):
        tensors = (torch.from_numpy(each).to(device) for each in arrays)
        return rotary["project"](*tensors, **options, target=target).cpu().numpy()

    rotary["check"](project, tokens)


def test_the_projection_normalises_and_quantises_each_head(run):
    example("rmsnorm_gemm")["check"](run, run.target)


@pytest.mark.parametrize("width", [8, 2560])
def test_the_norm_adds_its_residual_and_quantises_each_row(run, width):
    example("rmsnorm_fp8")["check"](run, width=width)


@pytest.mark.parametrize("name", sorted(path.stem for path in EXAMPLES.glob("tiles/*.py")))
def test_a_kernel_in_tiles_agrees_with_float64(run, name):
    example(f"tiles/{name}")["check"](run)


@pytest.mark.parametrize("target", ["sm_90a", "sm_100a"])
def test_the_projection_keeps_its_accumulator_out_of_local_memory(target):
    resources = ww.compile(example("rmsnorm_gemm")["KERNELS"][target], target).resources
    assert (resources.spill_bytes, resources.notices) == (0, ())


@pytest.mark.parametrize("name", ["rotary_gemm", "rmsnorm_gemm", "rmsnorm_fp8"])
def test_an_example_uses_no_private_name(name):
    assert not re.findall(r"\b_[a-z]\w*", (EXAMPLES / f"{name}.py").read_text())
