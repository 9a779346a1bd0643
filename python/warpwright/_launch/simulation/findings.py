"""What the checker found, and how that is shown."""

import linecache
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import groupby
from typing import Literal

from warpwright._base.errors import Frame, excerpt

_WHOLE_WARP = 0xFFFFFFFF


class KernelWarning(UserWarning):
    """The simulator saw a kernel break a rule of the manual that hardware is known to forgive."""


@dataclass(frozen=True)
class Location:
    """A line of the kernel. Where the PTX names no source, it is the PTX's own line."""

    frames: tuple[Frame, ...]  # the line itself, then the inline calls that reached it
    ptx_line: int
    ptx: str

    @property
    def file(self) -> str:
        return self.frames[0][0] if self.frames else "<ptx>"

    @property
    def line(self) -> int:
        return self.frames[0][1] if self.frames else self.ptx_line

    @property
    def source(self) -> str:
        """The text of the line."""
        return linecache.getline(self.file, self.line).strip() or self.ptx

    def _heading(self) -> str:
        column = self.frames[0][2] if self.frames else 0
        return f"{self.file}:{self.line}" + (f":{column}" if column else "")

    def _excerpt(self) -> list[str]:
        lines = excerpt(*self.frames[0][:3]) if self.frames else []
        if not lines and self.ptx:
            lines = [f"{self.ptx_line:5} | {self.ptx}"]
        for file, line, column, function in self.frames[1:]:
            lines.append(f"    called from {file}:{line}, in {function}")
            lines += excerpt(file, line, column)[:1]
        return lines


@dataclass(frozen=True)
class Place(Location):
    """One party to a finding: who did what, and where."""

    action: str
    access: Literal["read", "write", ""]
    cta: tuple[int, int, int]
    warps: tuple[int, ...]
    lanes: int  # a mask
    role: str

    @property
    def who(self) -> str:
        """Such as "loader (warp 0, lane 0 of CTA 3)". With no warps, the role says it all."""
        if not self.warps:
            return self.role
        threads = numbered("warp", self.warps)
        if self.lanes != _WHOLE_WARP:
            threads += ", " + numbered("lane", (i for i in range(32) if self.lanes >> i & 1))
        threads += f" of CTA {self.cta if any(self.cta[1:]) else self.cta[0]}"
        if self.role:
            return f"{self.role} ({threads})"
        return f"each of {threads}" if len(self.warps) > 1 else threads


@dataclass(frozen=True)
class Finding:
    """A mistake in a kernel. `str(finding)` is the full report."""

    name: str  # of the rule, as `ignore` takes it
    kind: Literal["deadlock", "race", "out-of-bounds", "uninitialized", "misuse"]
    level: Literal["error", "warning"]
    message: str
    places: tuple[Place, ...]  # the first is where it came to light
    notes: tuple[str, ...]
    fix: str

    @property
    def read(self) -> Place | None:
        """The reading side of a race."""
        return next((place for place in self.places if place.access == "read"), None)

    @property
    def write(self) -> Place | None:
        """The writing side of a race; of two, the later."""
        return next((place for place in self.places if place.access == "write"), None)

    def __str__(self) -> str:
        lines = [f"{self.places[0]._heading()}: {self.level}: {self.message} [{self.name}]"]
        for _, group in groupby(self.places, lambda place: (place.ptx_line, place.frames)):
            places = list(group)
            lines += [f"  {place.who} {place.action or 'is here'}" for place in places]
            lines[-1] += f", at {places[0]._heading()}"
            lines += places[0]._excerpt()
        lines += [f"  note: {note}" for note in self.notes]
        if self.fix:
            lines.append(f"  fix: {self.fix}")
        return "\n".join(lines)


def numbered(noun: str, numbers: Iterable[int]) -> str:
    """Such as "warp 3" or "warps 0-3, 8"."""
    runs: list[list[int]] = []
    for number in sorted(set(numbers)):
        if runs and runs[-1][-1] == number - 1:
            runs[-1].append(number)
        else:
            runs.append([number])
    spans = ", ".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)
    return f"{noun} {spans}" if spans.isdigit() else f"{noun}s {spans}"
