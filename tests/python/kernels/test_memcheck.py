"""Every op under compute-sanitizer, on sizes that leave tiles part empty. It runs this file."""

import os
import re
import subprocess
import sys

import pytest

from warpwright import lang as T
from warpwright import ops
from warpwright._base import toolkit
from warpwright._base.devices import current_gpu


@T.prim_func
def planted(x: T.Buffer((4,), "float32"), index: T.int32):
    T.device_entry()
    T.thread_id([1])
    x[index] = 1


def call_every_op(torch, is_hopper):
    def random(*shape):
        return torch.randn(shape, dtype=torch.bfloat16).cuda()

    def integers(*values):
        return torch.tensor(values, dtype=torch.int32).cuda()

    for m, n, k in [(1000, 2056, 136), (3, 264, 4104), (129, 67, 33)]:
        ops.matmul(random(m, k), random(n, k).T)
    ops.matmul(random(3, 72, 136).mT, random(72, 200))

    ops.attention(random(2, 131, 4, 128), *random(2, 2, 197, 2, 128), causal=True, return_lse=True)
    ops.attention(*random(3, 150, 2, 64), query_starts=integers(0, 1, 1, 150))

    query, pages = random(3, 1, 8, 128), random(2, 5, 64, 2, 128)
    ops.decode_attention(
        query, *pages, integers(65, 0, 130), integers([4, 1, 0], [0] * 3, [2, 3, 0])
    )
    ops.decode_attention(query[:1], *random(2, 1, 2001, 2, 128))

    ops.grouped_matmul(random(203, 72), random(4, 72, 136), integers(1, 1, 140, 200))
    ops.moe(random(37, 128), random(37, 5), *random(2, 5, 72, 128), random(5, 128, 72), top_k=2)

    x, w = random(131, 320), random(200, 320).T
    on_hopper = [("fp8_1x128", "fp8_128x128")]
    on_blackwell = [("mxfp8", "mxfp4"), ("nvfp4", "nvfp4")]
    for formats in [("fp8_tensor", "fp8_row"), *(on_hopper if is_hopper else on_blackwell)]:
        (a, scale_a), (b, scale_b) = (
            ops.quantize(x, formats[0]),
            ops.quantize(w, formats[1], axis=0),
        )
        ops.scaled_matmul(a, b, scale_a, scale_b, formats)
    for format in ("mxfp8", "mxfp4", "nvfp4"):
        ops.quantize(x, format)


@pytest.mark.gpu
def test_memcheck_finds_a_planted_fault_and_none_in_the_ops():
    if not any(map(current_gpu().runs, ops.matmul.variants)):
        pytest.skip("needs a GPU that the ops run on")
    if not (sanitizer := toolkit.find_tool("compute-sanitizer")):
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

    call_every_op(torch, current_gpu().runs("sm_90a"))
    torch.cuda.synchronize()
    print("the ops have run", flush=True)
    planted(torch.zeros(4).cuda(), 4)
    torch.cuda.synchronize()
