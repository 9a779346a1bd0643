"""What the profiler and debug mode share: each gives a kernel a log, as its last parameter."""

from warpwright import _compiler
from warpwright._base.errors import ArgumentError
from warpwright._launch.compiled import CompiledKernel


def check_argument_count(compiled: CompiledKernel, args: tuple[object, ...]) -> None:
    """The runtime's own complaint would count the log, of which the caller knows nothing."""
    names = [parameter.name for parameter in compiled._artifact.parameters[:-1]]
    if len(args) != len(names):
        raise ArgumentError(
            f"{compiled.name} takes ({', '.join(names)}), but got {len(args)} arguments"
        )


def role_of(instrumented: _compiler.Instrumented, warp: int) -> str:
    """Empty for a warp that has none."""
    return next((r.name for r in instrumented.roles if 0 <= warp - r.first < r.count), "")
