"""Fits the rates by which the ops choose a GEMM's tiling.

    python benchmarks/gemm_tilings.py measure times.json   # on a Hopper or Blackwell GPU
    python benchmarks/gemm_tilings.py fit times.json       # anywhere, with SciPy

The first times the likeliest tilings of random products. The second prints a `Chip` for
ops/_tiling_cost.py, and how much slower than the best tiling the one that it picks is.
"""

import argparse
import json
import random
from functools import partial
from pathlib import Path

import numpy as np

import warpwright as ww
from warpwright._timing import time_interleaved
from warpwright.ops._tiling import kernel_of, tilings
from warpwright.ops._tiling_cost import B200, H100, Problem, Tiling, duration

TILINGS_EACH = 16
LAUNCH = 5600  # about how many nanoseconds any kernel takes beyond the model's


def measure(count: int) -> dict:
    import torch

    gpu = torch.cuda.get_device_properties(0)
    chip = (H100 if gpu.major == 9 else B200)._replace(sms=gpu.multi_processor_count)
    generator = random.Random(0)
    products = []
    for i in range(count):
        m, n, k = (int(2 ** generator.uniform(*bits)) for bits in ((2, 12.3), (5, 11), (2, 8)))
        n, k = 8 * n, 64 * k + (24 if i % 4 == 0 else 0)
        facts = {"m": m, "n": n, "k": k, "straddles": (k % 64 != 0,) * 2}
        problem = Problem(**facts, chip=chip)
        a, b = (torch.randn(rows, k, dtype=torch.bfloat16, device="cuda") for rows in (m, n))
        calls = {}
        for tiling in sorted(tilings(problem), key=partial(duration, problem))[:TILINGS_EACH]:
            kernel, constexprs = kernel_of(problem, tiling)
            compiled = ww.compile(kernel.specialize(**constexprs))
            calls[tiling] = partial(compiled, a, b, a.new_empty(m, n))
        timings = time_interleaved(calls, rounds=9)
        products.append([facts, [[each, timings[each].median * 1e9] for each in calls]])
    return {"has_wgmma": chip.has_wgmma, "sms": chip.sms, "products": products}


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
        parts = [0.05 * (logs - start)]
        for predicted, times in predictions(logs):
            error, weight = np.log((predicted + LAUNCH) / times), (times.min() / times) ** 4
            common = np.average(error, weights=weight)
            odds = (predicted.min() / predicted) ** 50  # of being chosen, softened
            loss = np.average(np.log(times / times.min()), weights=odds)
            parts += [(error - common) * np.sqrt(weight), [common, np.sqrt(loss + 1e-4)]]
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
