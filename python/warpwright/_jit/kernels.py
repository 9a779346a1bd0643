"""Kernels as Python objects, which compile themselves when they are called."""

from __future__ import annotations

import copy
import inspect
from collections.abc import Callable, Mapping
from dataclasses import fields, is_dataclass
from functools import cached_property, update_wrapper
from typing import Any

from warpwright import _compiler
from warpwright._base import devices
from warpwright._base.targets import SIMULATED
from warpwright._frontend.kernels import constexpr, read_kernel
from warpwright._frontend.source import Source
from warpwright._jit import compilations
from warpwright._launch.compiled import CompiledKernel


class Kernel:
    """A kernel as IR. Calling it compiles it for its arguments' device, once, and runs it."""

    def __init__(self, source: Source, constants: Mapping[str, object]) -> None:
        self._reading = read_kernel(source, constants)
        self._ir = self._reading.ir
        self._compiled: dict[str | None, CompiledKernel] = {}
        self._latest: CompiledKernel | None = None
        update_wrapper(self, source.function, updated=())

    @property
    def name(self) -> str:
        return self._ir.name

    def script(self) -> str:
        """The IR, as source."""
        return self._ir.script()

    def show(self) -> None:
        """Prints the IR."""
        print(self.script())

    def __call__(self, *args: object) -> None:
        if self._latest is not None and self._latest._launcher.try_launch(args):
            return
        gpu = devices.gpu_of(args)
        compiled = self._compiled_for(self._target_for(gpu))
        compiled(*args)
        if gpu is not None:
            self._latest = compiled

    def _target_for(self, gpu: devices.Gpu | None) -> str:
        """That of `gpu` if the kernel suits it, and otherwise one for the simulator."""
        candidates = *(gpu.targets if gpu else ()), *SIMULATED
        return next(filter(self._ir.suits, candidates), SIMULATED[0])

    def _compiled_for(self, target: str) -> CompiledKernel:
        if compiled := self._compiled.get(target):
            compilations.count("hits")
            return compiled
        compiled = compilations.compilation_of(self._ir, target)
        for position, function in self._reading.owners.items():
            kind = compiled._artifact.parameters[position].kind
            function.writes |= getattr(kind, "written", False)
        return self._compiled.setdefault(target, compiled)

    def _with_ir(self, ir: _compiler.Kernel) -> Kernel:
        """What a pass has made of this kernel."""
        changed = copy.copy(self)
        changed._ir, changed._compiled, changed._latest = ir, {}, None
        return changed

    def _is_stale(self) -> bool:
        return not self._reading.captured.holds()

    def __repr__(self) -> str:
        return f"<Kernel {self.name}>"


class JitKernel:
    """A family of kernels, one for each choice of its `T.constexpr` parameters."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self._kernels: dict[object, Kernel] = {}
        update_wrapper(self, source.function, updated=())

    @property
    def name(self) -> str:
        return self._source.function.__name__

    @cached_property
    def _defaults(self) -> dict[str, object]:
        def is_constexpr(annotation: object) -> bool:
            is_postponed = type(annotation) is str and annotation.split(".")[-1] == "constexpr"
            return is_postponed or annotation is constexpr

        parameters = inspect.signature(self._source.function).parameters.values()
        return {each.name: each.default for each in parameters if is_constexpr(each.annotation)}

    @property
    def constexprs(self) -> tuple[str, ...]:
        """The names of the compile-time parameters."""
        return tuple(self._defaults)

    def specialize(self, **values: object) -> Kernel:
        """The kernel for these compile-time values. It is built once, and then remembered."""
        constants = self._defaults | values
        if len(constants) != len(self._defaults):
            unknown = ", ".join(name for name in values if name not in self._defaults)
            known = ", ".join(self._defaults) or "none"
            raise TypeError(f"{self.name} has no constexpr {unknown}; it has {known}")
        if missing := [name for name, v in constants.items() if v is inspect.Parameter.empty]:
            raise TypeError(f"{self.name} needs a value for {', '.join(missing)}")
        key = _cache_key(tuple(constants.values()))
        try:
            kernel = self._kernels.get(key)
        except TypeError as unhashable:
            raise TypeError(
                f"the constexprs of {self.name} must be hashable: {unhashable}"
            ) from None
        if kernel is None or kernel._is_stale():
            kernel = self._kernels[key] = Kernel(self._source, constants)
        return kernel

    def script(self) -> str:
        """The IR of the kernel that has the default values, as source."""
        return self.specialize().script()

    def __call__(self, *args: object, **constexprs: object) -> None:
        self.specialize(**constexprs)(*args)

    def __repr__(self) -> str:
        return f"<JitKernel {self.name}({', '.join(self.constexprs)})>"


def specialized(kernel: object) -> Kernel:
    """The kernel itself, or the one of a family that has the default constexprs."""
    if isinstance(kernel, JitKernel):
        return kernel.specialize()
    if not isinstance(kernel, Kernel):
        raise TypeError(f"{kernel!r} is not a kernel: decorate it with @T.prim_func or @T.jit")
    return kernel


def _cache_key(value: object) -> object:
    """Keeps apart what Python takes as equal and kernels do not: 1, 1.0 and True; 0.0 and -0.0."""
    if isinstance(value, tuple):
        return type(value), *map(_cache_key, value)
    if (
        is_dataclass(value)
        and not isinstance(value, type)
        and type(value).__eq__ is not object.__eq__
    ):
        return type(value), *(
            _cache_key(getattr(value, each.name)) for each in fields(value) if each.compare
        )
    return type(value), repr(value) if isinstance(value, float) else value


def source_of(function: Callable[..., Any], is_tirx: bool = False) -> Source:
    # Two frames up is the code that applies the decorator.
    definer = inspect.currentframe().f_back.f_back  # type: ignore[union-attr]
    if definer is None or definer.f_locals is definer.f_globals:
        return Source(function, is_tirx=is_tirx)
    mentioned = " ".join(
        a for a in getattr(function, "__annotations__", {}).values() if type(a) is str
    )
    return Source(function, {k: v for k, v in definer.f_locals.items() if k in mentioned}, is_tirx)


def prim_func(function: Callable[..., Any]) -> Kernel:
    """Makes a kernel of a function, now. The globals that it reads become constants."""
    return Kernel(source_of(function), {})


def jit(function: Callable[..., Any]) -> JitKernel:
    """Makes a kernel of a function later, for each choice of its `T.constexpr` parameters."""
    return JitKernel(source_of(function))
