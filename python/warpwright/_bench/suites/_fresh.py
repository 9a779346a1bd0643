"""Timing a piece of work that a process can do only once, such as an import or a cold compile.

The time is the CPU's, child processes included, so that other work on the machine moves it little.
"""

import os
import subprocess
import sys
import tempfile
from collections.abc import Callable

from warpwright._base.errors import ToolError

_SCRIPT = """\
import resource
def now():
    both = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return sum(usage.ru_utime + usage.ru_stime for usage in both)
{setup}
start = now()
{work}
print(now() - start)
"""


def output_of(script: str) -> str:
    """What a new Python prints. It starts with every cache empty."""
    with tempfile.TemporaryDirectory(prefix="warpwright-") as folder:
        settings = {"WARPWRIGHT_CACHE_DIR": folder, "TRITON_CACHE_DIR": folder}
        # The threads that NumPy's BLAS starts would spin, and be counted.
        settings["OPENBLAS_NUM_THREADS"] = "1"
        result = subprocess.run(
            [sys.executable, "-P", "-c", script],
            env=os.environ | settings,
            capture_output=True,
            text=True,
            check=False,
        )
    if result.returncode != 0:
        raise ToolError(f"a measurement failed:\n{result.stderr.rstrip()}")
    return result.stdout


def cpu_time(work: str, *, after: str = "") -> Callable[[], float]:
    """A call that gives the seconds which the statements `work` take in a new process."""
    script = _SCRIPT.format(setup=after, work=work)
    return lambda: float(output_of(script).split()[-1])
