"""How compile time and memory grow with a kernel, from the size of our largest to ten times that.

Size is counted in PTX instructions, and time in CPU seconds. The kernels are those of
tests/python/generated/hostile_programs.py, whose names can be given as arguments. Growth is the
exponent of the size: 1 is linear, and 2 quadratic.
"""

import math
import multiprocessing
import resource
import sys
import time
from importlib import import_module
from pathlib import Path

import warpwright as ww

sys.path.append(str(Path(__file__).parents[1] / "tests/python/generated"))
from from_text import define  # noqa: I001
import hostile_programs

FAMILIES = {"hopper": "sm_90a", "blackwell": "sm_100a"}
PROGRAMS = [
    "stores", "unrolled", "repeated", "chained_lets", "chained_indices", "chained_variables",
    "branches", "loops", "barriers", "register_tile", "tile_copies", "products",
]  # fmt: skip
FACTOR = 10
LIMITS = {"register_tile": 4096}  # the language's own
TRIAL_SIZE = 64


def instructions(ptx: str) -> int:
    return sum(line.split("//")[0].rstrip().endswith(";") for line in ptx.splitlines())


def peak_megabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3


def measure(name: str, size: int) -> dict[str, float]:
    program = getattr(hostile_programs, name)
    ww.compile(define(program(1)), "sm_90a")  # LLVM's start-up is not growth
    memory, start = peak_megabytes(), time.process_time()
    kernel = define(program(size))
    built = time.process_time()
    artifact, _, passes, llvm = kernel._ir.compile("sm_90a", False)
    share = (time.process_time() - built) / (passes + llvm)  # those two are wall-clock times
    return {
        "instructions": instructions(artifact.ptx),
        "front end": built - start,
        "passes": passes * share,
        "LLVM": llvm * share,
        "MB": peak_megabytes() - memory,
    }


def measure_in_a_fresh_process(name: str, size: int) -> dict[str, float]:
    with multiprocessing.get_context("fork").Pool(1) as pool:
        return pool.apply(measure, (name, size))


def main() -> None:
    largest = max(
        instructions(
            ww.compile(import_module(f"warpwright.kernels.attention.{name}").attention, target).ptx
        )
        for name, target in FAMILIES.items()
    )
    print(f"Attention has {largest} instructions. At {FACTOR} times that, with the growth:")
    stages = "front end", "passes", "LLVM"
    print(f"{'':18}{'instructions':>13}", *(f"{stage:>15}" for stage in stages), "  extra MB")
    for name in sys.argv[1:] or PROGRAMS:
        size = largest * TRIAL_SIZE // measure_in_a_fresh_process(name, TRIAL_SIZE)["instructions"]
        size = min(size, LIMITS.get(name, FACTOR * size) // FACTOR)
        small, large = (measure_in_a_fresh_process(name, n) for n in (size, FACTOR * size))
        cells = [
            f"{large[stage]:8.2f} s ^{math.log(large[stage] / small[stage], FACTOR):3.1f}"
            for stage in stages
        ]
        memory = f"  {small['MB']:.0f} to {large['MB']:.0f}"
        print(f"{name:18}{large['instructions']:13}", *cells, memory, flush=True)


if __name__ == "__main__":
    main()
