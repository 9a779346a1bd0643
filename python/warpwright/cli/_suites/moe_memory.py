"""The memory of an expert layer, beside that of the same layer built on torch's grouped GEMM."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

import torch

from warpwright.cli._suites import Case
from warpwright.cli._suites._expert_layer import SHAPES, ExpertLayer


def cases(shapes: Sequence[tuple[int, ...]] = SHAPES, dtype: str = "bfloat16") -> Iterator[Case]:
    for shape in shapes:
        layer = ExpertLayer(shape, dtype)
        peers = {name: partial(_peak_kib, call) for name, call in layer.peers.items()}
        yield Case(layer.name, partial(_peak_kib, layer.ours), peers, layer.check, measure="count")


def _peak_kib(call: Callable[[], object]) -> int:
    """The most that the call holds at once, its result included."""
    call()  # a library may allocate a workspace, once
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    call()
    return int(torch.cuda.max_memory_allocated() - before) // 1024
