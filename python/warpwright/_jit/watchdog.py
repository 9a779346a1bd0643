"""The host's half of debug mode. compiler/passes/bound_waits.cpp says what the log holds."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from warpwright import _compiler
from warpwright._base import devices
from warpwright._base.errors import ArgumentError, DriverError, KernelError, excerpt
from warpwright._jit.logs import check_argument_count, role_of
from warpwright._launch.compiled import CompiledKernel, in_order

if TYPE_CHECKING:
    from warpwright._jit.kernels import Kernel
    from warpwright._launch.simulation import Run

_DEFAULT_SECONDS = 1.0
_LONGEST_SECONDS = 1000

_Result = TypeVar("_Result")
_Log = NDArray[np.uint64]


class WatchedKernel(CompiledKernel):
    """A kernel whose waits are bounded. A call returns only once the kernel has ended."""

    def __init__(self, kernel: Kernel, target: str, seconds: float) -> None:
        seconds = _DEFAULT_SECONDS if seconds is True else seconds
        if not (isinstance(seconds, int | float) and 0 < seconds <= _LONGEST_SECONDS):
            raise ArgumentError(
                f"debug is {seconds!r}, but must be a bool, or the seconds that a wait may take, "
                f"at most {_LONGEST_SECONDS}"
            )
        self._seconds = seconds
        self._watched = _compiler.bound_waits(kernel._ir, target, max(round(seconds * 1e6), 1))
        super().__init__(kernel._with_ir(self._watched.kernel)._compiled_for(target)._artifact)

    def __call__(self, /, *args: object, **named: object) -> None:
        if named:
            names = [each.name for each in self._artifact.parameters[:-1]]  # the last is the log
            args = in_order(self.name, names, args, named)
        if gpu := devices.gpu_of(args):
            self._run_on_copies(gpu, *args)
        else:
            self.simulate(*args)

    def simulate(self, *args: object, **options: Any) -> Run:
        simulate = super().simulate
        return self._watch(args, lambda log: simulate(*args, log, **options))

    def _run_on_copies(self, gpu: devices.Gpu, *args: object) -> None:
        self._load(gpu)
        run = self._launcher.run_on_copies
        self._watch(args, lambda log: run(gpu.index, (*args, log), map_last=True))

    def _exported(self) -> Any:
        raise ArgumentError(f"{self.name} was compiled with debug=, which only Python can launch")

    def _watch(self, args: tuple[object, ...], run: Callable[[_Log], _Result]) -> _Result:
        check_argument_count(self, args)
        log = np.zeros(self._watched.log_shape, np.uint64)
        try:
            return run(log)
        except (DriverError, KernelError) as failure:
            if not log.any():
                raise
            raise KernelError(self._report(log), kind="deadlock") from failure

    def _report(self, log: _Log) -> str:
        waiters = defaultdict(list)
        for warp, probe in np.argwhere(log.T).tolist():
            waiters[role_of(self._watched, warp), probe].append(warp)
        lines = [f"{self.name} hangs: these waits took more than about {self._seconds:g} s"]
        probes = self._watched.probes
        for (role, number), warps in waiters.items():
            cta, detail = divmod(int(log[number, warps[0]]), 2**16)
            who = f"warp{'s' if warps[1:] else ''} {', '.join(map(str, warps))}"
            who = f"role '{role}' ({who})" if role else who
            lines.append(f"  {who}, in CTA {cta - 1}: {_awaited(probes[number], detail)}")
            for depth, (file, line, column, function) in enumerate(probes[number].frames):
                lines.append(f"    {'called from' if depth else 'at'} {file}:{line}, in {function}")
                lines += [f"    {text}" for text in excerpt(file, line, column)[:1]]
        lines.append("  fix: simulate it without debug=, and the checker names the cause")
        return "\n".join(lines)


def _awaited(probe: _compiler.Probe, detail: int) -> str:
    if probe.kind == "cta":
        return f"waits at {probe.name}"
    if probe.kind == "named":
        return f"waits at {probe.name} {detail}"
    index = f"[{detail // 2}]" if probe.kind == "mbarriers" else ""
    return f"waits for {probe.name}{index} to complete its phase of parity {detail % 2}"
