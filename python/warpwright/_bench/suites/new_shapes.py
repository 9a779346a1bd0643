"""The host's time for a call at a shape that the process has not seen, with its kernels loaded."""

import random
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from torch.nn import functional

from warpwright import ops
from warpwright._bench.suites import Case
from warpwright._bench.suites._expert_layer import ExpertLayer
from warpwright.ops._core import tuning

_ROWS = 4096
_FP8 = torch.float8_e4m3fn


def cases() -> Iterator[Case]:
    normal = partial(torch.randn, dtype=torch.bfloat16, device="cuda")
    normal(2**30)  # torch keeps this memory, so neither side waits for cudaMalloc
    x, weight = normal(_ROWS, 2560), normal(6144, 2560)
    yield _case("matmul", ops.matmul, torch.matmul, lambda n: (x[:n], weight.T))
    name = "matmul, with a new weight each round"
    yield _case(name, ops.matmul, torch.matmul, lambda n: (x[:n], weight.T), forgets=True)

    def anew(n: int) -> tuple[Any, ...]:
        columns, depth = 64 * (n * 7 % 96 + 1), 64 * (n * 11 % 37 + 4)
        return x[:n, :depth], weight[:columns, :depth].T

    yield _case(
        "matmul, with new N and K too", ops.matmul, torch.matmul, anew, count=40, forgets=True
    )

    a, b, ones = x.to(_FP8), weight.to(_FP8).T, torch.ones(1, 6144, device="cuda")
    scaled = partial(torch._scaled_mm, out_dtype=torch.bfloat16)
    yield _case(
        *("scaled_matmul", ops.scaled_matmul, scaled, lambda n: (a[:n], b, ones.T[:n], ones)),
        format="fp8_row",
    )
    groups, eighths = weight.view(8, 768, 2560).mT, torch.arange(1, 9, device="cuda").int()
    yield _case(
        "grouped_matmul",
        ops.grouped_matmul,
        torch._grouped_mm,
        lambda n: (x[:n], groups, eighths * n // 8),
    )
    heads = normal(3, 1, _ROWS, 8, 128)
    yield _case("attention", ops.attention, _attention, lambda n: tuple(heads[:, :, :n]), count=4)
    yield _case(
        "decode_attention",
        ops.decode_attention,
        _attention,
        lambda n: (heads[0, :, :1], *heads[1:, :, :n]),
        count=4,  # torch takes tens of milliseconds for each
    )
    layer = ExpertLayer((_ROWS, 256, 128, 8, 2), "bfloat16")
    yield _case("moe", ops.moe, layer.from_torch, layer.arguments, count=100)
    yield _case("quantize", ops.quantize, _quantize, lambda n: (x[:n],), format="fp8_row")
    yield _case("to_blocked", ops.to_blocked, _to_blocked, lambda n: (a[:n, :80],))


def _case(
    name: str,
    op: Any,
    peer: Callable[..., Any],
    arguments: Callable[[int], Any],
    count: int = 400,
    forgets: bool = False,
    **options: Any,
) -> Case:
    """A round has `count` calls, at row counts that neither side has met. Ours has been prepared
    for the multiples of 16, as a server would be, unless it `forgets` all but its kernels."""
    prepared = [] if forgets else range(16, _ROWS + 1, 16)
    ops.prepare(op, map(arguments, [1, 8, *prepared]), **options)

    def timed(function: Callable[..., Any], is_ours: bool) -> Callable[[], float]:
        sizes = [n for n in range(9, _ROWS) if n % 16]
        random.Random(forgets).shuffle(sizes)

        def seconds_each() -> float:
            calls = [arguments(sizes.pop()) for _ in range(count)]
            if is_ours and forgets:
                ops.prepare(op, calls, **options)
                tuning.forget()
            torch.cuda.synchronize()
            start = time.perf_counter()
            for each in calls:
                function(*each)
            return (time.perf_counter() - start) / count

        return seconds_each

    def check() -> tuple[float, float]:
        found = op(*arguments(_ROWS), **options), peer(*arguments(_ROWS))
        ours, theirs = ((each[0] if type(each) is tuple else each).float() for each in found)
        return float((ours - theirs).norm() / theirs.norm()), 0.02

    peers = {"torch": timed(peer, is_ours=False)}
    return Case(name, timed(partial(op, **options), is_ours=True), peers, check, measure="call")


def _attention(*heads: torch.Tensor) -> torch.Tensor:
    return functional.scaled_dot_product_attention(*(x.transpose(1, 2) for x in heads)).transpose(
        1, 2
    )


def _quantize(x: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    scale = x.abs().amax(1, keepdim=True).float() / 448
    return (x / scale).to(_FP8), scale


def _to_blocked(scales: torch.Tensor) -> torch.Tensor:
    padded = functional.pad(scales.view(torch.uint8), (0, 0, 0, -len(scales) % 128))
    return padded.view(-1, 4, 32, scales.shape[1] // 4, 4).transpose(1, 3).flatten().view(_FP8)
