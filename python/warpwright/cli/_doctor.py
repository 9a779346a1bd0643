"""Say what this machine can do with Warpwright, and what would let it do more."""

from __future__ import annotations

import argparse
import platform
import sys
import tempfile
from collections.abc import Iterator
from importlib import metadata
from typing import TYPE_CHECKING, NamedTuple

import warpwright as ww
from warpwright import _runtime
from warpwright._base import cache, devices, toolkit
from warpwright._base.errors import DriverError, ToolError
from warpwright._base.targets import SIMULATED, Target
from warpwright.cli._usage import Status

if TYPE_CHECKING:
    from warpwright._base.devices import Gpu

# The first CUDA that reads our oldest PTX, and the series of its driver.
_LEAST_CUDA, _LEAST_DRIVER = (12, 0), 525
# The same, for every instruction that we have.
_FULL_CUDA, _FULL_DRIVER = (12, 9), 575


class _Line(NamedTuple):
    topic: str
    fact: str
    advice: str = ""
    is_broken: bool = False  # as opposed to absent, which is no fault


def add_options(parser: argparse.ArgumentParser) -> None:
    """It has none."""


def run(options: argparse.Namespace) -> Status:
    lines = [_package(), *_driver_and_gpus(), _ptxas(), _nvdisasm(), _torch(), _disk_cache()]
    for topic, fact, advice, is_broken in lines:
        print(f"{topic:12}{'PROBLEM: ' if is_broken else ''}{fact}".replace("\n", "\n" + " " * 12))
        if advice:
            print(f"{'':12}{advice}")
    return Status.WRONG_USAGE if any(line.is_broken for line in lines) else Status.FINE


def _package() -> _Line:
    system = f"Python {platform.python_version()}, {sys.platform} {platform.machine()}"
    return _Line("Warpwright", f"{ww.__version__}, on {system}")


def _driver_and_gpus() -> Iterator[_Line]:
    update = f"NVIDIA's driver, version {_LEAST_DRIVER} or later"
    try:
        version = _runtime.driver_version()
    except DriverError as error:
        is_absent = "no CUDA driver" in str(error) or "NO_DEVICE" in str(error)
        advice = f"Kernels are compiled and simulated. To launch them, a GPU needs {update}."
        yield _Line("driver", str(error), advice, is_broken=not is_absent)
        return
    cuda = version // 1000, version % 1000 // 10
    if cuda < _LEAST_CUDA:
        fact = "CUDA {}.{}, but our PTX needs {}.{}".format(*cuda, *_LEAST_CUDA)
        yield _Line("driver", fact, f"Install {update}.", is_broken=True)
    elif cuda < _FULL_CUDA:
        advice = (
            f"That serves Ampere's kernels. Newer instructions need up to driver {_FULL_DRIVER}."
        )
        yield _Line("driver", "CUDA {}.{}".format(*cuda), advice)
    else:
        yield _Line("driver", "CUDA {}.{}".format(*cuda))
    for index in range(_runtime.device_count()):
        yield _gpu(devices.gpu(index))


def _gpu(gpu: Gpu) -> _Line:
    topic, fact = f"GPU {gpu.index}", f"{gpu.name}, {gpu.target}, {gpu.sm_count} SMs"
    if not (targets := gpu.targets[::-1]):
        advice = f"The oldest target is {Target.all()[0]}. Pass CPU tensors to use the simulator."
        return _Line(topic, f"{fact}, runs none of our targets", advice, is_broken=True)
    try:
        _probe(targets[-1])._load(gpu)
    except DriverError as error:
        return _Line(topic, f"{fact}: {error}", is_broken=True)
    return _Line(topic, f"{fact}; runs {', '.join(targets)}; kernels are made for {targets[-1]}")


def _ptxas() -> _Line:
    try:
        if (tool := toolkit.find_tool("ptxas")) is None:
            without = "Without it the driver assembles PTX, and there is no .cubin or .resources"
            return _Line("ptxas", "not found", f"{without}: {toolkit.how_to_get('ptxas')}.")
        gpu = devices.current_gpu()
        probe = _probe(gpu.targets[0] if gpu and gpu.targets else SIMULATED[0])
        toolkit.assemble(probe.ptx, entry=probe.name, target=probe.target, dynamic_shared_bytes=0)
        return _Line("ptxas", f"{toolkit.version_of('ptxas')}, {tool}")
    except ToolError as error:
        way = toolkit.how_to_get("ptxas")
        advice = "It must be of CUDA {}.{} or later: {}.".format(*_FULL_CUDA, way)
        return _Line("ptxas", str(error), advice, is_broken=True)


def _nvdisasm() -> _Line:
    try:
        if (tool := toolkit.find_tool("nvdisasm")) is None:
            return _Line("nvdisasm", "not found", f"For .sass, {toolkit.how_to_get('nvdisasm')}.")
        return _Line("nvdisasm", f"{toolkit.version_of('nvdisasm')}, {tool}")
    except ToolError as error:
        return _Line("nvdisasm", str(error), is_broken=True)


def _torch() -> _Line:
    try:
        return _Line("torch", metadata.version("torch"))
    except metadata.PackageNotFoundError:
        return _Line("torch", "not installed", "Benchmarks, and tuning on a GPU, need it.")


def _disk_cache() -> _Line:
    folder = cache.folder()
    if not (limit := cache.limit_in_bytes()):
        return _Line("cache", "off, since WARPWRIGHT_CACHE_MB is 0")
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        advice = "Each process will compile for itself; WARPWRIGHT_CACHE_DIR moves the cache."
        return _Line("cache", f"{folder} cannot be written: {error.strerror}", advice)
    return _Line("cache", f"{folder}, up to {limit >> 20} MB")


def _probe(target: str) -> ww.CompiledKernel:
    from warpwright import lang as T

    def probe() -> None:
        T.device_entry()
        T.thread_id([32])

    return ww.compile(T.prim_func(probe), target)
