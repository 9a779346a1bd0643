"""The row ops and their gradients, beside torch.compile and Liger. A plain copy comes first."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import torch

from warpwright._bench.suites import Case, _row_peers
from warpwright._bench.suites._row_peers import LIGER_WIDEST, ROW_OPS, SHAPES, Shape


def cases(shapes: Sequence[Shape] = SHAPES, dtype: str = "bfloat16") -> Iterator[Case]:
    x = _row_peers.matrix(shapes[0], dtype)
    yield Case(
        "torch's copy", x.clone, {}, lambda: (float((x.clone() - x).norm()), 0), bytes=2 * x.nbytes
    )
    for name in ROW_OPS:
        for shape in shapes:
            yield from _both_ways(name, shape, dtype)


def _both_ways(name: str, shape: Shape, dtype: str) -> Iterator[Case]:
    op, arguments = ROW_OPS[name], _row_peers.arguments_of(name, shape, dtype)
    wanted, width = len(op.arguments), shape[-1]
    sides = {"ours": op.ours, "torch.compile": _row_peers.compiled(op.torch), "Liger": op.liger}
    if width > LIGER_WIDEST or (name == "rope" and width > 16384):
        del sides["Liger"]
    grads = [torch.randn_like(each) for each in _several(op.ours(*arguments))]

    def calls(
        side: str, function: Callable[..., Any], dtype: Any = None
    ) -> list[Callable[[], Any]]:
        """Each side has tensors of its own, since Liger overwrites some."""
        own, own_grads = (
            [x.to(dtype or x.dtype, copy=True) for x in xs] for xs in (arguments, grads)
        )
        leaves = own[:wanted]
        if (side, name) == ("Liger", "rope"):
            own[0] = leaves = [x.contiguous() for x in own[0].chunk(2, 2)]
            own_grads = [x.contiguous().transpose(1, 2) for x in own_grads[0].chunk(2, 2)]
        for each in leaves:
            each.requires_grad_()
        results = _several(function(*own))
        backward = partial(torch.autograd.grad, results, leaves, own_grads, retain_graph=True)
        return [lambda: _several(function(*own)), backward]

    made = {side: calls(side, function) for side, function in sides.items()}
    ours, truths = made.pop("ours"), calls("truth", op.torch, torch.float32)
    for i, way in enumerate(["", " backward"]):

        def check(i: int = i) -> tuple[float, float]:
            return _row_peers.error_of(ours[i](), truths[i]()), 4 * torch.finfo(
                grads[0].dtype
            ).eps + 1e-5

        peers = {side: each[i] for side, each in made.items()}
        yield Case(
            f"{name}{way} {width}", ours[i], peers, check, bytes=op.passes[i] * arguments[0].nbytes
        )


def _several(results: Any) -> tuple[Any, ...]:
    return results if type(results) is tuple else (results,)
