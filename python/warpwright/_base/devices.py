"""The GPUs of this machine, and which targets each can run."""

import sys
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache

from warpwright import _runtime
from warpwright._base.targets import Target


@dataclass(frozen=True)
class Gpu:
    index: int
    name: str
    capability: tuple[int, int]
    sm_count: int
    target: str  # the one with all of this GPU's instructions, such as "sm_90a"

    @property
    def targets(self) -> list[Target]:
        """Those of ours that it runs, the best first."""
        return [target for target in reversed(Target.all()) if self.runs(target)]

    def runs(self, target: str) -> bool:
        return _runtime.runs(*self.capability, target)

    def runs_cubin(self, target: str) -> bool:
        return _runtime.runs_cubin(*self.capability, target)


@cache
def gpu(index: int) -> Gpu:
    """Raises DriverError, saying why, if there is no such GPU."""
    device = _runtime.describe_device(index)
    plain = f"sm_{device.major}{device.minor}"
    target = next((each for each in reversed(Target.all()) if each.rstrip("af") == plain), plain)
    return Gpu(index, device.name, (device.major, device.minor), device.sm_count, target)


def current_gpu() -> Gpu | None:
    # torch can select a GPU without making its context current.
    torch_cuda = sys.modules.get("torch.cuda")
    if torch_cuda and torch_cuda.is_initialized():
        return gpu(torch_cuda.current_device())
    index = _runtime.current_device()
    return None if index is None else gpu(index)


def gpu_of(args: Iterable[object]) -> Gpu | None:
    """The GPU of the first tensor that is on one. Binding the call refuses mixed devices."""
    index = _runtime.first_gpu_among(tuple(args))
    return None if index < 0 else gpu(index)
