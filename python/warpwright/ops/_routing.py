"""Sends a call of an op to the plain function or, where a framework must see it, through that."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable, Iterable
from functools import wraps
from typing import Any, ParamSpec, TypeVar, cast

_Parameters = ParamSpec("_Parameters")
_Result = TypeVar("_Result")


def routed(op: Callable[_Parameters, _Result]) -> Callable[_Parameters, _Result]:
    """torch's dispatcher takes longer than a launch, so calls that do not need it go round it."""
    name = op.__name__
    parameters = list(inspect.signature(op).parameters)
    out_position = parameters.index("out") if "out" in parameters else len(parameters)

    @wraps(op)
    def call(*args: Any, **options: Any) -> Any:
        values = (*args, *options.values()) if options else args
        torch = sys.modules.get("torch")
        if torch is not None and _needs_dispatcher(torch, values):
            import warpwright.torch

            return warpwright.torch._CALLS[name](*args, **options)
        if "jax" in sys.modules and any(isinstance(x, sys.modules["jax"].Array) for x in values):
            from warpwright.ops._jax import call_on_views

            return call_on_views(op, args, options)

        result = op(*args, **options)
        out = args[out_position] if len(args) > out_position else options.get("out")
        if out is not None and torch is not None and isinstance(out, torch.Tensor):
            torch.autograd.graph.increment_version(out)  # autograd may have saved what it held
        return result

    return cast("Callable[_Parameters, _Result]", call)


def _needs_dispatcher(torch: Any, values: Iterable[object]) -> bool:
    """Whether the call is traced or transformed, has a tensor subclass, or needs a gradient."""
    is_watched = (
        torch.compiler.is_compiling()
        or torch._C._len_torch_dispatch_stack() > 0
        or torch._C._are_functorch_transforms_active()
        or torch._C._is_tracing()
    )
    tensor = torch.Tensor
    for x in values:
        if isinstance(x, tensor) and (
            is_watched
            or (type(x) is not tensor and type(x) is not torch.nn.Parameter)
            or (x.requires_grad and torch.is_grad_enabled())
            or x.is_meta
        ):
            return True
    return False
