"""Where the time of a cold compile goes, and the memory that it takes, for our main kernels.

Each sample is a fresh process, so nothing is cached, and LLVM's start-up is in its share.
"""

import json
import os
import resource
import statistics
import subprocess
import sys
import time
from importlib import import_module

TARGETS = {"hopper": "sm_90a", "blackwell": "sm_100a"}
KERNELS = [f"{family}.{chip}" for family in ("gemm", "attention") for chip in TARGETS]
SAMPLES = 9


def sample(name: str) -> dict[str, float]:
    from warpwright import CompiledKernel

    family, chip = name.split(".")
    general = getattr(import_module(f"warpwright.kernels.{name}"), family)
    start = time.perf_counter()
    kernel = general.specialize()
    front_end = time.perf_counter() - start
    artifact, _, passes, llvm = kernel._ir.compile(TARGETS[chip], False)
    start = time.perf_counter()
    assert CompiledKernel(artifact).cubin
    ptxas = time.perf_counter() - start
    return {
        "front end, ms": front_end * 1e3,
        "passes, ms": passes * 1e3,
        "LLVM, ms": llvm * 1e3,
        "ptxas, ms": ptxas * 1e3,
        "ours / LLVM": (front_end + passes) / llvm,
        "peak memory, MB": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3,
    }


def main() -> None:
    os.environ["WARPWRIGHT_CACHE_MB"] = "0"
    for name in KERNELS:
        command = [sys.executable, __file__, name]
        samples = [json.loads(subprocess.check_output(command)) for _ in range(SAMPLES)]
        print(name)
        for figure in samples[0]:
            print(f"  {figure:16}{statistics.median(each[figure] for each in samples):8.2f}")


if __name__ == "__main__":
    print(json.dumps(sample(sys.argv[1]))) if len(sys.argv) > 1 else main()
