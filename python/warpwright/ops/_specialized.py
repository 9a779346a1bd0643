"""The kernel that an op keeps from call to call."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from warpwright._base.devices import Gpu
from warpwright._jit.compile import compile
from warpwright._launch.compiled import CompiledKernel
from warpwright._runtime import Views

_USERS_FUNCTIONS = ("epilogue", "score", "mask")

View = tuple[Sequence[int], Sequence[int]]  # a shape and its strides
Launcher = Callable[..., bool]


class Specialized:
    """A kernel with its constexprs. It follows the constants that users' functions read."""

    def __init__(
        self, kernel: Any, target: str, constexprs: dict[str, object], load_on: Gpu | None = None
    ) -> None:
        self._specialize = partial(kernel.specialize, **constexprs)
        self._target = target
        self._has_function = any(constexprs.get(name) is not None for name in _USERS_FUNCTIONS)
        self._kernel = self._specialize()
        self._compiled = compile(self._kernel, target)
        if load_on:
            self._compiled._load(load_on)

    def __call__(self, *args: Any) -> None:
        self._current()(*args)

    def launcher(self, views: Sequence[View]) -> Launcher:
        """A quick way to call the kernel on `views` of its first tensors. That gives False, with
        nothing done, until the kernel has been called on the tensors' GPU."""
        held = Views(views)
        return lambda *args: self._current()._launcher.try_launch(args, held)

    def _current(self) -> CompiledKernel:
        if self._has_function and self._kernel._is_stale():
            self._kernel = self._specialize()
            self._compiled = compile(self._kernel, self._target)
        return self._compiled
