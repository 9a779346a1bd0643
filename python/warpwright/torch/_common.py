"""What the ops' operators share.

Each op has an operator, whose arguments are those that a schema can hold, and a function with the
op's own signature that calls it. An operator's first option is an integer, because DTensor's cache
of shardings tells calls apart only by the arguments from the first integer on.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import wraps
from inspect import signature
from typing import Any, NoReturn

import torch
from torch.distributed.tensor import Placement, Replicate

from warpwright._base.dtypes import dtype_name
from warpwright._base.errors import ArgumentError
from warpwright._frontend.statements import InlineFunction

# The placements of the results, and of the arguments, over one dimension of a mesh.
Sharding = tuple[list[Placement | None], list[Placement | None]]


def define(
    name: str, run: Callable[..., Any], fake: Callable[..., Any]
) -> torch.library.CustomOpDef:
    """An operator, with `run`'s signature, that raises when its gradient is asked for."""
    names = signature(run).parameters
    handles = [i for i, each in enumerate(names) if each in ("epilogue", "score", "mask")]

    @wraps(run)
    def checked(*arguments: Any) -> Any:
        result = run(*arguments)
        for function in (function_of(arguments[i]) for i in handles):
            if function is not None and function.writes:
                raise ArgumentError(
                    f"{name}: {function.name} writes a tensor of its own, which torch would not "
                    "know of; call the op outside torch.compile, on tensors that need no gradient"
                )
        return result

    made = torch.library.custom_op(f"warpwright::{name}", checked, mutates_args=())
    made.register_fake(fake)
    made.register_autograd(lambda *_: refuse_gradient(name))
    return made


def refuse_gradient(name: str) -> NoReturn:
    raise ArgumentError(f"{name} has no gradient; detach its arguments, or use torch.no_grad()")


def deliver(op: str, result: torch.Tensor, out: torch.Tensor | None) -> torch.Tensor:
    if out is None:
        return result
    if (out.shape, out.dtype, out.device) != (result.shape, result.dtype, result.device):
        raise ArgumentError(
            f"{op}: out is {_described(out)}, but the result is {_described(result)}"
        )
    return out.copy_(result)


def _described(tensor: torch.Tensor) -> str:
    return f"{tensor.dtype} {tuple(tensor.shape)} on {tensor.device}"


def torch_dtype(dtype: object) -> torch.dtype | None:
    return dtype if isinstance(dtype, torch.dtype | None) else getattr(torch, dtype_name(dtype))


def handle_of(function: object) -> int | None:
    """A number that stands for an inline function in a graph, and that torch.compile guards."""
    if function is not None and not isinstance(function, InlineFunction):
        raise ArgumentError(f"a {type(function).__name__} is given for a @T.inline function")
    return None if function is None else id(function)


def function_of(handle: int | None) -> InlineFunction | None:
    return None if handle is None else InlineFunction.by_id[handle]


def packed(keywords: Mapping[str, Any]) -> tuple[list[torch.Tensor], str, list[Any]]:
    """A function's own arguments, as the tensors, the names of all, and the numbers."""
    tensors = {name: x for name, x in keywords.items() if isinstance(x, torch.Tensor)}
    numbers = {name: x for name, x in keywords.items() if name not in tensors}
    return list(tensors.values()), " ".join([*tensors, *numbers]), list(numbers.values())


def unpacked(tensors: Sequence[torch.Tensor], names: str, numbers: Sequence[Any]) -> dict[str, Any]:
    return dict(zip(names.split(), [*tensors, *numbers], strict=True))


def replicated(results: int, tensors: Sequence[object]) -> Sharding:
    """Every rank does all of the work. `tensors` are the call's, and None where it has none."""
    return [Replicate()] * results, [Replicate() for x in tensors if x is not None]
