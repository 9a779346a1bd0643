"""TVM's host side: targets, modules, executables and tensors."""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar, Token
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

import ml_dtypes  # noqa: F401 - as under TVM, NumPy then knows "bfloat16" by name
import numpy as np

import warpwright as ww
from warpwright import _compiler
from warpwright._base import devices
from warpwright._base.dtypes import numpy_dtype
from warpwright._base.errors import ArgumentError, Error, KernelError
from warpwright._frontend.values import type_name
from warpwright._jit.kernels import Kernel
from warpwright._tirx import tensor_maps
from warpwright._tirx.absent import lacking

if TYPE_CHECKING:
    from typing_extensions import Self

_entered: ContextVar[Target | None] = ContextVar("target", default=None)


class DataType(str):
    """The name of a type, with its size."""

    __slots__ = ()

    def __new__(cls, dtype: object) -> Self:
        return super().__new__(cls, type_name(dtype))

    @property
    def lanes(self) -> int:
        return int(self.partition("x")[2] or 1)

    @property
    def bits(self) -> int:
        """Of one lane."""
        return _compiler.bits_of(self) // self.lanes

    @property
    def itemsize(self) -> int:
        return -(-_compiler.bits_of(self) // 8)


class Target:
    """`Target("cuda")`, or `Target({"kind": "cuda", "arch": "sm_100a"})` for one chip."""

    def __init__(self, target: str | Mapping[str, str] | Target, host: object = None) -> None:
        self.named_arch: str | None
        if isinstance(target, Target):
            kind, self.named_arch = "cuda", target.named_arch
        elif isinstance(target, str):
            kind, self.named_arch = target, None
        else:
            kind, self.named_arch = target.get("kind", ""), target.get("arch")
        if self.named_arch == "sm_100f":  # the family, of which sm_100a is the chip that we know
            self.named_arch = "sm_100a"
        if kind != "cuda":
            raise ArgumentError(
                f'the target is {target!r}, but Warpwright compiles for "cuda" or for '
                '{"kind": "cuda", "arch": ...}'
            )
        self._outer: list[Token[Target | None]] = []

    @property
    def arch(self) -> str:
        """Where none is named, each kernel gets its own, and this is the simulator's newest."""
        return self.named_arch or "sm_100a"

    def with_host(self, host: object) -> Self:
        """The same target: no host code is generated."""
        return self

    def __enter__(self) -> Self:
        self._outer.append(_entered.set(self))
        return self

    def __exit__(self, *error: object) -> None:
        _entered.reset(self._outer.pop())

    def __repr__(self) -> str:
        return f"Target({ ({'kind': 'cuda', 'arch': self.arch} if self.named_arch else 'cuda')!r})"


class IRModule(dict[str, Kernel]):
    """Kernels by name."""

    arch: str | None = None

    @classmethod
    def from_expr(cls, kernel: Kernel) -> Self:
        return cls(main=kernel)

    def bound_to(self, arch: str | None) -> Self:
        self.arch = arch
        return self

    def script(self) -> str:
        return "\n".join(kernel.script() for kernel in self.values())

    def show(self) -> None:
        print(self.script())


class _Function:
    """A compiled kernel whose findings are printed, each once, rather than raised."""

    def __init__(self, compiled: ww.CompiledKernel) -> None:
        self.compiled = compiled
        self._shown: set[tuple[str, tuple[int, ...]]] = set()

    def __call__(self, *given: object) -> None:
        compiled, args = tensor_maps.with_callers_maps(self.compiled, given)
        if devices.gpu_of(args):
            return compiled(*args)
        run = compiled.simulate(*args, on_error="continue")
        fatal = None if run.completed else run.findings[-1]
        for finding in run.findings:
            key = finding.name, tuple(place.ptx_line for place in finding.places)
            if finding is not fatal and key not in self._shown:
                self._shown.add(key)
                print(finding, file=sys.stderr)
        if fatal:
            message = f"{run.kernel} cannot finish\n{fatal}"
            raise KernelError(message, kind=fatal.kind, findings=run.findings)


class Executable:
    """What `tvm.compile` gives. It stands for TVM's runtime module too, so `mod` is itself."""

    def __init__(self, kernels: Mapping[str, ww.CompiledKernel]) -> None:
        self._functions = {name: _Function(compiled) for name, compiled in kernels.items()}
        ptx = "\n".join(compiled.ptx for compiled in kernels.values())
        self.imports = [SimpleNamespace(inspect_source=lambda format="": ptx)]
        self.mod = self

    def jit(self) -> Self:
        return self

    def __call__(self, *args: object) -> None:
        self[next(iter(self._functions)) if len(self._functions) == 1 else "main"](*args)

    def __getitem__(self, name: str) -> Callable[..., None]:
        if name not in self._functions:
            known = ", ".join(self._functions) or "none"
            raise AttributeError(f"this module has no function {name}; it has {known}")
        return self._functions[name]

    get_function = __getitem__

    def __getattr__(self, name: str) -> Callable[..., None]:
        if name[0] == "_":
            raise AttributeError(name)
        return self[name]


def compile(
    mod: Kernel | Mapping[str, Kernel],
    target: str | Mapping[str, str] | Target | None = None,
    *,
    tir_pipeline: str | None = "tirx",
) -> Executable:
    """Compiles each kernel as `warpwright.compile` does."""
    if tir_pipeline not in ("tirx", "default", None):
        raise ArgumentError(f'tir_pipeline is {tir_pipeline!r}, but the only one here is "tirx"')
    arch = Target(target or _entered.get() or "cuda").named_arch or getattr(mod, "arch", None)
    kernels = mod if isinstance(mod, Mapping) else {"main": mod}
    return Executable({name: ww.compile(kernel, arch) for name, kernel in kernels.items()})


class Tensor(np.ndarray[Any, Any]):
    def numpy(self) -> np.ndarray[Any, Any]:
        return np.array(self)


def cuda(index: int = 0) -> SimpleNamespace:
    """The device of `tensor` and `empty`, which is the simulator."""
    return SimpleNamespace(exist=True, sync=lambda: None)


def tensor(array: Any, device: object = None) -> Tensor:
    """A copy of `array` in host memory."""
    return np.asarray(array).copy().view(Tensor)


def empty(shape: Sequence[int], dtype: object = "float32", device: object = None) -> Tensor:
    """An uninitialised tensor in host memory."""
    return np.empty(shape, numpy_dtype(type_name(dtype))).view(Tensor)


_global_functions: dict[str, Callable[..., Any]] = {tensor_maps.ENCODE: tensor_maps.encode}


def register_global_func(
    name: str, f: Callable[..., Any] | None = None, override: bool = False
) -> Any:
    """Warpwright calls none of these: it makes no CUDA C++ for a callback to change."""

    def register(function: Callable[..., Any]) -> Callable[..., Any]:
        _global_functions[name] = function
        return function

    return register(f) if f else register


def get_global_func(name: str, allow_missing: bool = False) -> Callable[..., Any] | None:
    if name not in _global_functions and not allow_missing:
        raise Error(lacking(f"the global function {name}"))
    return _global_functions.get(name)
