"""A server's first steps: 400 random row counts against one weight, in a process of their own."""

import subprocess
import sys
from collections.abc import Iterator, Sequence
from functools import partial

from warpwright._base.errors import ToolError
from warpwright._bench.suites import Case

# The clock runs from the first call until the GPU has finished the last.
_SCRIPT = """\
import random, time, torch, warpwright as ww
from warpwright import ops
x, weight = (torch.randn(rows, {k}, dtype=torch.bfloat16, device="cuda") for rows in (4096, {n}))
generator = random.Random(0)
calls = [(x[: generator.randrange(1, 4096)], weight.T) for _ in range(400)]
torch.cuda.synchronize()
start = time.perf_counter()
for each in calls:
    result = {matmul}(*each)
torch.cuda.synchronize()
seconds, expected = time.perf_counter() - start, calls[-1][0].double() @ weight.T.double()
print(seconds, sum(ww.cache_info()), float((result - expected).norm() / expected.norm()))
"""


def cases(shapes: Sequence[tuple[int, int]] = ((6144, 2560),)) -> Iterator[Case]:
    for n, k in shapes:
        ours, theirs = (partial(_run, name, n, k) for name in ("ops.matmul", "torch.matmul"))
        _, kernels, error = ours()  # which also fills the disk cache

        def check(error: float = error) -> tuple[float, float]:
            return error, 2.0**-8

        yield Case(f"kernels for {n}x{k}", partial(int, kernels), {}, check, measure="count")
        peers = {"torch": partial(_seconds, theirs)}
        name = f"a second process, for {n}x{k}"
        yield Case(name, partial(_seconds, ours), peers, check, measure="seconds")


def _seconds(run: "partial[list[float]]") -> float:
    return run()[0]


def _run(matmul: str, n: int, k: int) -> list[float]:
    command = [sys.executable, "-P", "-c", _SCRIPT.format(matmul=matmul, n=n, k=k)]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    if result.returncode != 0:
        raise ToolError(f"a measurement failed:\n{result.stderr.rstrip()}")
    return [float(word) for word in result.stdout.split()]
