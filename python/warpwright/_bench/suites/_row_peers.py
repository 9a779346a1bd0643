"""Each row op as torch and as Liger have it, and the arguments to try it on."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from liger_kernel import ops as liger
from liger_kernel.ops.softmax import LigerSoftmaxFunction
from torch.nn import functional

from warpwright import ops

# In 16 bits, each is five times an H100's L2.
SHAPES = [(2**27 // width, width) for width in (1024, 4096, 12288, 32768, 131072)]
LIGER_WIDEST = 65536  # of the ops that hold a row
_EPS, _HEAD = 1e-6, 128

Shape = tuple[int, ...]


@dataclass(frozen=True)
class RowOp:
    ours: Callable[..., Any]
    torch: Callable[..., Any]
    liger: Callable[..., Any]
    arguments: str  # "m" for each matrix and "v" for each vector
    passes: tuple[int, int]  # the matrices that must move, forward and backward


def _added(x: Any, w: Any, residual: Any) -> Any:
    total = x + residual
    return functional.rms_norm(total, w.shape, w, _EPS), total


def _rotated(x: Any, cos: Any, sin: Any) -> Any:
    low, high = x.chunk(2, -1)
    return x * cos[:, :, None] + torch.cat([-high, low], -1) * sin[:, :, None]


def _liger_rope(x: Any, cos: Any, sin: Any) -> Any:
    """It takes queries and keys, with heads before tokens."""
    return liger.LigerRopeFunction.apply(*(each.transpose(1, 2) for each in x), cos, sin)


ROW_OPS = {
    "rms_norm": RowOp(
        lambda x, w: ops.rms_norm(x, w, _EPS),
        lambda x, w: functional.rms_norm(x, w.shape, w, _EPS),
        lambda x, w: liger.LigerRMSNormFunction.apply(x, w, _EPS),
        "mv",
        (2, 3),
    ),
    "added rms_norm": RowOp(
        lambda x, w, residual: ops.rms_norm(x, w, _EPS, residual),
        _added,
        lambda x, w, residual: liger.LigerFusedAddRMSNormFunction.apply(x, residual, w, _EPS),
        "mvm",
        (4, 4),
    ),
    "layer_norm": RowOp(
        lambda x, w, b: ops.layer_norm(x, w, b, _EPS),
        lambda x, w, b: functional.layer_norm(x, w.shape, w, b, _EPS),
        lambda x, w, b: liger.LigerLayerNormFunction.apply(x, w, b, _EPS),
        "mvv",
        (2, 3),
    ),
    "softmax": RowOp(ops.softmax, lambda x: x.softmax(-1), LigerSoftmaxFunction.apply, "m", (2, 3)),
    "swiglu": RowOp(
        ops.swiglu,
        lambda gate, up: functional.silu(gate) * up,
        liger.LigerSiLUMulFunction.apply,
        "mm",
        (3, 5),
    ),
    "rope": RowOp(ops.rope, _rotated, _liger_rope, "m", (2, 2)),
}


def matrix(shape: Shape, dtype: str) -> Any:
    return torch.randn(shape, dtype=getattr(torch, dtype), device="cuda")


def arguments_of(name: str, shape: Shape, dtype: str) -> list[Any]:
    made = [matrix(shape, dtype) for _ in ROW_OPS[name].arguments]
    made = [
        x if kind == "m" else x[0].clone()
        for x, kind in zip(made, ROW_OPS[name].arguments, strict=True)
    ]
    if name != "rope":
        return made
    length = len(made[0]) // 8
    angles = torch.randn(1, length, _HEAD // 2, device="cuda").repeat(1, 1, 2)
    x = made[0][: 8 * length].view(8, length, -1, _HEAD)
    return [x, angles.cos().to(x.dtype), angles.sin().to(x.dtype)]


def compiled(function: Callable[..., Any]) -> Any:
    """For one shape. Its backward graph may be run again and again."""
    from torch._functorch import config

    config.donated_buffer = False
    torch.compiler.reset()
    return torch.compile(function, dynamic=False)


def error_of(found: Any, expected: Any) -> float:
    pairs = zip(found, expected, strict=True)
    return max(float(((x.float() - truth).norm() / truth.norm()).detach()) for x, truth in pairs)
