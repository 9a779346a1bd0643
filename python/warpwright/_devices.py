"""The GPUs of this machine, and which targets each can run."""

import re
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache

from warpwright import _runtime


@dataclass(frozen=True)
class Gpu:
    index: int
    name: str
    capability: tuple[int, int]
    sm_count: int
    target: str  # the one with all of this GPU's instructions, such as "sm_90a"

    def runs(self, target: str) -> bool:
        """Whether PTX for the target runs here.

        "sm_90a" needs that very chip, "sm_100f" its family, and plain "sm_80" that or any later.
        """
        capability, suffix = _parse_target(target)
        if suffix == "a":
            return self.capability == capability
        same_family = self.capability[0] == capability[0]
        return self.capability >= capability and (same_family or suffix != "f")

    def runs_cubin(self, target: str) -> bool:
        """Unlike PTX, machine code never carries over to a later generation."""
        (major, _), _ = _parse_target(target)
        return self.runs(target) and self.capability[0] == major


@cache
def gpu(index: int) -> Gpu:
    """Raises DriverError, saying why, if there is no such GPU."""
    device = _runtime.describe_device(index)
    target = f"sm_{device.major}{device.minor}{'a' if device.major >= 9 else ''}"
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


@cache
def _parse_target(target: str) -> tuple[tuple[int, int], str]:
    match = re.fullmatch(r"sm_(\d+)(\d)([af]?)", target)
    if match is None:
        raise ValueError(f"{target!r} is not a target; one looks like sm_90a")
    return (int(match[1]), int(match[2])), match[3]
