"""The host's time for a warm call, beside Triton's and torch's."""

from collections.abc import Iterator
from functools import partial

import torch
import triton
from triton.tools.tensor_descriptor import TensorDescriptor

import warpwright as ww
from warpwright._bench.suites import Case
from warpwright._bench.suites._expert_layer import ExpertLayer
from warpwright._bench.suites._torch import error_of
from warpwright._tuning.timing import Call
from warpwright.kernels.add_tile import TILE, add_tile


@triton.jit
def _triton_add_tile(a, b, d):  # type: ignore[no-untyped-def]
    d.store([0, 0], a.load([0, 0]) + b.load([0, 0]))


def cases() -> Iterator[Case]:
    a, b, d = torch.randn(3, *TILE, dtype=torch.float16, device="cuda")
    total, product = a.double() + b.double(), a.double() @ b.double()

    def case(name: str, ours: Call, expected: torch.Tensor, **peers: Call) -> Case:
        def into_d() -> None:
            if (result := ours()) is not None:
                d.copy_(result)

        def check() -> tuple[float, float]:
            return error_of(into_d, d, expected), torch.finfo(d.dtype).eps

        return Case(name, ours, peers, check, measure="host")

    def with_triton() -> None:
        describe, box = TensorDescriptor.from_tensor, list(TILE)
        _triton_add_tile[(1,)](describe(a, box), describe(b, box), describe(d, box))

    compiled, matmul = ww.compile(add_tile), partial(ww.ops.matmul, a, b)
    yield case("three tensor maps", partial(add_tile, a, b, d), total, Triton=with_triton)
    yield case("the same, compiled", partial(compiled, a, b, d), total, Triton=with_triton)
    yield case("ops.matmul", matmul, product, torch=partial(torch.mm, a, b))
    mm_into_d = partial(torch.mm, a, b, out=d)
    yield case("ops.matmul, out=", partial(matmul, out=d), product, torch=mm_into_d)
    layer = ExpertLayer((64, 256, 128, 8, 2), "bfloat16")
    peers = {"torch": layer.peers()["torch, 2 GEMMs"]}
    yield Case("ops.moe", layer.ours, peers, layer.check, measure="host")
