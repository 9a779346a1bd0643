"""Tensors that a program asks for on the GPU. They are made on the CPU, and say otherwise.

Every tensor can be launched on, so every tensor's `is_cuda` is true. Only those that were asked for
on the GPU, and those computed from them, also give it as their `device`. Moving one between the two
makes a copy, as it does on a machine that has both.
"""

import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any
from unittest import mock
from weakref import WeakSet

import torch
from torch.overrides import TorchFunctionMode

from warpwright._base import torch_internals
from warpwright._launch.triton.torch_cuda import is_told_the_truth

_CPU, _GPU = torch.device("cpu"), torch.device("cuda", 0)
_GET_DEVICE = torch.Tensor.device.__get__
_IS_CUDA = torch.Tensor.is_cuda

_on_gpu: WeakSet[torch.UntypedStorage] = WeakSet()


@contextmanager
def gpu_tensors_on_cpu() -> Iterator[None]:
    with (
        torch.compiler.set_stance("force_eager"),  # a compiled graph would launch by itself
        mock.patch.object(torch.Tensor, "is_cuda", property(_is_cuda)),
        mock.patch.object(torch, "Generator", _Generator),
        _autocast_on_cpu(),
        # A mode is off while it handles a call, and so it would be in every `backward`.
        torch_internals.around_backward(lambda roots: _Placement(_any_on_gpu(roots))),
        _Placement(),
    ):
        yield


@contextmanager
def _autocast_on_cpu() -> Iterator[None]:
    start, is_enabled = torch.autocast.__init__, torch.is_autocast_enabled
    dtype_of = torch.get_autocast_dtype

    def where(device_type: str) -> str:
        return "cpu" if device_type == "cuda" else device_type

    def start_on_cpu(
        self: Any, device_type: str, dtype: Any = None, *args: Any, **named: Any
    ) -> None:
        dtype = dtype or dtype_of("cpu" if is_enabled("cpu") else device_type)
        start(self, where(device_type), dtype, *args, **named)

    with (
        mock.patch.object(torch.autocast, "__init__", start_on_cpu),
        mock.patch.multiple(
            torch,
            is_autocast_enabled=lambda device_type="cuda": is_enabled(where(device_type)),
            get_autocast_dtype=lambda device_type: dtype_of(where(device_type)),
        ),
    ):
        yield


def _is_cuda(tensor: torch.Tensor) -> bool:
    return bool(_IS_CUDA.__get__(tensor)) or not is_told_the_truth(sys._getframe(1))


class _Generator(torch.Generator):
    def __new__(cls, device: object = None) -> Any:
        return super().__new__(cls, _CPU)


class _Placement(TorchFunctionMode):
    def __init__(self, is_all_on_gpu: bool = False) -> None:
        super().__init__()
        self._is_all_on_gpu = is_all_on_gpu  # autograd makes gradients where no mode sees it

    def __torch_function__(
        self,
        function: Callable[..., Any],
        types: object,
        args: tuple[Any, ...] = (),
        named: dict[str, Any] | None = None,
    ) -> Any:
        named = dict(named or {})
        caller = sys._getframe(1)
        if function == _GET_DEVICE:
            is_on_gpu = self._is_all_on_gpu or _any_on_gpu(args)
            return _GPU if is_on_gpu and not is_told_the_truth(caller) else function(*args)
        if function is torch.device and torch_internals.sets_default_device(caller):
            device = function(*args, **named)
            return _CPU if _is_gpu(device) else device
        if function is torch.Tensor.cuda:
            return _moved(args[0], args[0], to_gpu=True)
        if function is torch.Tensor.cpu:
            return _moved(args[0], function(*args, **named), to_gpu=False)
        if function is torch.Tensor.to:
            return _to(*args, **named)
        if function in (torch.Tensor.pin_memory, torch.Tensor.record_stream):
            return args[0]

        named.pop("pin_memory", None)
        if function in (torch.mm, torch.bmm, torch.addmm, torch.baddbmm) and "out_dtype" in named:
            dtype = named.pop("out_dtype")  # which torch has for GPUs only
            args = tuple(each.to(dtype) for each in args)
        inputs = [*args, *named.values()]
        if (device := named.get("device")) is None:
            is_on_gpu = _any_on_gpu(inputs)
        elif is_on_gpu := _is_gpu(device):
            named["device"] = _CPU
        result = function(*args, **named)
        if is_on_gpu:
            _on_gpu.update(set(_storages([result])) - set(_storages(inputs)))
        return result


def _to(tensor: torch.Tensor, /, *args: Any, **named: Any) -> Any:
    where = named.get("device", args[0] if args else None)
    if where is None or isinstance(where, torch.dtype):
        to_gpu = _any_on_gpu([tensor])
    elif isinstance(where, torch.Tensor):
        to_gpu = _any_on_gpu([where])
    elif (to_gpu := _is_gpu(where)) and "device" in named:
        named["device"] = _CPU
    elif to_gpu:
        args = (_CPU, *args[1:])
    return _moved(tensor, tensor.to(*args, **named), to_gpu=to_gpu)


def _moved(tensor: torch.Tensor, converted: torch.Tensor, *, to_gpu: bool) -> torch.Tensor:
    if converted is tensor and to_gpu != _any_on_gpu([tensor]):
        converted = tensor.clone()
    if to_gpu:
        _on_gpu.update(_storages([converted]))
    return converted


def _is_gpu(device: object) -> bool:
    return isinstance(device, int) or str(device).partition(":")[0] == "cuda"


def _any_on_gpu(values: Iterable[object]) -> bool:
    return bool(_on_gpu) and any(storage in _on_gpu for storage in _storages(values))


def _storages(values: Iterable[object]) -> Iterator[torch.UntypedStorage]:
    for value in values:
        if isinstance(value, tuple | list):
            yield from _storages(value)
        elif isinstance(value, torch.Tensor) and torch_internals.has_storage(value):
            yield value.untyped_storage()
