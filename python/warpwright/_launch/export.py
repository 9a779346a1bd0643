"""Kernel files, which are loaded and launched with no compiler."""

import os
from pathlib import Path

from warpwright import _runtime
from warpwright._base import devices
from warpwright._base.errors import ArgumentError, FormatError
from warpwright._launch.compiled import CompiledKernel


def load(path: str | os.PathLike[str], target: str | None = None) -> CompiledKernel:
    """Reads what `warpwright compile --emit kernel` or `CompiledKernel.save` wrote.

    The default target is the file's first that runs on the current GPU, else its first.
    """
    try:
        artifacts = _runtime.read_artifacts(Path(path).read_bytes())
    except FormatError as error:
        raise FormatError(f"{path}: {error}") from None
    if target is None:
        gpu = devices.current_gpu()
        suited = [each for each in artifacts if gpu and gpu.runs(each.target)] or artifacts
    elif not (suited := [each for each in artifacts if each.target == target]):
        targets = ", ".join(each.target for each in artifacts)
        raise ArgumentError(f"{path} has no code for {target}; it has {targets}")
    return CompiledKernel(suited[0])
