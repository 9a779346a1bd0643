"""Running a built program, and hearing what the stand-in has to say of it."""

import json
import os
import re
import subprocess
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import IO, Any

from warpwright import _simulator
from warpwright._base.errors import Frame
from warpwright._launch.cuda_program.building import STAND_IN, binutils
from warpwright._launch.simulation.findings import Finding, Location, Place

# Those of the simulator are found in programs too.
PROGRAM_RULES = ("invalid-call", "unfinished-copy")

_DEEPEST_CALLS = 3


@dataclass(frozen=True)
class Settings:
    seed: int
    sm_count: int  # 0 for the target's
    instruction_budget: int
    ignore: Sequence[str]


@dataclass
class Outcome:
    status: int | None = 0  # the program's, or minus its signal; None if it had to be stopped
    launches: int = 0
    findings: list[Finding] = field(default_factory=list)
    lack: tuple[str, Location] | None = None  # what could not be simulated


def link_stand_in(folder: Path) -> None:
    """Puts the stand-in in a folder, under its own name and under the driver's, for dlopen."""
    for name in (STAND_IN.name, "libcuda.so", "libcuda.so.1"):
        (folder / name).symlink_to(STAND_IN)


def run(
    program: Path,
    arguments: Sequence[str],
    settings: Settings,
    *,
    folder: Path,
    stdout: IO[str],
    on_finding: Callable[[Finding], object],
) -> Outcome:
    """`folder` is one that `link_stand_in` has been given."""
    reading, writing = os.pipe()
    libraries = filter(None, [str(folder), os.environ.get("LD_LIBRARY_PATH")])
    environment = os.environ | {
        "LD_LIBRARY_PATH": os.pathsep.join(libraries),
        "WARPWRIGHT_SANITIZE": json.dumps({"pipe": writing, **asdict(settings)}),
    }
    command = [str(program.absolute()), *arguments]
    outcome, was_stopped = Outcome(), False
    with (
        open(reading, encoding="utf-8") as events,
        subprocess.Popen(command, env=environment, stdout=stdout, pass_fds=[writing]) as process,
    ):
        os.close(writing)
        try:
            # A program that crashes may leave a line unfinished.
            for event in (json.loads(line) for line in events if line.endswith("\n")):
                match event.pop("event"):
                    case "launch":
                        outcome.launches += 1
                    case "finding":
                        outcome.findings.append(_finding(program, **event))
                        on_finding(outcome.findings[-1])
                    case "lack":
                        frames = _host_frames(program, event["stack"])
                        outcome.lack = event["message"], Location(frames, 0, "")
                    case "stop":
                        was_stopped = True
        except BaseException:
            process.kill()
            raise
    outcome.status = None if was_stopped else process.returncode
    return outcome


def _finding(
    program: Path, places: list[dict[str, Any]], notes: list[str], **fields: Any
) -> Finding:
    return Finding(
        places=tuple(_place(program, **place) for place in places), notes=tuple(notes), **fields
    )


def _place(
    program: Path, frames: list[Any], stack: list[int], cta: Any, warps: Any, **fields: Any
) -> Place:
    own = _host_frames(program, stack) if stack else tuple(_frame(*each) for each in frames)
    return Place(frames=own, cta=tuple(cta), warps=tuple(warps), **fields)


def _frame(file: str, line: int, column: int, function: str) -> Frame:
    return file.removeprefix(os.getcwd() + os.sep), line, column, function


def _host_frames(program: Path, stack: list[int]) -> tuple[Frame, ...]:
    lines = binutils("addr2line", "-fi", "-e", str(program), *map(hex, stack)).splitlines()
    frames: list[Frame] = []
    for function, place in zip(lines[::2], lines[1::2], strict=True):
        # What nvcc generates has the lines of files that it has since deleted.
        found = re.match(r"(.*):([1-9]\d*)", place)
        if found and os.path.exists(found[1]) and not _is_ours_or_systems(found[1]):
            frames.append(_frame(found[1], int(found[2]), 0, _simulator.demangle(function)))
    return tuple(frames[:_DEEPEST_CALLS])


def _is_ours_or_systems(file: str) -> bool:
    return (
        _simulator.is_system_header(os.fsencode(file)) or Path(file).parent == Path(__file__).parent
    )
