"""The simulator's time and memory on our GEMMs, beside NumPy's float32 product on the same cores.

The targets: 25 times NumPy's time with checks on and 5 times with them off, in no more memory than
twice the tensors and 500 MB.
"""

import argparse
import resource
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor

import numpy as np

import warpwright as ww
from warpwright.kernels.gemm import blackwell, hopper

KERNELS = {"sm_90a": hopper.gemm, "sm_100a": blackwell.gemm}
MEGABYTE = 1e6


def seconds(work: Callable[[], object]) -> float:
    time.sleep(0.2)  # BLAS threads spin for a while after a product
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def measure(target: str, size: int, rounds: int) -> str:
    """Runs in a process of its own, so that the peak memory is this case's alone."""
    random = np.random.default_rng(0)
    a, b = (random.integers(-2, 3, (size, size), np.int8).astype(np.float16) for _ in range(2))
    d = np.empty_like(a)
    kernel = ww.compile(KERNELS[target], target=target)
    assert kernel.simulate(a, b, d).findings == []
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024

    a32, b32, d32 = (x.astype(np.float32) for x in (a, b, d))
    contenders = [
        lambda: np.matmul(a32, b32.T, out=d32),
        lambda: kernel.simulate(a, b, d, check=False),
        lambda: kernel.simulate(a, b, d),
    ]
    laps = [[seconds(work) for work in contenders] for _ in range(rounds)]
    numpy, unchecked, checked = map(statistics.median, zip(*laps, strict=True))
    np.testing.assert_array_equal(d, d32.astype(np.float16))
    return (
        f"{target:8} {size:5} {numpy:7.2f} s {unchecked:7.2f} s {unchecked / numpy:4.1f}x "
        f"{checked:7.2f} s {checked / numpy:4.1f}x "
        f"{peak / MEGABYTE:7.0f} MB {3 * a.nbytes / MEGABYTE:5.0f} MB"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sizes", nargs="*", type=int, default=[2048, 4096])
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    print("target    size     NumPy      checks off       checks on  peak memory  tensors")
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as processes:
        for target in KERNELS:
            for size in options.sizes:
                print(processes.submit(measure, target, size, options.rounds).result(), flush=True)


if __name__ == "__main__":
    main()
