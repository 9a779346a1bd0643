"""Compiles kernels in a process of their own, so that a crash or a hang has a verdict too."""

import json
import re
import signal
import subprocess
import sys
import traceback
import warnings

from from_text import execute

import warpwright as ww

CPU_SECONDS = 30  # of which no compile comes near: this only ends a hang
LEAKS = re.compile(
    r"internal compiler error|incompatible (function|constructor) arguments|Unable to cast|"
    r"_compiler\.|std::|bad_\w+|MemoryError|RecursionError|vector::|map::at"
)


def _verdict(source, name, target, assembles):
    try:
        compiled = ww.compile(execute(source)[name], target)
        if assembles:
            assert compiled.cubin
    except ww.CompileError as error:
        is_placed = any(file.startswith("<generated") for file, *_ in error.frames)
        is_clear = not LEAKS.search(" ".join([error.cause, error.fix, *error.notes]))
        return "refused" if is_placed and is_clear else "unexplained", str(error)
    except Exception:
        return "raised", traceback.format_exc(limit=-3)
    return "compiled", ""


def verdicts(jobs):
    """A (verdict, message) for each (source, kernel's name, target, whether to run ptxas)."""
    found = []
    while len(found) < len(jobs):
        worker = subprocess.run(
            [sys.executable, "-X", "faulthandler", __file__],
            input=json.dumps(jobs[len(found) :]),
            capture_output=True,
            text=True,
            check=False,
        )
        found += [tuple(json.loads(line)) for line in worker.stdout.splitlines()]
        if worker.returncode != 0:
            verdict = "hung" if worker.returncode == -signal.SIGPROF else "crashed"
            found.append((verdict, f"status {worker.returncode}\n{worker.stderr[:1500]}"))
    return found


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for job in json.load(sys.stdin):
        signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS)
        print(json.dumps(_verdict(*job)), flush=True)
