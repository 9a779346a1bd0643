"""An expert layer beside the same layer built on torch's grouped GEMM."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import torch

from warpwright._bench.suites import Case
from warpwright._bench.suites._expert_layer import SHAPES, ExpertLayer

_BANDWIDTH_BOUND = 100  # FLOP for each byte, below which reading the weights is the limit


def cases(shapes: Sequence[tuple[int, ...]] = SHAPES, dtype: str = "bfloat16") -> Iterator[Case]:
    for shape in shapes:
        layer = ExpertLayer(shape, dtype)
        case = Case(layer.name, layer.ours, layer.peers(), layer.check, layer.flop, layer.bytes)
        yield case
        if layer.flop < _BANDWIDTH_BOUND * layer.bytes:
            source, copy = (torch.randn(layer.bytes // 8, device="cuda") for _ in range(2))
            peers = {"copy": partial(copy.copy_, source)}
            yield replace(case, name=f"{layer.name}, as a copy", peers=peers)
