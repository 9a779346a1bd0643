"""Autocast, DTensors and `out=`, around an op's operator. Dynamo traces this."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from warpwright.ops._core import driver, torch_operators
from warpwright.ops._core.declaration import Declaration
from warpwright.ops._core.libraries import library_of

_CASTABLE = torch.float32, torch.float16, torch.bfloat16


def call(op: Declaration, given: dict[str, Any]) -> Any:
    out = given.get("out")
    for name in op.autocast if out is None else ():  # nor are torch's own cast if given `out`
        if name in given:
            given[name] = _autocast(given[name], op.autocast_to)
    is_compiling = torch.compiler.is_dynamo_compiling()
    if not is_compiling and not library_of(Tensor).must_dispatch(given.values()):
        return driver.run(op, given)

    if out is not None:
        given["out"] = None
    if any(hasattr(x, "placements") for x in given.values() if isinstance(x, Tensor)):
        from warpwright.ops._core import dtensors

        results = dtensors.call(op, {**op.defaults, **given})
    else:
        results = torch_operators.call(op, given)
    if out is not None:
        ours = results[0].dtype, results[0].shape, results[0].device
        if not isinstance(out, Tensor) or (out.dtype, out.shape, out.device) != ours:
            raise op.error(f"out is {_described(out)}, but the result is {_described(results[0])}")
        results[0] = out.copy_(results[0])
    return op.packed(results)


def _autocast(x: Any, dtype: str | None) -> Any:
    if not isinstance(x, Tensor) or x.dtype not in _CASTABLE or x.is_meta:
        return x
    if not torch.is_autocast_enabled(x.device.type) or (dtype and not x.is_cuda):
        return x
    return x.to(getattr(torch, dtype) if dtype else torch.get_autocast_dtype(x.device.type))


def _described(x: Any) -> str:
    return f"{x.dtype} {tuple(x.shape)} on {x.device}" if isinstance(x, Tensor) else "no tensor"
