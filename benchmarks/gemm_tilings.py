"""Fits the rates by which the ops choose a GEMM's tiling.

    python benchmarks/gemm_tilings.py measure times.jsonl   # on a Hopper or Blackwell GPU
    python benchmarks/gemm_tilings.py fit times.jsonl       # anywhere, with SciPy

The first times the likeliest tilings of random products, in about a minute on 16 cores. The second
prints `Rates` for ops/_matmul/cost.py, and how their choices compare with cuBLAS and with the best.
"""

import argparse
import json
import multiprocessing
import random
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from itertools import count, groupby
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import warpwright as ww
from warpwright import _runtime
from warpwright._base.devices import current_gpu
from warpwright._launch.compiled import CompiledKernel
from warpwright.kernels.gemm.hopper.slabs import add_up
from warpwright.kernels.gemm.stream_k import workspace_size
from warpwright.ops._matmul import gemm
from warpwright.ops._matmul.cost import B200, H100, Costs, slabs_for, stream_for
from warpwright.ops._matmul.tilings import Kind, Tiling, kernel_of

TILINGS_EACH, OF_ONE_DESIGN = 40, 5
SAMPLES = 3


class Product(NamedTuple):
    m: int
    n: int
    k: int
    is_fp8: bool = False

    @property
    def depth(self) -> int:
        return self.k * (1 if self.is_fp8 else 2)

    def kind(self, has_wgmma: bool) -> Kind:
        kind = Kind(
            has_wgmma, straddles=(self.depth % 128 != 0,) * 2, lines=gemm.lines_in(self.depth)
        )
        sums = "promoted" if has_wgmma else "plain"
        return kind._replace(dtype=("float8_e4m3fn",) * 2, sums=sums) if self.is_fp8 else kind


def random_products(total: int) -> Iterator[Product]:
    """In turn like a model's layers, and irregular. Some are large, and some are of fp8."""
    generator = random.Random(1)

    def size(least: float, most: float, unit: int) -> int:
        return unit * round(least / unit * (most / least) ** generator.random())

    for i in range(total):
        if i % 10 == 0:
            product = Product(size(1024, 8192, 128), size(2048, 12288, 128), size(2048, 8192, 128))
        elif i % 2:
            product = Product(
                size(2, 5000, 1), size(256, 24576, 256), size(256, 20480, 256), i % 14 == 1
            )
        else:
            product = Product(size(8, 6000, 8), size(64, 16384, 8), size(64, 65536, 8))
        if product.m * product.n * product.k < 4e11:
            yield product


def likeliest(product: Product, has_wgmma: bool, sms: int) -> list[Tiling]:
    """The rule's menu, and the best by the model but few of each design, lest it misjudge that."""
    kind, (m, n), depth = product.kind(has_wgmma), product[:2], product.depth
    costs, designs = gemm.all_costs(kind, sms), Counter()
    times = dict(zip(costs.tilings, costs(m, n, depth), strict=True))
    limit, chosen = 1.3 * min(times.values()), []
    for each in sorted(times, key=times.get):
        designs[each.design, each.cluster, each.splits] += 1
        if designs[each.design, each.cluster, each.splits] <= OF_ONE_DESIGN:
            chosen.append(each)
    most = TILINGS_EACH if times[chosen[0]] < 200_000 else TILINGS_EACH // 3
    chosen = [*chosen[:most], *gemm.menu(kind, *gemm.class_of(n, depth, 1), sms).tilings]
    return [each for each in dict.fromkeys(chosen) if times[each] < limit]


def compiled(target: str, kind: Kind, tiling: Tiling, n: int, sms: int) -> bytes:
    kernel, constexprs = kernel_of(kind, tiling, n, sms)
    artifact = ww.compile(kernel.specialize(**constexprs), target)._exported()
    return _runtime.write_artifacts([artifact])


def measure(products: list[Product], file: Path) -> None:
    pool = multiprocessing.Pool()  # before the driver starts
    import torch

    gpu, builds, kernels = current_gpu(), {}, {}
    has_wgmma, sms = gpu.target == "sm_90a", gpu.sm_count
    candidates = pool.map(partial(likeliest, has_wgmma=has_wgmma, sms=sms), products)
    names = [[] for _ in products]
    for product, tilings, own in zip(products, candidates, names, strict=True):
        for tiling in tilings:
            facts = product.kind(has_wgmma), tiling, product.n, sms
            own.append(repr((tiling.design, kernel_of(*facts))))
            if own[-1] not in builds:
                builds[own[-1]] = pool.apply_async(compiled, (gpu.target, *facts))

    bench = Bench(torch, sms)
    with file.open("w") as lines:
        for product, tilings, own in zip(products, candidates, names, strict=True):
            for name in {*own} - kernels.keys():
                kernels[name] = CompiledKernel(_runtime.read_artifacts(builds[name].get())[0])
            cublas, times = bench.timed(product, tilings, [kernels[name] for name in own])
            record = has_wgmma, sms, product, cublas, list(zip(tilings, times, strict=True))
            print(json.dumps(record), file=lines, flush=True)
    pool.terminate()


class Bench:
    """Times each tiling a few times running, with a cold L2. Many kernels in turn would disturb
    each other, and `ww.benchmark` would take an hour."""

    def __init__(self, torch: Any, sms: int) -> None:
        self._torch, self._sms, self._marks = torch, sms, count(2**50)
        self._ballast = torch.zeros(50 * 2**20, device="cuda")
        self._events = [torch.cuda.Event(enable_timing=True) for _ in range(500 * SAMPLES)]

    def timed(self, product: Product, tilings: list[Tiling], kernels: list[Any]) -> Any:
        """cuBLAS's time and each tiling's, in nanoseconds."""
        torch, (m, n, k, is_fp8) = self._torch, product
        dtype = torch.float8_e4m3fn if is_fp8 else torch.bfloat16
        a, b = (
            torch.randn(rows, k, device="cuda", dtype=torch.bfloat16).to(dtype) for rows in (m, n)
        )
        d, one = a.new_empty(m, n, dtype=torch.bfloat16), torch.ones((), device="cuda")
        cublas = partial(torch.mm, a, b.T, out=d)
        if is_fp8:
            cublas = partial(torch._scaled_mm, a, b.T, one, one, out_dtype=d.dtype, out=d)
        expected = cublas().clone()
        calls = [self._call(*each, a, b, d) for each in zip(tilings, kernels, strict=True)]
        errors = []
        for call in calls:
            d.fill_(torch.nan)
            call()
            errors.append(torch.dist(d, expected))
        assert torch.stack(errors).max() < 0.01 * expected.norm(), product

        torch.cuda._sleep(2_000_000)  # so that the host gets ahead
        calls = [cublas, *calls[: len(calls) // 2], cublas, *calls[len(calls) // 2 :], cublas]
        events = iter(self._events)
        laps = [
            [self._lap(call, next(events), next(events)) for _ in range(SAMPLES + 1)]
            for call in calls
        ]
        torch.cuda.synchronize()
        times = [1e6 * np.median([a.elapsed_time(b) for a, b in each[1:]]) for each in laps]
        theirs = [times.pop(i) for i in (-1, 1 + len(tilings) // 2, 0)]
        return np.median(theirs), times

    def _lap(self, call: Callable[[], object], start: Any, end: Any) -> tuple[Any, Any]:
        self._ballast.sum()
        start.record()
        call()
        end.record()
        return start, end

    def _call(self, tiling: Tiling, kernel: Any, a: Any, b: Any, d: Any) -> Callable[[], object]:
        (m, k), n, empty = a.shape, len(b), self._ballast.new_empty
        if tiling.design == "slabs":
            slabs, lanes = slabs_for(tiling, m, n, k * a.itemsize, self._sms)
            products = empty(slabs, m, n)
            add = ww.compile(add_up.specialize(dtype="bfloat16", lanes=lanes))
            return lambda: (kernel(a, b, products), add(d, products))
        if tiling.design == "streamed":
            ctas, *schedule = stream_for(tiling, tiling.blocks(m, n), k, self._sms)
            workspace = empty(workspace_size(ctas, tiling[:2]))
            return lambda: kernel(a, b, d, workspace, next(self._marks), *schedule)
        return partial(kernel, a, b, d)


def fit(file: Path) -> None:
    from scipy.optimize import minimize

    records = [json.loads(line) for line in file.read_text().splitlines()]
    has_wgmma, sms, *_ = records[0]
    known = H100 if has_wgmma else B200
    trials = sorted(
        (Product(*product).kind(has_wgmma), i, Tiling(*x[:5], tuple(x[5]), *x[6:]), time)
        for i, (_, _, product, _, timed) in enumerate(records)
        for x, time in timed
    )
    kinds = {kind: list(own) for kind, own in groupby(trials, lambda each: each[0])}
    distinct = {
        kind: np.unique(np.fromiter((x[2] for x in own), object), return_inverse=True)
        for kind, own in kinds.items()
    }
    places = {kind: [x[1] for x in own] for kind, own in kinds.items()}
    owners, times = np.array([each[1] for each in trials]), np.log([each[3] for each in trials])
    sizes = np.array(
        [(m, n, Product(m, n, *rest).depth) for _, _, (m, n, *rest), _, _ in records], float
    )

    def least(values: Any) -> Any:
        found = np.full(len(records), np.inf)
        np.minimum.at(found, owners, values)
        return found

    def predicted(logs: Any) -> Any:
        rates = known._make(np.exp(logs).tolist())
        costs = {kind: Costs(kind, own, sms, rates).only(i) for kind, (own, i) in distinct.items()}
        times = np.concatenate([each(*sizes[places[kind]].T) for kind, each in costs.items()])
        return np.log(np.minimum(times, 1e9))

    def mean(values: Any, weights: Any) -> Any:
        return np.bincount(owners, values * weights) / np.bincount(owners, weights)

    losses = times - least(times)[owners]
    trust = 1 + 3 * np.minimum(np.exp(least(times)) / 100_000, 1)  # short times are noisy

    def objective(logs: Any) -> float:
        """What matters is the order of each product's fastest tilings, more than their times."""
        guesses = predicted(logs)
        errors, weights = guesses - times, np.exp(-4 * losses)
        common = mean(errors, weights)
        odds = np.exp(-50 * (guesses - least(guesses)[owners]))  # of being chosen, softened
        parts = (
            mean(losses + 2 * losses**2, odds)
            + 4 * mean((errors - common[owners]) ** 2, weights)
            + common**2 / 3
        )
        return np.average(parts, weights=trust) + 1e-4 * np.sum((logs - np.log(known)) ** 2)

    logs = minimize(
        objective, np.log(known), method="L-BFGS-B", options={"maxiter": 25, "eps": 1e-3}
    ).x
    print(known._make(float(f"{each:.3g}") for each in np.exp(logs)))
    guesses = predicted(logs)
    chosen = least(np.where(guesses == least(guesses)[owners], times, np.inf))
    for name, theirs in ("cuBLAS", np.log([x[3] for x in records])), ("the best", least(times)):
        ratios = theirs - chosen
        print(
            f"beside {name}: {np.exp(ratios.mean()):.3f}, and at least {np.exp(ratios.min()):.2f}"
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("action", choices=["measure", "fit"])
    parser.add_argument("file", type=Path)
    parser.add_argument("--products", type=int, default=500)
    options = parser.parse_args()
    if options.action == "measure":
        measure(list(random_products(options.products)), options.file)
    else:
        fit(options.file)
