"""The outcome of one simulated launch."""

from dataclasses import dataclass, field
from typing import Literal

from warpwright._launch.simulation.findings import Finding, Location


@dataclass(frozen=True)
class Counters:
    """Work done, by one source line or by a whole launch. These predict no time."""

    instructions: int  # one for each warp, or each diverged part of one
    global_bytes_read: int
    global_bytes_written: int
    global_sectors: int  # 32-byte sectors, counted once for each instruction
    shared_bytes_read: int
    shared_bytes_written: int
    bank_conflicts: int  # passes over shared memory beyond the fewest possible
    tensor_core_flops: int


@dataclass(frozen=True)
class Line(Location):
    """A source line that ran, with its share of the work."""

    counters: Counters


@dataclass(frozen=True)
class Activity(Location):
    """One entry of a trace. `begin` and `end` give the order of this run, and no time."""

    kind: Literal["wait", "signal", "load", "store", "mma", "tmem-load", "tmem-store"]
    subject: str  # the barrier or the buffers
    cta: tuple[int, int, int]
    warp: int
    role: str
    begin: int
    end: int | None  # None if it never ended


@dataclass(frozen=True)
class Run:
    """What the simulator found and counted. The same seed gives the same run."""

    kernel: str
    target: str
    seed: int
    completed: bool  # whether every CTA ran to its end
    findings: list[Finding]  # errors and warnings
    counters: Counters
    lines: list[Line] = field(repr=False)
    printed: str = field(repr=False)  # by the kernel's printf
    trace: list[Activity] | None = field(repr=False)  # of the first cluster, if it was asked for

    @property
    def errors(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.level == "error"]

    @property
    def warnings(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.level == "warning"]
