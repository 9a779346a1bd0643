"""Warpwright: GPU kernels in Python, close to the hardware."""

from importlib import import_module
from typing import TYPE_CHECKING

__version__ = "0.1.0"

# Each name loads its module on first use, so that importing the package loads neither LLVM nor
# NumPy. A new name goes in both lists; a test keeps them equal.
_HOMES = {
    "ArgumentError": "_errors",
    "CompileError": "_errors",
    "CompileWarning": "_errors",
    "CompiledKernel": "_compiled",
    "Activity": "_simulation",
    "Counters": "_simulation",
    "DriverError": "_errors",
    "Error": "_errors",
    "Finding": "_simulation",
    "FormatError": "_errors",
    "KernelError": "_errors",
    "KernelWarning": "_simulation",
    "Profile": "_instruments",
    "Run": "_simulation",
    "TensorMap": "_load_ptx",
    "Timing": "_timing",
    "ToolError": "_errors",
    "Trial": "_autotune",
    "TunedKernel": "_autotune",
    "autotune": "_autotune",
    "benchmark": "_timing",
    "cache_info": "_compile",
    "compile": "_compile",
    "load": "_export",
    "load_ptx": "_load_ptx",
    "profile": "_instruments",
    "record": "_simulation",
    "use_as_tvm": "_tirx",
}

if TYPE_CHECKING:
    from warpwright import lang as lang
    from warpwright import layout as layout
    from warpwright import ops as ops
    from warpwright import pictures as pictures
    from warpwright import pipeline as pipeline
    from warpwright import scheduler as scheduler
    from warpwright import torch as torch
    from warpwright import transformers as transformers
    from warpwright._autotune import Trial as Trial
    from warpwright._autotune import TunedKernel as TunedKernel
    from warpwright._autotune import autotune as autotune
    from warpwright._compile import cache_info as cache_info
    from warpwright._compile import compile as compile
    from warpwright._compiled import CompiledKernel as CompiledKernel
    from warpwright._errors import ArgumentError as ArgumentError
    from warpwright._errors import CompileError as CompileError
    from warpwright._errors import CompileWarning as CompileWarning
    from warpwright._errors import DriverError as DriverError
    from warpwright._errors import Error as Error
    from warpwright._errors import FormatError as FormatError
    from warpwright._errors import KernelError as KernelError
    from warpwright._errors import ToolError as ToolError
    from warpwright._export import load as load
    from warpwright._instruments import Profile as Profile
    from warpwright._instruments import profile as profile
    from warpwright._load_ptx import TensorMap as TensorMap
    from warpwright._load_ptx import load_ptx as load_ptx
    from warpwright._simulation import Activity as Activity
    from warpwright._simulation import Counters as Counters
    from warpwright._simulation import Finding as Finding
    from warpwright._simulation import KernelWarning as KernelWarning
    from warpwright._simulation import Run as Run
    from warpwright._simulation import record as record
    from warpwright._timing import Timing as Timing
    from warpwright._timing import benchmark as benchmark
    from warpwright._tirx import use_as_tvm as use_as_tvm
else:
    _SUBMODULES = ("kernels", "lang", "layout", "ops", "pictures", "pipeline", "scheduler")
    _FRAMEWORKS = ("torch", "transformers")  # left out of dir(), as each imports its namesake
    __all__ = list(_HOMES)

    def __getattr__(name: str) -> object:
        if name in _SUBMODULES + _FRAMEWORKS:
            return import_module(f"{__name__}.{name}")
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        globals()[name] = getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
        return globals()[name]

    def __dir__() -> list[str]:
        return sorted({*_HOMES, *_SUBMODULES, "__version__"})
