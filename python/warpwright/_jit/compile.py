"""`ww.compile`."""

from collections.abc import Sequence

from warpwright._base import devices
from warpwright._jit.kernels import JitKernel, Kernel, fitted, specialized
from warpwright._launch.compiled import CompiledKernel


def compile(
    kernel: Kernel | JitKernel,
    target: str | None = None,
    *,
    debug: bool | float = False,
    like: Sequence[object] | None = None,
) -> CompiledKernel:
    """Compiles a kernel to PTX.

    The default target is the current GPU if the kernel suits it, else sm_100a, else sm_90a.
    Given the arguments of a call as `like`, a kernel is specialised as that call would have it.
    With `debug`, a wait on a barrier that takes over that many seconds (True is one) ends the
    kernel, and the call raises a KernelError that says who waited where.
    """
    kernel = specialized(kernel) if like is None else fitted(kernel, tuple(like))
    target = kernel._target_for(devices.current_gpu()) if target is None else target
    if debug is False:
        return kernel._compiled_for(target)
    from warpwright._jit.watchdog import WatchedKernel  # which needs NumPy, and that loads slowly

    return WatchedKernel(kernel, target, debug)
