"""Fits the rates by which the ops choose a GEMM's tiling.

    python benchmarks/gemm_tilings.py measure times.json   # on a Hopper or Blackwell GPU
    python benchmarks/gemm_tilings.py fit times.json       # anywhere, with SciPy

The first times the likeliest tilings of random products. The second prints a `Chip` for
ops/_matmul/cost.py, and how much slower than the best tiling the one that it picks is.
"""

import argparse
import json
import multiprocessing
import random
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import warpwright as ww
from warpwright import _runtime
from warpwright._base.devices import current_gpu
from warpwright._launch.compiled import CompiledKernel
from warpwright.kernels.gemm.hopper.slabs import LOADS, add_up
from warpwright.ops._matmul.cost import B200, H100, Problem, Tiling, duration
from warpwright.ops._matmul.tilings import kernel_of, tilings

TILINGS_EACH = 8
LAUNCH = 5600  # about how many nanoseconds any kernel takes beyond the model's


def random_products(count: int) -> Iterator[dict]:
    """In turn like a model's layers, and irregular. Some have a long K, and some are of fp8."""
    generator = random.Random(0)

    def size(least: float, most: float, unit: int) -> int:
        return unit * round(least / unit * (most / least) ** generator.random())

    for i in range(count):
        if i % 2:
            m, n, k = size(8, 4096, 8), size(1024, 32768, 1024), size(1024, 16384, 1024)
            m = 1 << m.bit_length() - 1 if i % 4 == 1 else m
        elif i % 8:
            m, n, k = size(8, 6000, 8), size(64, 12000, 8), size(256, 16384, 8 if i % 4 else 64)
        else:
            m, n, k = size(32, 1024, 8), size(64, 2048, 64), size(4096, 131072, 64)
        facts = {"m": m, "n": n, "k": k, "straddles": (k % 64 != 0,) * 2}
        yield facts | ({"dtype": ("float8_e4m3fn",) * 2, "sums": "promoted"} if i % 14 == 1 else {})


def likeliest(problem: Problem) -> list[Tiling]:
    """The best by the model, but no more than three of a kind, lest it misjudge the kind."""
    kinds: dict[object, list[Tiling]] = {}
    for each in sorted(tilings(problem), key=partial(duration, problem)):
        kind = each.persistent, each.splits, each.slabs > 1, each.cluster, each.last_n is None
        kinds.setdefault(kind, []).append(each)
    chosen = (each for kind in kinds.values() for each in kind[:3])
    return sorted(chosen, key=partial(duration, problem))[:TILINGS_EACH]


def compiled(target: str, choice: tuple[Problem, Tiling]) -> bytes:
    kernel, constexprs = kernel_of(*choice)
    artifact = ww.compile(kernel.specialize(**constexprs), target)._exported()
    return _runtime.write_artifacts([artifact])


def measure(count: int) -> dict:
    gpu = current_gpu()
    chip = (H100 if gpu.target == "sm_90a" else B200)._replace(sms=gpu.sm_count)
    wanted = [each for each in random_products(count) if chip.has_wgmma or "sums" not in each]
    problems = [Problem(**facts, chip=chip) for facts in wanted]
    with multiprocessing.get_context("spawn").Pool() as pool:
        candidates = pool.map(likeliest, problems)
        choices = [(p, t) for p, each in zip(problems, candidates, strict=True) for t in each]
        distinct = {repr(kernel_of(*choice)): choice for choice in choices}
        files = pool.map(partial(compiled, gpu.target), distinct.values(), chunksize=4)
    kernels = {
        key: CompiledKernel(_runtime.read_artifacts(file)[0])
        for key, file in zip(distinct, files, strict=True)
    }

    def call(problem: Problem, tiling: Tiling, *arrays: Any) -> Callable[[], object]:
        gemm = kernels[repr(kernel_of(problem, tiling))]
        if tiling.slabs == 1:
            return partial(gemm, *arrays)
        a, b, d = arrays
        products = d.new_empty(tiling.slabs, *d.shape).float()
        lanes = 1 if tiling.slabs <= 2 * LOADS else 8
        return lambda: (gemm(a, b, products), add_up(d, products, dtype="bfloat16", lanes=lanes))

    products = []
    for facts, problem, each in zip(wanted, problems, candidates, strict=True):
        arrays = random_arrays(problem)
        times = timed([call(problem, tiling, *arrays) for tiling in each])
        products.append([facts, list(zip(each, times, strict=True))])
    return {"has_wgmma": chip.has_wgmma, "sms": chip.sms, "products": products}


def random_arrays(problem: Problem) -> tuple[Any, Any, Any]:
    import torch

    m, n, k = problem[:3]
    dtype = getattr(torch, problem.dtype[0])
    a, b = (torch.randn(rows, k, device="cuda").to(dtype) for rows in (m, n))
    return a, b, a.new_empty(m, n, dtype=torch.bfloat16)


def timed(calls: list[Callable[[], object]]) -> list[float]:
    """Each is timed beside the first alone, since many kernels in turn disturb each other."""
    pairs = [ww.benchmark({"it": call, "first": calls[0]}, rounds=8) for call in calls[1:]]
    unit = np.median([pair["first"].median for pair in pairs]) * 1e9
    return [unit, *(unit * pair["it"].median / pair["first"].median for pair in pairs)]


def fit(measured: dict) -> None:
    from scipy.optimize import least_squares

    known = (H100 if measured["has_wgmma"] else B200)._replace(sms=measured["sms"])
    products = [
        (
            Problem(**facts),
            [Tiling(*(tuple(x) if type(x) is list else x for x in each)) for each, _ in timed],
            np.array([time for _, time in timed]),
        )
        for facts, timed in measured["products"]
    ]

    def predictions(logs):
        chip = known._make((*known[:2], *np.exp(logs).tolist()))
        for problem, candidates, times in products:
            yield np.array([duration(problem._replace(chip=chip), t) for t in candidates]), times

    def errors(logs):
        """What matters is the order of each product's fastest tilings, more than their times."""
        parts = [0.2 * (logs - start)]
        for predicted, times in predictions(logs):
            error, weight = np.log((predicted + LAUNCH) / times), (times.min() / times) ** 4
            common = np.average(error, weights=weight)
            odds = (predicted.min() / predicted) ** 30  # of being chosen, softened
            trust = times.min() / (times.min() + 2 * LAUNCH)  # short times are noisy
            loss = np.average(np.log(times / times.min()), weights=odds)
            parts.append(trust * (error - common) * np.sqrt(weight))
            parts.append([common / 3, trust * np.sqrt(loss + 1e-4)])
        return np.concatenate(parts)

    start = np.log(known[2:])
    logs = least_squares(errors, start, max_nfev=20).x
    print(known._make((*known[:2], *(float(f"{each:.3g}") for each in np.exp(logs)))))
    losses = [times[each.argmin()] / times.min() for each, times in predictions(logs)]
    mean = np.exp(np.log(losses).mean())
    print(f"its choices take {mean:.3f} of the best time, and at worst {max(losses):.2f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("action", choices=["measure", "fit"])
    parser.add_argument("file", type=Path)
    parser.add_argument("--products", type=int, default=200)
    options = parser.parse_args()
    if options.action == "measure":
        options.file.write_text(json.dumps(measure(options.products)))
    else:
        fit(json.loads(options.file.read_text()))
