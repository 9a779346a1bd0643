"""What stands in for TVM's CUDA runtime, and for a module that is linked with it."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from typing import Any

import tvm_ffi

from warpwright._launch.tvm.kernels import Kernel, kernels_of
from warpwright._launch.tvm.memory import Array, as_if_on_gpu, memory_of
from warpwright._launch.tvm.tensor_maps import TensorMaps


@dataclass
class _Call:
    """A call of host code, which is under way."""

    tensors: Sequence[Array]
    error: BaseException | None = None  # kept whole, since TVM passes on only its text


_call: ContextVar[_Call | None] = ContextVar("call", default=None)


def _packed(function: Callable[..., None]) -> tvm_ffi.Function:
    def keeping_errors(*args: object) -> None:
        try:
            function(*args)
        except BaseException as error:
            if call := _call.get():
                call.error = error
            raise

    return tvm_ffi.convert(keeping_errors)


class Device:
    """The simulator, as TVM's host code sees it."""

    def __init__(self, reachable: Sequence[object], options: Mapping[str, Any]) -> None:
        self._reachable = reachable
        self._options = options
        self._maps = TensorMaps()
        self._runtime = {
            "__tvm_set_device": _packed(lambda *_: None),
            "runtime.cuTensorMapEncodeTiled": _packed(self._maps.encode),
        }

    def linker(self, link: Callable[..., Any]) -> Callable[..., Any]:
        """Takes the place of `link`, TVM's step from lowered IR to a runtime module."""

        def link_here(host: Any, devices: Mapping[Any, Any], host_target: Any) -> Any:
            if {target.kind.name for target in devices} != {"cuda"}:
                return link(host, devices, host_target)
            generate = import_module("tvm.tirx.build").codegen_build
            sources, kernels = [], []
            for target, functions in devices.items():
                sources.append(generate(functions, target))
                kernels += kernels_of(functions, sources[-1].inspect_source("cuda"), target)
            return Module(self, link(host, {}, host_target), kernels, sources)

        return link_here

    def launcher(self, kernel: Kernel) -> tvm_ffi.Function:
        def launch(*values: object) -> None:
            call = _call.get()
            others = [memory_of(as_if_on_gpu(tensor)) for tensor in self._reachable]
            kernel.launch(
                values, [*(call.tensors if call else ()), *others], self._maps, self._options
            )

        return _packed(launch)

    @contextmanager
    def standing_in(self, kernels: Mapping[str, tvm_ffi.Function]) -> Iterator[None]:
        """Host code looks among the global functions for whatever its module does not import."""
        functions = {**self._runtime, **kernels}
        earlier = {name: tvm_ffi.get_global_func(name, allow_missing=True) for name in functions}
        for name, function in functions.items():
            tvm_ffi.register_global_func(name, function, override=True)
        try:
            yield
        finally:
            for name, function in earlier.items():
                if function is None:
                    tvm_ffi.remove_global_func(name)
                else:
                    tvm_ffi.register_global_func(name, function, override=True)


class Module:
    """As much of a `tvm.runtime.Module` as calling it needs. `imports` hold the CUDA source."""

    def __init__(
        self, device: Device, host: Any, kernels: Sequence[Kernel], imports: Sequence[Any]
    ) -> None:
        self.imports = imports
        self._device = device
        self._host = host
        self._launchers = {kernel.name: device.launcher(kernel) for kernel in kernels}

    def get_function(self, name: str, query_imports: bool = False) -> Callable[..., Any]:
        return partial(self._run, self._host.get_function(name))

    __getitem__ = __getattr__ = get_function

    def __call__(self, *args: object) -> Any:
        return self.get_function("main")(*args)

    def _collect_from_import_tree(self, _wanted: object) -> list[Any]:
        """An Executable asks which parts have still to be compiled."""
        return []

    def _run(self, function: tvm_ffi.Function, *args: object) -> Any:
        passed = [as_if_on_gpu(x) if hasattr(x, "__dlpack__") else x for x in args]
        call = _Call([memory_of(x) for x in passed if isinstance(x, tvm_ffi.Tensor)])
        token = _call.set(call)
        try:
            with self._device.standing_in(self._launchers):
                return function(*passed)
        except Exception:
            if call.error is None:
                raise
            raise call.error from None
        finally:
            _call.reset(token)
