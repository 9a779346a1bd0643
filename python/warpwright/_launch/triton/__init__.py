"""Triton and Gluon launches, run in the simulator.

Triton specialises, compiles and caches as it always does. What is ours is the GPU that it sees:

    driver      Triton's driver, which answers for the target
    launcher    a compiled kernel, as the simulator takes it
    arguments   one launch's values, as the PTX takes them
    memory      the tensors that a launch may touch
    stream      one launch after another
    autotuning  checks an autotuner's configurations instead of timing them
    benchmarks  runs what a script would time, and gives no time
    torch_cuda  what `torch.cuda` says of the GPU
    placement   tensors that are asked for on it, and stay on the CPU
"""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from importlib.util import find_spec
from typing import Any, Literal

from warpwright._base.errors import ArgumentError, Error
from warpwright._base.targets import SIMULATED, Target
from warpwright._launch.simulation import simulate

_OLDEST_TRITON = (3, 5)


@contextmanager
def simulate_triton(
    target: str | None = None, *, configs: int | Literal["all"] = 4, **options: Any
) -> Iterator[None]:
    """Inside the block, Triton and Gluon launches on CPU tensors run here, and are checked.

        with ww.simulate_triton(target="sm_90a"):
            kernel[grid](x, y, n, BLOCK=1024)

    Args:
        target: What Triton compiles for, and what it and `torch.cuda` say of the GPU. By default,
            it is sm_100a.
        configs: How many of an autotuner's configurations to check, spread over its list. The
            first that fits the target gives the launch's result.
        options: Those of `CompiledKernel.simulate`, for every launch.
    """
    try:
        chosen = SIMULATED[0] if target is None else Target(target)
    except ValueError as error:
        raise ArgumentError(f"simulate_triton: {error}") from None
    if configs != "all" and not (isinstance(configs, int) and configs > 0):
        raise ArgumentError(f'configs is {configs!r}, but must be a positive integer or "all"')
    known = ["target", "configs", *(simulate.__kwdefaults__ or ())]
    if unknown := sorted(options.keys() - known):
        raise ArgumentError(
            f"simulate_triton has no option {unknown[0]}; it has {', '.join(known)}"
        )
    if missing := [name for name in ("triton", "torch") if find_spec(name) is None]:
        raise Error(
            f"simulate_triton needs Triton and torch; run `pip install {' '.join(missing)}`"
        )
    release = import_module("triton").__version__
    if tuple(map(int, release.split(".")[:2])) < _OLDEST_TRITON:
        raise Error(
            "simulate_triton needs Triton {}.{} or later, ".format(*_OLDEST_TRITON)
            + f"but this is {release}; run `pip install --upgrade triton`"
        )

    from warpwright._launch.triton import (
        autotuning,
        benchmarks,
        driver,
        placement,
        stream,
        torch_cuda,
    )

    sm_count = options.get("sm_count") or chosen.sm_count
    launches = stream.Stream(options | {"sm_count": sm_count})
    with (
        placement.gpu_tensors_on_cpu(),
        torch_cuda.describing(chosen, sm_count),
        driver.Driver(chosen, sm_count, launches).active(),
        benchmarks.untimed(),
        autotuning.checking(launches, None if configs == "all" else configs),
    ):
        yield
