"""Every op under compute-sanitizer, on sizes that leave tiles part empty. It runs this file."""

import os
import re
import subprocess
import sys

import pytest

from warpwright import _toolkit, ops
from warpwright import lang as T
from warpwright._devices import current_gpu


@T.prim_func
def planted(x: T.Buffer((4,), "float32"), index: T.int32):
    T.device_entry()
    T.thread_id([1])
    x[index] = 1


def call_every_op(torch):
    def random(*shape):
        return torch.randn(shape, dtype=torch.bfloat16).cuda()

    def integers(*values):
        return torch.tensor(values, dtype=torch.int32).cuda()

    for m, n, k in [(1000, 2056, 136), (3, 264, 4104), (129, 67, 33)]:
        ops.matmul(random(m, k), random(n, k).T)
    ops.matmul(random(3, 72, 136).mT, random(72, 200))

    ops.attention(random(2, 131, 4, 128), *random(2, 2, 197, 2, 128), causal=True, return_lse=True)
    ops.attention(*random(3, 150, 2, 64), query_starts=integers(0, 1, 1, 150))
    # MORE


@pytest.mark.gpu
def test_memcheck_finds_a_planted_fault_and_none_in_the_ops():
    if not any(map(current_gpu().runs, ops._arrays._TARGETS)):
        pytest.skip("needs a GPU that the ops run on")
    if not (sanitizer := _toolkit.find_tool("compute-sanitizer")):
        pytest.skip("needs compute-sanitizer, from the CUDA toolkit")
    result = subprocess.run(
        [
            sanitizer,
            "--tool=memcheck",
            "--padding=1024",
            "--show-backtrace=no",
            sys.executable,
            __file__,
        ],
        env=os.environ | {"PYTORCH_NO_CUDA_MEMORY_CACHING": "1"},  # each tensor has its own bounds
        capture_output=True,
        text=True,
        timeout=900,
        check=False,
    )
    assert "the ops have run" in result.stdout, result.stdout + result.stderr
    assert re.findall(r"^=+ +at (\w+)", result.stdout, re.MULTILINE) == ["planted"], result.stdout


if __name__ == "__main__":
    import torch

    call_every_op(torch)
    torch.cuda.synchronize()
    print("the ops have run", flush=True)
    planted(torch.zeros(4).cuda(), 4)
    torch.cuda.synchronize()
