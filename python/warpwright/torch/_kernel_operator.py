"""Makes a `torch.library` operator of a user's kernel."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Sequence
from itertools import product
from typing import Any, NoReturn

import torch

from warpwright import _runtime
from warpwright._base import torch_internals, torch_tensors
from warpwright._base.errors import ArgumentError, CompileError
from warpwright._jit.kernels import JitKernel, Kernel, specialized
from warpwright._launch.compiled import CompiledKernel
from warpwright._tuning.autotune import TunedKernel
from warpwright.ops._core.torch_transforms import autograd_kernel, each_in_turn


def operator(
    name: str,
    kernel: Kernel | JitKernel | TunedKernel | CompiledKernel,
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
    compiled = kernel if isinstance(kernel, CompiledKernel) else _without_a_gpu(kernel)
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
    _differentiate(name, made, (backward, setup_context))

    @made.register_vmap
    def each(info: Any, axes: Sequence[int | None], *inputs: Any) -> Any:
        def one(*sample: Any) -> Sequence[torch.Tensor]:
            found = made(*map(_as_allocated, sample, axes))
            return found if len(written) > 1 else [found]

        results = each_in_turn(one, info.batch_size, axes, inputs)
        return tuple(results) if len(written) > 1 else results[0], 0

    return made


def _without_a_gpu(kernel: Kernel | JitKernel | TunedKernel) -> CompiledKernel:
    """Any one of its forms, which says what it writes. Modules define operators as they are
    imported: to ask for the GPU would start the driver, and no forked worker could use CUDA."""
    family: Any = kernel._kernel if isinstance(kernel, TunedKernel) else kernel
    choices = kernel._candidates if isinstance(kernel, TunedKernel) else [{}]
    failures = []
    for values, dtype in product(choices, ["bfloat16", "float32", "int32"]):
        try:
            if isinstance(family, JitKernel):
                one = family._with_dtypes(values, lambda name, position, dtype=dtype: dtype)  # type: ignore[misc]
            else:
                one = specialized(family)
            return one._compiled_for(one._target_for(None))
        except CompileError as failure:
            failures.append(failure)
    raise failures[0]


def _as_allocated(x: Any, axis: int | None) -> Any:
    """One of vmap's samples, laid out as a tensor of its own would be."""
    return x if axis is None else x.clone(memory_format=torch.contiguous_format)


def _differentiate(name: str, made: Any, given: tuple[Any, Any]) -> None:
    def save(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        if setup_context := torch_internals.registered_gradient(made, given)[1]:
            setup_context(ctx=ctx, inputs=inputs, output=output)

    def gradient(ctx: Any, *grads: torch.Tensor) -> Any:
        if backward := torch_internals.registered_gradient(made, given)[0]:
            return backward(ctx, *grads)
        raise RuntimeError(f"{name} has no gradient; give ww.torch.operator a backward=")

    rules = {"setup_context": save, "backward": gradient, "jvp": lambda *_: _refuse_tangent(name)}
    torch_internals.set_kernel(name, made, autograd_kernel(name, made, **rules))


def _refuse_tangent(name: str) -> NoReturn:
    raise ArgumentError(f"{name} has no forward-mode derivative; detach its arguments")


def _in_place(
    name: str,
    kernel: Callable[..., None],
    parameters: list[_runtime.Parameter],
    written: Collection[int],
) -> torch.library.CustomOpDef:
    def run(*arguments: Any) -> None:
        kernel(*(x.detach() if torch.is_tensor(x) else x for x in arguments))

    def seen_by_autograd(*arguments: Any) -> None:
        for x in filter(torch.is_tensor, arguments):
            if torch_tensors.has_tangent(x):
                _refuse_tangent(name)
        with torch_internals.below_autograd():
            made(*arguments)
        for position in written:
            if arguments[position].requires_grad:
                torch_tensors.end_history(arguments[position], name)

    def on_copies(arguments: Sequence[Any], copies: Sequence[Any]) -> list[torch.Tensor]:
        made(*copies)
        for position in written:
            arguments[position].copy_(copies[position])
        return []

    def negated(*arguments: Any) -> None:
        on_copies(arguments, [x.resolve_neg() if torch.is_tensor(x) else x for x in arguments])

    def each(info: Any, axes: Sequence[int | None], *arguments: Any) -> tuple[None, None]:
        def one(*sample: Any) -> list[torch.Tensor]:
            return on_copies(sample, list(map(_as_allocated, sample, axes)))

        if unmapped := [parameters[i].name for i in written if axes[i] is None]:
            raise ArgumentError(f"{name}: vmap must map {unmapped[0]}, since the kernel writes it")
        each_in_turn(one, info.batch_size, axes, arguments)
        return None, None

    declared = (_declared(i, each, i in written) for i, each in enumerate(parameters))
    mutated = [_name(i, parameters[i]) for i in written]
    schema = f"({', '.join(declared)}) -> ()"
    made = torch.library.custom_op(name, run, mutates_args=mutated, schema=schema)
    torch_internals.set_kernel(name, made, seen_by_autograd)
    torch_internals.set_kernel(name, made, negated, "Negative")
    made.register_vmap(each)
    return made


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
