"""Measures the costs by which ops.matmul chooses a tiling on Hopper. Needs an H100."""

from functools import partial

import torch

import warpwright as ww
from warpwright._timing import time_interleaved
from warpwright.kernels.gemm import hopper
from warpwright.ops._tiling import TILINGS


def relative_times(k: int) -> list[float]:
    # A whole number of waves for every tiling.
    m, n = 128 * torch.cuda.get_device_properties(0).multi_processor_count, 2304
    a, b = (torch.randn(rows, k, dtype=torch.bfloat16, device="cuda") for rows in (m, n))
    d = a.new_empty(m, n)
    kernels = {each: hopper.gemm.specialize(dtype="bfloat16", **each._asdict()) for each in TILINGS}
    calls = {str(each): partial(ww.compile(kernel), a, b, d) for each, kernel in kernels.items()}
    medians = [timing.median for timing in time_interleaved(calls, rounds=20).values()]
    return [median / min(medians) for median in medians]


if __name__ == "__main__":
    rows = zip(TILINGS, relative_times(2048), relative_times(2056), strict=True)
    for tiling, aligned, straddling in rows:
        print(f"{tiling}: aligned {aligned:.2f}, straddling {straddling:.2f}")
