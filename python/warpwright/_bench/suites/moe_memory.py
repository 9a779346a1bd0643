"""The memory of an expert layer, beside that of the same layer built on torch's grouped GEMM."""

import gc
from collections.abc import Iterator, Sequence
from functools import partial

import torch

from warpwright._bench.suites import Case
from warpwright._bench.suites._expert_layer import SHAPES, ExpertLayer
from warpwright._tuning.timing import Call


def cases(shapes: Sequence[tuple[int, ...]] = SHAPES, dtype: str = "bfloat16") -> Iterator[Case]:
    for shape in shapes:
        layer = ExpertLayer(shape, dtype)
        peers = {name: partial(_peak_kib, call) for name, call in layer.peers().items()}
        yield Case(layer.name, partial(_peak_kib, layer.ours), peers, layer.check, measure="count")


def _peak_kib(call: Call) -> int:
    """The most that the call holds at once, its result included."""
    call()  # a library may allocate a workspace, once
    gc.collect()  # or garbage that is freed meanwhile would hide some
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    call()
    return int(torch.cuda.max_memory_allocated() - before) // 1024
