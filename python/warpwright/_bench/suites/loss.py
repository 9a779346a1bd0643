"""The mean cross-entropy, alone and with its gradient, beside torch.compile and Liger.

Liger waits for the GPU between its kernels, so each side's figure is the sum of its kernels' times,
from torch's profiler. Liger also overwrites the logits with their gradient, in its forward pass.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import torch
from liger_kernel.ops import LigerCrossEntropyFunction
from torch.nn import functional
from torch.profiler import ProfilerActivity, profile

from warpwright import ops
from warpwright._bench.suites import Case, _row_peers
from warpwright._bench.suites._row_peers import SHAPES, Shape

_CALLS = 10


def cases(shapes: Sequence[Shape] = SHAPES, dtype: str = "bfloat16") -> Iterator[Case]:
    for shape in shapes:
        logits = _row_peers.matrix(shape, dtype)
        labels = torch.randint(shape[1], logits.shape[:1], device="cuda")
        for with_gradient in (False, True):
            yield _case(logits, labels, with_gradient)


def _case(logits: Any, labels: Any, with_gradient: bool) -> Case:
    def call(function: Callable[..., Any], x: Any) -> tuple[Any, ...]:
        loss = function(x.requires_grad_(with_gradient), labels)
        return (loss, *torch.autograd.grad(loss, x)) if with_gradient else (loss,)

    def timed(function: Callable[..., Any]) -> Callable[[], float]:
        return partial(_kernel_seconds, partial(call, function, logits.clone()))

    def check() -> tuple[float, float]:
        found = call(ops.cross_entropy, logits.detach())
        expected = call(functional.cross_entropy, logits.float().detach())
        return _row_peers.error_of(found, expected), torch.finfo(logits.dtype).eps + 1e-5

    peers = {
        "torch.compile": timed(_row_peers.compiled(functional.cross_entropy)),
        "Liger": timed(lambda x, labels: LigerCrossEntropyFunction.apply(x, labels, None)[0]),
    }
    name = f"cross_entropy{' and gradient' * with_gradient} {logits.shape[1]}"
    moved = (3 if with_gradient else 1) * logits.nbytes
    return Case(name, timed(ops.cross_entropy), peers, check, bytes=moved, measure="call")


def _kernel_seconds(call: Callable[[], object]) -> float:
    call()
    torch.cuda.synchronize()
    with profile(activities=[ProfilerActivity.CUDA]) as record:
        for _ in range(_CALLS):
            call()
        torch.cuda.synchronize()
    return float(sum(each.device_time_total for each in record.key_averages()) / _CALLS / 1e6)
