"""Time ops.matmul beside cuBLAS on this machine's GPU."""

from __future__ import annotations

import argparse
import dataclasses
import json
import math
import re
import statistics
from importlib.util import find_spec
from typing import TYPE_CHECKING

import warpwright as ww
from warpwright.cli._usage import Status, UsageError, at_least

if TYPE_CHECKING:
    from warpwright.cli._matmul_bench import Result

_SHAPES = [
    (1024, 1024, 1024),
    (2048, 2048, 2048),
    (4096, 4096, 4096),
    (8192, 8192, 8192),
    (4096, 14336, 4096),
    (4096, 4096, 14336),
    (4000, 4104, 4056),
    (128, 8192, 8192),
    (16, 14336, 4096),
]


def add_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--shape", dest="shapes", metavar="MxNxK", type=_shape, action="append", help="repeatable")
    add("--dtype", choices=["bfloat16", "float16"], default="bfloat16", help="default: %(default)s")
    add(
        "--layout",
        choices=["nt", "nn", "tn", "tt"],
        default="nt",
        help="of A, then B: n is row-major and t is transposed; default: nt, as in a linear layer",
    )
    add("--rounds", metavar="N", type=at_least(2), default=50, help="default: %(default)s")
    add("--json", action="store_true", help="print JSON in place of the table")


def run(options: argparse.Namespace) -> Status:
    from warpwright._devices import current_gpu

    gpu = current_gpu()
    if gpu is None:
        raise UsageError("bench needs a GPU, and found none; the simulator gives no timings")
    if find_spec("torch") is None:
        raise UsageError("bench needs PyTorch, for cuBLAS: run `pip install torch`")
    import torch

    from warpwright.cli._matmul_bench import measure

    if not torch.cuda.is_available():
        raise UsageError(f"torch {torch.__version__} cannot use the {gpu.name}")
    results = [
        measure(shape, options.dtype, options.layout, options.rounds)
        for shape in options.shapes or _SHAPES
    ]
    setting = {
        "gpu": gpu.name,
        "warpwright": ww.__version__,
        "torch": torch.__version__,
        "dtype": options.dtype,
        "layout": options.layout,
        "rounds": options.rounds,
    }
    if options.json:
        print(json.dumps({**setting, "results": list(map(dataclasses.asdict, results))}, indent=2))
    else:
        print(", ".join(f"{key} {value}" for key, value in setting.items()).removeprefix("gpu "))
        _print_table(results)
    return Status.FINE


def _shape(text: str) -> tuple[int, ...]:
    if not re.fullmatch(r"[1-9]\d*(x[1-9]\d*){2}", text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a shape such as 4096x4096x4096")
    return tuple(map(int, text.split("x")))


def _print_table(results: list[Result]) -> None:
    from warpwright.cli._table import print_table

    def row(result: Result) -> list[str]:
        cells = ["x".join(map(str, result.shape))]
        for side in (result.warpwright, result.cublas):
            rate = 2 * math.prod(result.shape) / side.seconds / 1e12
            cells += [f"{side.seconds * 1e6:.1f}", f"{side.spread:.1%}", f"{rate:.0f}"]
        return [*cells, f"{result.speedup:.3f}"]

    figures = ["spread", "TFLOP/s"]
    heading = ["MxNxK", "Warpwright µs", *figures, "cuBLAS µs", *figures, "speed-up"]
    print_table(heading, map(row, results))
    mean = statistics.geometric_mean(result.speedup for result in results)
    print(f"geometric mean of the speed-ups: {mean:.3f}")
