"""The driver that Triton asks about its GPU, and loads its kernels with."""

import re
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NoReturn
from unittest import mock

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.backends.driver import DriverBase
from triton.backends.nvidia.driver import ty_to_cpp

from warpwright._base.errors import Error
from warpwright._base.targets import Target
from warpwright._launch.triton.launcher import WARP, Launcher
from warpwright._launch.triton.stream import Stream
from warpwright._launch.triton.torch_cuda import MAX_THREADS, capability_of

_REGISTER_GRANULE = 8  # a thread is given registers in such steps


class _DeviceZero(int):
    """Triton keeps kernels and limits by device, so this equals only its own target's device."""

    target: Target

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _DeviceZero) and other.target == self.target

    def __hash__(self) -> int:
        return hash(self.target)


class Driver(DriverBase):
    launcher_cls = Launcher

    def __init__(self, target: Target, sm_count: int, stream: Stream) -> None:
        self.utils = self
        self.stream = stream
        self._sm_count = sm_count
        self._target = target
        self._device = _DeviceZero()
        self._device.target = target

    @contextmanager
    def active(self) -> Iterator[None]:
        if triton.knobs.runtime.interpret:
            raise Error("Triton compiles no PTX to simulate while TRITON_INTERPRET is set")
        if triton.knobs.compilation.store_binary_only:
            raise Error("Triton keeps no PTX to simulate while TRITON_STORE_BINARY_ONLY is set")
        # `set_active` could not be undone on a machine that has no driver to go back to.
        with mock.patch.object(triton.runtime.driver, "_active", self):
            yield

    @classmethod
    def is_active(cls) -> bool:
        return False  # Triton never picks it by itself

    def get_current_target(self) -> GPUTarget:
        major, minor = capability_of(self._target)
        return GPUTarget("cuda", major * 10 + minor, WARP)

    def get_current_device(self) -> int:
        return self._device

    def set_current_device(self, device: object) -> None:
        pass

    def get_current_stream(self, device: object = None) -> int:
        return 0

    def get_device_capability(self, device: object = None) -> tuple[int, int]:
        return capability_of(self._target)

    def get_active_torch_device(self) -> torch.device:
        return torch.device("cpu")

    def get_device_interface(self) -> Any:
        return torch.cuda

    def map_python_to_cpp_type(self, ty: str) -> Any:
        return ty_to_cpp(ty)

    def get_benchmarker(self) -> Any:
        return triton.testing.do_bench

    def get_empty_cache_for_benchmark(self) -> NoReturn:
        raise Error("the simulator predicts no time; benchmark outside of simulate_triton")

    # What Triton finds under `utils`.

    def get_device_properties(self, device: object) -> dict[str, int]:
        return {
            "max_shared_mem": self._target.shared_bytes,
            "max_num_regs": self._target.registers_per_sm,
            "multiprocessor_count": self._sm_count,
            "warpSize": WARP,
        }

    def load_binary(self, name: str, cubin: bytes, shared: int, device: object) -> tuple[Any, ...]:
        """A module, a function, its registers, its spilled words and the most threads for it."""
        with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
            file.write(cubin)
            file.flush()
            command = [triton.knobs.nvidia.cuobjdump.path, "--dump-resource-usage", file.name]
            report = subprocess.run(command, capture_output=True, text=True, check=True).stdout
        [usage] = re.findall(rf"Function {re.escape(name)}:\s+REG:(\d+) STACK:(\d+)", report)
        registers, stack_bytes = map(int, usage)
        granted = -(-registers // _REGISTER_GRANULE) * _REGISTER_GRANULE
        threads = min(MAX_THREADS, self._target.registers_per_sm // granted)
        return name, name, registers, stack_bytes // 4, threads

    def unload_module(self, module: object) -> None:
        pass

    def set_printf_fifo_size(self, size: int) -> None:
        pass
