"""Time our kernels, launches and compiles beside their peers."""

import argparse
import inspect
import json
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import redirect_stdout, suppress
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import warpwright as ww
from warpwright._base import devices
from warpwright._base.errors import Error, UsageError
from warpwright._bench.results import Result, mean_speedup, measure, print_results
from warpwright._bench.suites import SUITES, Case
from warpwright.cli._output import write_output
from warpwright.cli._usage import Status, at_least

_JSON_VERSION = 1
_SUITE_OPTIONS = {"shapes": "--shape", "dtype": "--dtype", "layout": "--layout"}


def add_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    suites = "; ".join(f"{name}: {suite.summary}" for name, suite in SUITES.items())
    add("suites", metavar="SUITE", nargs="*", help=f"default: all that can run here. {suites}")
    add("--only", metavar="TEXT", default="", help="the cases whose names contain this")
    add("--shape", dest="shapes", metavar="MxNxK", type=_shape, action="append", help="repeatable")
    add("--dtype", choices=["bfloat16", "float16"], help="default: bfloat16")
    add(
        "--layout",
        choices=["nt", "nn", "tn", "tt"],
        help="of A, then B: n is row-major and t is transposed; default: nt, as in a linear layer",
    )
    add("--rounds", metavar="N", type=at_least(2), help="samples of each side")
    add("--tune", action="store_true", help="first search the ops' choices for this GPU")
    add("--plot", metavar="FOLDER", help="draw the speed-ups and a roofline there, as SVG")
    add("--json", action="store_true", help="print JSON in place of the tables")
    add("--from", dest="saved", metavar="JSON", help="plot an earlier report; measure nothing")


def run(options: argparse.Namespace) -> Status:
    if options.saved and not options.plot:
        raise UsageError("--from goes with --plot")
    if options.plot and not find_spec("matplotlib"):
        raise UsageError("--plot needs Matplotlib: run `pip install matplotlib`")
    if options.saved:
        try:
            _plot(_read_report(options.saved), options.plot)
        except (ValueError, KeyError, TypeError, AttributeError):
            raise UsageError(f"{options.saved} is not what `bench --json` prints") from None
        return Status.FINE
    report = _measure(options)
    if options.json:
        print(json.dumps(report, indent=2))
    if options.plot:
        _plot(report, options.plot)
    return Status.KERNEL_AT_FAULT if report["failures"] else Status.FINE


def _measure(options: argparse.Namespace) -> dict[str, Any]:
    suites = {name: _load(name, options) for name in _choose(options)}
    setting = _setting(list(suites))
    if not options.json:
        print(", ".join(f"{key} {value}" for key, value in setting.items()).removeprefix("gpu "))
    results, failures = {}, []
    for name, cases in suites.items():
        try:
            with redirect_stdout(sys.stderr):  # peers print
                results[name] = _measure_suite(name, cases, options)
        except Error as error:
            if len(suites) == 1:
                raise
            print(f"warpwright: error: {error}", file=sys.stderr)  # the others are still of use
            failures.append(name)
            continue
        if results[name] and not options.json:
            print(f"\n{name}: {SUITES[name].summary}")
            print_results(results[name])
            sys.stdout.flush()
    if not any(results.values()) and not failures:
        raise UsageError(f"no case has {options.only!r} in its name")

    report: dict[str, Any] = {"version": _JSON_VERSION, **setting, "failures": failures}
    has_rates = any(row.flop and row.bytes for rows in results.values() for row in rows)
    if "gpu" in setting and has_rates and (options.json or options.plot):
        from warpwright._bench.suites._torch import measure_roofs

        report["roofs"] = measure_roofs()
    report["suites"] = {
        name: {"speedup": mean_speedup(rows), "cases": [row.as_json() for row in rows]}
        for name, rows in results.items()
    }
    return report


def _read_report(path: str) -> dict[str, Any]:
    try:
        report: dict[str, Any] = json.loads(Path(path).read_bytes())
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from None
    if report["version"] > _JSON_VERSION:
        raise UsageError(f"{path} is from a later Warpwright")
    return report


def _plot(report: dict[str, Any], folder: str) -> None:
    from warpwright._bench.plots import plots

    with suppress(OSError):  # writing says why
        Path(folder).mkdir(parents=True, exist_ok=True)
    for name, picture in plots(report).items():
        write_output(picture, str(Path(folder, Path(name).name)))


def _shape(text: str) -> tuple[int, ...]:
    if not re.fullmatch(r"[1-9]\d*(x[1-9]\d*)+", text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a shape such as 4096x4096x4096")
    return tuple(map(int, text.split("x")))


def _choose(options: argparse.Namespace) -> list[str]:
    for name in options.suites:
        if name not in SUITES:
            raise UsageError(f"there is no suite {name!r}; choose from {', '.join(SUITES)}")
        if lack := _lack(name):
            raise UsageError(lack)
    if options.suites:
        return list(options.suites)
    for option, flag in _SUITE_OPTIONS.items():
        if getattr(options, option):
            raise UsageError(f"{flag} is for a suite; name one, as in `warpwright bench matmul`")
    lacks = {name: _lack(name) for name in SUITES}
    for lack in filter(None, lacks.values()):
        print(f"left out: {lack}", file=sys.stderr)
    if all(lacks.values()):
        raise UsageError("no suite can run on this machine")
    return [name for name, lack in lacks.items() if not lack]


def _lack(name: str) -> str | None:
    needs = SUITES[name].needs
    if "gpu" in needs and devices.current_gpu() is None:
        return f"{name} needs a GPU, and found none; the simulator gives no timings"
    if missing := [module for module in needs if module != "gpu" and not find_spec(module)]:
        return f"{name} needs the Python module {missing[0]}"
    if {"gpu", "torch"} <= set(needs) and not (torch := import_module("torch")).cuda.is_available():
        return f"{name} needs a torch that can use the GPU, which {torch.__version__} cannot"
    return None


def _load(name: str, options: argparse.Namespace) -> Callable[[], Iterator[Case]]:
    cases = import_module(f"warpwright._bench.suites.{name.replace('-', '_')}").cases
    parameters = inspect.signature(cases).parameters
    given = {key: value for key in _SUITE_OPTIONS if (value := getattr(options, key))}
    if unknown := given.keys() - parameters.keys():
        raise UsageError(f"{name} takes no {_SUITE_OPTIONS[min(unknown)]}")
    for shape in given.get("shapes", ()):
        if len(shape) != (rank := len(parameters["shapes"].default[0])):
            raise UsageError(f"a --shape of {name} has {rank} sizes, not {len(shape)}")
    return partial(cases, **given)


def _setting(names: list[str]) -> dict[str, str]:
    needs = dict.fromkeys(need for name in names for need in SUITES[name].needs)
    gpu = devices.current_gpu() if "gpu" in needs else None
    modules = {need: import_module(need) for need in needs if need != "gpu"}
    versions = {need: str(getattr(each, "__version__", "?")) for need, each in modules.items()}
    return ({"gpu": gpu.name} if gpu else {}) | {"warpwright": ww.__version__} | versions


def _measure_suite(
    name: str, cases: Callable[[], Iterator[Case]], options: argparse.Namespace
) -> list[Result]:
    rounds = options.rounds or SUITES[name].rounds
    results = []
    try:
        for case in cases():
            if options.only not in case.name:
                continue
            if options.tune and case.measure == "gpu":
                from warpwright._bench.tuning import tune

                tune(case, rounds)
            results.append(measure(name, case, rounds))
    except getattr(sys.modules.get("torch"), "OutOfMemoryError", ()):
        raise UsageError(f"a case of {name} and its reference do not fit on the GPU") from None
    return results
