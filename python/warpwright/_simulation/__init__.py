"""Running a kernel's PTX on the CPU, and what comes back from that."""

from warpwright._simulation.findings import Finding, KernelWarning, Place
from warpwright._simulation.results import Activity, Counters, Line, Run
from warpwright._simulation.running import record, simulate

__all__ = [
    "Activity",
    "Counters",
    "Finding",
    "KernelWarning",
    "Line",
    "Place",
    "Run",
    "record",
    "simulate",
]
