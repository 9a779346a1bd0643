"""Sends a call of an op to the plain function or, where a framework must see it, through that."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable, Iterable
from functools import cache, wraps
from typing import Any, ParamSpec, TypeVar, cast

_Parameters = ParamSpec("_Parameters")
_Result = TypeVar("_Result")


def for_any_framework(op: Callable[_Parameters, _Result]) -> Callable[_Parameters, _Result]:
    """torch's dispatcher takes longer than a launch, so calls that do not need it go round it."""
    name = op.__name__
    parameters = list(inspect.signature(op).parameters)
    out_position = parameters.index("out") if "out" in parameters else len(parameters)

    @wraps(op)
    def call(*args: Any, **options: Any) -> Any:
        first = args[0] if args else options.get(parameters[0])
        out = args[out_position] if len(args) > out_position else options.get("out")
        torch = sys.modules.get("torch")
        if torch is None or not isinstance(first, torch.Tensor):
            if "jax" in sys.modules and isinstance(first, sys.modules["jax"].Array):
                from warpwright.ops._jax import call_on_views

                return call_on_views(op, args, options, out)
            return op(*args, **options)

        values = (*args, *options.values()) if options else args
        if torch.compiler.is_dynamo_compiling() or first.is_meta or _dispatcher_test()(values):
            import warpwright.torch

            return warpwright.torch._CALLS[name](*args, **options)
        result = op(*args, **options)
        if out is not None:
            torch._C._increment_version((out,))  # autograd may have saved what it held
        return result

    return cast("Callable[_Parameters, _Result]", call)


@cache
def _dispatcher_test() -> Callable[[Iterable[Any]], bool]:
    """Whether a call is traced or transformed, has a tensor subclass, or needs a gradient.

    Every call pays for it, so it looks up what it uses of torch only once.
    """
    from torch import _C, Tensor, is_grad_enabled
    from torch.nn import Parameter

    modes, is_traced = _C._len_torch_dispatch_stack, _C._is_tracing
    is_transformed = _C._are_functorch_transforms_active

    def test(values: Iterable[Any]) -> bool:
        for x in values:
            if type(x) is Tensor or type(x) is Parameter:
                if x.requires_grad and is_grad_enabled():
                    return True
            elif isinstance(x, Tensor) or (type(x) is tuple and test(x)):  # a scale may be a pair
                return True
        return bool(modes() or is_traced() or is_transformed())

    return test
