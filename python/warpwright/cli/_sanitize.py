"""Build a CUDA C++ program with nvcc, and run it in the simulator."""

from __future__ import annotations

import argparse
import json
import signal
import sys
import tempfile
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

from warpwright._base.errors import CompileError, UsageError
from warpwright.cli._usage import Status, at_least, require_tools

if TYPE_CHECKING:
    from warpwright._launch.cuda_program.running import Outcome, Settings
    from warpwright._launch.simulation.findings import Finding, Location


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s FILE.cu... [nvcc's flags] [options] [-- ARGS]"
    _add_own_options(parser)
    parser.add_argument(
        "words",
        nargs=argparse.REMAINDER,
        metavar="FILE.cu",
        help="or a program that an earlier run kept with -o",
    )


def _add_own_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--json", action="store_true", help="print the result as JSON")
    add("--seed", type=at_least(0), default=0, help="fixes the schedule; default: %(default)s")
    add("--ignore", metavar="NAME", action="append", default=[], help="leave out a kind of finding")
    add("--sm-count", metavar="N", type=at_least(1), help="of the simulated GPU")
    add(
        "--instruction-budget",
        metavar="N",
        type=at_least(1),
        default=100_000_000,
        help="after which a CTA is taken to loop for ever; default: %(default)s",
    )


def run(options: argparse.Namespace) -> Status:
    from warpwright._launch.cuda_program import building, running

    words, arguments = _split(options)
    settings = _settings(options)
    with tempfile.TemporaryDirectory(prefix="warpwright-") as name:
        folder = Path(name)
        running.link_stand_in(folder)
        try:
            program = _program(words, folder)
        except building.BuildError as error:
            if options.json:
                _print_json(str(error), Status.KERNEL_AT_FAULT, running.Outcome(status=None))
            raise
        outcome = running.run(
            program,
            arguments,
            settings,
            folder=folder,
            stdout=sys.stderr if options.json else sys.stdout,
            on_finding=lambda finding: print(finding, file=sys.stderr, flush=True),
        )

    if outcome.lack:
        cause, where = outcome.lack
        print(CompileError(cause, frames=where.frames), file=sys.stderr)
    summary, status = _verdict(outcome)
    print(f"{words[0]}: {summary}", file=sys.stderr)
    if options.json:
        _print_json(summary, status, outcome)
    return status


def _split(options: argparse.Namespace) -> tuple[list[str], list[str]]:
    """nvcc's words and the program's. Our own options may stand anywhere among the former."""
    words: list[str] = options.words
    end = words.index("--") if "--" in words else len(words)
    parser = argparse.ArgumentParser("warpwright sanitize", add_help=False, allow_abbrev=False)
    _add_own_options(parser)
    parser.add_argument("--traceback", action="store_true")
    return parser.parse_known_args(words[:end], options)[1], words[end + 1 :]


def _settings(options: argparse.Namespace) -> Settings:
    from warpwright import _simulator
    from warpwright._launch.cuda_program.running import PROGRAM_RULES, Settings
    from warpwright._launch.simulation.running import checked_integer, rule_number

    for name in options.ignore:
        rule_number(name, _simulator.RULES + PROGRAM_RULES)
    return Settings(
        checked_integer("--seed", options.seed, 0, 2**64 - 1),
        checked_integer("--sm-count", options.sm_count, 1, 2**16) if options.sm_count else 0,
        checked_integer("--instruction-budget", options.instruction_budget, 1, 2**64 - 1),
        options.ignore,
    )


def _program(words: list[str], folder: Path) -> Path:
    from warpwright._launch.cuda_program import building, flags

    if words and building.is_built(words[0]):
        if words[1:]:
            raise UsageError(f"{words[0]} is built already; its own arguments go after --")
        return Path(words[0])
    sorted_flags = flags.sort_flags(words)
    require_tools("nvcc")
    return building.build(sorted_flags, folder)


def _verdict(outcome: Outcome) -> tuple[str, Status]:
    errors = sum(finding.level == "error" for finding in outcome.findings)
    warnings = len(outcome.findings) - errors
    summary = _count(errors, "error") if errors else "no errors"
    summary += f", {_count(warnings, 'warning')}" if warnings else ""
    summary += f" in {_count(outcome.launches, 'launch', 'launches')}"
    if outcome.lack:
        summary += f", and the rest is unchecked: {outcome.lack[0]}"
    elif outcome.status is None:
        summary += ", and the program would hang"
    elif outcome.status < 0:
        summary += f", and the program was killed by {signal.strsignal(-outcome.status)!r}"
    elif outcome.status > 0:
        summary += f", and the program exited with status {outcome.status}"
    if outcome.lack and not errors:
        return summary, Status.WRONG_USAGE
    return summary, Status.KERNEL_AT_FAULT if errors or outcome.status != 0 else Status.FINE


def _count(number: int, one: str, several: str = "") -> str:
    return f"{number} {one if number == 1 else several or one + 's'}"


def _print_json(summary: str, status: Status, outcome: Outcome) -> None:
    lack = outcome.lack and {"message": outcome.lack[0], **_location(outcome.lack[1])}
    result = {
        "passed": status == Status.FINE,
        "summary": summary,
        "exit_status": outcome.status,
        "launches": outcome.launches,
        "findings": list(map(_finding, outcome.findings)),
        "not_simulated": lack,
    }
    print(json.dumps(result, indent=2))


def _finding(finding: Finding) -> dict[str, Any]:
    places = [
        {"who": place.who, "action": place.action, "access": place.access, **_location(place)}
        for place in finding.places
    ]
    return asdict(finding) | {"places": places, "text": str(finding)}


def _location(location: Location) -> dict[str, Any]:
    fields = ("file", "line", "column", "function")
    return {
        "file": location.file,
        "line": location.line,
        "source": location.source,
        "frames": [dict(zip(fields, frame, strict=True)) for frame in location.frames],
    }
