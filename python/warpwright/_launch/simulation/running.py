"""From a call on CPU tensors to a Run."""

import difflib
import sys
import traceback
import warnings
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import takewhile
from numbers import Integral
from typing import Any, Literal
from weakref import WeakKeyDictionary

from numpy.typing import NDArray

from warpwright import _runtime, _simulator
from warpwright._base.dtypes import numpy_dtype
from warpwright._base.errors import ArgumentError, CompileError, Frame, KernelError
from warpwright._base.targets import SIMULATED, Target
from warpwright._launch.simulation.findings import Finding, KernelWarning, Place
from warpwright._launch.simulation.progress import Progress, progress_display
from warpwright._launch.simulation.results import Activity, Counters, Line, Run

_LONGEST_PTX_LINE = 160
_MOST_NAMES = 8

_recorders: ContextVar[tuple[list[Run], ...]] = ContextVar("recorders", default=())
_tracing = ContextVar("tracing", default=False)
_loaded: WeakKeyDictionary[_runtime.Artifact, "_Loaded"] = WeakKeyDictionary()


@contextmanager
def record(*, trace: bool = False) -> Iterator[list[Run]]:
    """Gives a list that gathers every run simulated inside the block, those of ops too.

    With `trace`, each of them is traced.
    """
    runs: list[Run] = []
    token = _recorders.set((*_recorders.get(), runs))
    tracing = _tracing.set(trace or _tracing.get())
    try:
        yield runs
    finally:
        _tracing.reset(tracing)
        _recorders.reset(token)


def simulate(
    artifact: _runtime.Artifact,
    args: tuple[object, ...],
    *,
    check: bool = True,
    seed: int = 0,
    on_error: Literal["raise", "continue"] = "raise",
    ignore: Collection[str] = (),
    sm_count: int | None = None,
    threads: int | None = None,
    instruction_budget: int = 100_000_000,
    progress: bool | Progress | None = None,
    trace: bool = False,
) -> Run:
    """Runs a kernel on CPU tensors, in place.

    Args:
        check: If false, only what stops the kernel is reported.
        seed: Fixes the schedule.
        on_error: "raise" stops at the first error with a KernelError, and issues each warning as a
            KernelWarning. "continue" goes on wherever hardware would, and only returns them.
        ignore: The names of findings to leave out.
        sm_count: Of the simulated GPU; by default, the target's flagship's.
        threads: Of the host; by default, one for each core. They do not change the result.
        instruction_budget: The warp instructions after which a CTA is taken to loop for ever.
        progress: Whether a long run shows its progress, by default if stderr is a terminal; or a
            function of the finished and the total number of CTAs.
        trace: Whether to keep the first cluster's waits, signals, copies and MMAs in `Run.trace`.
    """
    if on_error not in ("raise", "continue"):
        raise ArgumentError(f'on_error is {on_error!r}, but must be "raise" or "continue"')
    sm_count = _typical_sm_count(artifact.target) if sm_count is None else sm_count
    seed = checked_integer("seed", seed, 0, 2**64 - 1)
    sm_count = checked_integer("sm_count", sm_count, 1, 2**16)
    threads = 0 if threads is None else checked_integer("threads", threads, 1, 2**16)
    instruction_budget = checked_integer("instruction_budget", instruction_budget, 1, 2**64 - 1)
    ignored = [rule_number(name) for name in ([ignore] if isinstance(ignore, str) else ignore)]
    trace = bool(trace) or _tracing.get()

    loaded = _load(artifact)
    launch = _runtime.bind(artifact, args, sm_count)
    with progress_display(artifact.entry, progress) as on_progress:
        try:
            result = loaded.simulator.run(
                launch,
                check=bool(check),
                stop_at_error=on_error == "raise",
                ignored=ignored,
                seed=seed,
                sm_count=sm_count,
                threads=threads,
                instruction_budget=instruction_budget,
                trace=trace,
                on_progress=on_progress,
            )
        except ValueError as error:
            raise ArgumentError(str(error)) from None

    run = Run(
        artifact.entry,
        artifact.target,
        seed,
        result["completed"],
        findings=[loaded.finding(**fields) for fields in result["findings"]],
        counters=Counters(**result["counters"]),
        lines=loaded.lines(result["lines"]),
        printed=result["printed"],
        trace=[loaded.activity(**fields) for fields in result["trace"]] if trace else None,
    )
    for runs in _recorders.get():
        runs.append(run)
    print(run.printed, end="")
    if on_error == "raise":
        _raise_findings(run)
    return run


def variable(artifact: _runtime.Artifact, name: str, dtype: object) -> NDArray[Any]:
    """The simulator's memory for one of the PTX's .global or .const variables."""
    simulator = _load(artifact).simulator
    memory = simulator.variable(str(name))
    if memory is None:
        known = sorted(simulator.variables, key=lambda each: str(name) not in each)
        hint = f"it has {', '.join(known[:_MOST_NAMES])}" if known else "it has none"
        raise ArgumentError(f"{artifact.entry}: the PTX has no variable named {name!r}; {hint}")
    try:
        return memory.view(numpy_dtype(dtype))
    except ValueError as error:
        raise ArgumentError(f"cannot view the {memory.size} bytes of {name}: {error}") from None


def _load(artifact: _runtime.Artifact) -> "_Loaded":
    if artifact not in _loaded:
        _loaded[artifact] = _Loaded(artifact)
    return _loaded[artifact]


class _Loaded:
    """A kernel that the simulator has read, and its text for reports."""

    def __init__(self, artifact: _runtime.Artifact) -> None:
        self._lines = artifact.ptx.split("\n")
        try:
            self.simulator = _simulator.Simulator(artifact)
        except _simulator.PtxError as error:
            number, cause = error.args
            raise CompileError(
                cause,
                frames=[(f"<ptx of {artifact.entry}>", number, 0, artifact.entry)],
                notes=[f"{number:3} | {self.ptx_line(number)}"],
            ) from None

    def ptx_line(self, number: int) -> str:
        text = " ".join(self._lines[number - 1].split())
        return text if len(text) <= _LONGEST_PTX_LINE else text[:_LONGEST_PTX_LINE] + " ..."

    def lines(self, sites: Iterable[tuple[tuple[Frame, ...], int, dict[str, int]]]) -> list[Line]:
        """Adds up the expressions of each source line, over all the inline calls that reach it."""
        merged: dict[object, tuple[tuple[Frame, ...], int, Counter[str]]] = {}
        for frames, number, counters in sites:
            key = frames[0][:2] if frames else number
            merged.setdefault(key, (frames[:1], number, Counter()))[2].update(counters)
        return [
            Line(frames, number, self.ptx_line(number), Counters(**totals))
            for frames, number, totals in merged.values()
        ]

    def activity(self, **fields: Any) -> Activity:
        return Activity(ptx=self.ptx_line(fields["ptx_line"]), **fields)

    def finding(self, places: tuple[dict[str, Any], ...], **fields: Any) -> Finding:
        return Finding(
            places=tuple(Place(ptx=self.ptx_line(place["ptx_line"]), **place) for place in places),
            **fields,
        )


def _raise_findings(run: Run) -> None:
    for finding in run.warnings:
        warnings.warn(str(finding), KernelWarning, stacklevel=_levels_to_user())
    if run.errors:
        first = run.errors[0]
        raise KernelError(
            f"{run.kernel} is at fault (seed {run.seed})\n{first}",
            kind=first.kind,
            findings=run.findings,
        )


def _levels_to_user() -> int:
    """From the caller up to the first frame that is neither ours nor Triton's."""
    frames = traceback.walk_stack(sys._getframe(1))
    packages = (frame.f_globals.get("__name__", "").partition(".")[0] for frame, _ in frames)
    return 1 + len(list(takewhile(("warpwright", "triton").__contains__, packages)))


def checked_integer(name: str, value: object, low: int, high: int) -> int:
    if not isinstance(value, Integral) or not low <= int(value) <= high:
        raise ArgumentError(f"{name} is {value!r}, but must be an integer from {low} to {high}")
    return int(value)


def rule_number(name: str, rules: tuple[str, ...] = _simulator.RULES) -> int:
    if name in rules:
        return rules.index(name)
    near = difflib.get_close_matches(str(name), rules, n=1)
    hint = f"did you mean {near[0]!r}?" if near else f"they are {', '.join(rules)}"
    raise ArgumentError(f"ignore names {name!r}, which is no finding; {hint}")


def _typical_sm_count(target: str) -> int:
    """Another compiler's PTX may name a target that is none of ours."""
    return (Target(target) if target in _runtime.TARGETS else SIMULATED[-1]).sm_count
