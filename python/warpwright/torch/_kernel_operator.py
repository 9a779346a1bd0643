"""Makes a `torch.library` operator of a user's kernel."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection
from typing import Any

import torch

from warpwright import _runtime
from warpwright._base.errors import ArgumentError
from warpwright._jit.compile import compile
from warpwright._jit.kernels import JitKernel, Kernel
from warpwright._launch.compiled import CompiledKernel


def operator(
    name: str,
    kernel: Kernel | JitKernel | CompiledKernel,
    *,
    outputs: Callable[..., Any] | None = None,
    backward: Callable[..., Any] | None = None,
    setup_context: Callable[..., None] | None = None,
) -> torch.library.CustomOpDef:
    """Registers a kernel as the operator `name`, such as "mylib::scale", and returns that.

    Args:
        outputs: Takes the kernel's inputs, and allocates the tensors that it writes, in order. The
            operator then takes only the inputs, and returns those tensors. Without it, the operator
            takes all of the kernel's arguments, and writes in place.
        backward: `backward(ctx, *grads)` gives a gradient, or None, for each input.
        setup_context: `setup_context(ctx, inputs, output)` saves what `backward` needs.
    """
    if not re.fullmatch(r"[A-Za-z_]\w*::[A-Za-z_]\w*", name, re.ASCII):
        raise ArgumentError(f'operator: the name is {name!r}, but must be like "mylib::scale"')
    compiled = kernel if isinstance(kernel, CompiledKernel) else compile(kernel)
    parameters, written = compiled._artifact.parameters, compiled._outputs
    if not written:
        raise ArgumentError(f"{name}: the kernel writes no tensor, so torch would never run it")
    if backward is None and setup_context is not None:
        raise ArgumentError(f"{name}: setup_context is given, but backward is not")
    if outputs is None:
        if backward is not None:
            raise ArgumentError(
                f"{name}: torch has no gradients of in-place operators; pass outputs="
            )
        return _in_place(name, kernel, parameters, written)

    def allocate(*inputs: Any) -> Any:
        made = outputs(*inputs)
        tensors = tuple(made) if isinstance(made, tuple | list) else (made,)
        if len(tensors) != len(written) or not all(map(torch.is_tensor, tensors)):
            names = ", ".join(written.values())
            raise ArgumentError(f"{name}: outputs must give one tensor for each of: {names}")
        return tensors if len(written) > 1 else tensors[0]

    def run(*inputs: Any) -> Any:
        made, arguments = allocate(*inputs), list(inputs)
        for position, tensor in zip(written, made if len(written) > 1 else [made], strict=True):
            arguments.insert(position, tensor)
        kernel(*arguments)
        return made

    inputs = (_declared(i, each) for i, each in enumerate(parameters) if i not in written)
    schema = f"({', '.join(inputs)}) -> ({', '.join(['Tensor'] * len(written))})"
    made = torch.library.custom_op(name, run, mutates_args=(), schema=schema)
    made.register_fake(allocate)
    if backward is not None:
        made.register_autograd(backward, setup_context=setup_context)
    return made


def _in_place(
    name: str,
    kernel: Callable[..., None],
    parameters: list[_runtime.Parameter],
    written: Collection[int],
) -> torch.library.CustomOpDef:
    def run(*arguments: Any) -> None:
        kernel(*arguments)

    declared = (_declared(i, each, i in written) for i, each in enumerate(parameters))
    mutated = [_name(i, parameters[i]) for i in written]
    schema = f"({', '.join(declared)}) -> ()"
    return torch.library.custom_op(name, run, mutates_args=mutated, schema=schema)


def _declared(position: int, parameter: _runtime.Parameter, is_mutated: bool = False) -> str:
    if isinstance(parameter.kind, _runtime.TensorParameter):
        kind = f"Tensor(a{position}!)" if is_mutated else "Tensor"
    else:
        dtype = parameter.kind.dtype
        kind = "bool" if dtype == "bool" else "SymInt" if "int" in dtype else "float"
    return f"{kind} {_name(position, parameter)}"


def _name(position: int, parameter: _runtime.Parameter) -> str:
    """torch's schemas are ASCII."""
    return parameter.name if parameter.name.isascii() else f"argument{position}"
