"""Barriers, pipelines and rings.

A fresh barrier has parity 0. Waiting on 0 blocks until its first phase completes, and waiting on 1
passes at once, so a producer starts at phase 1 and a consumer at 0.
"""

from warpwright.pipeline._barriers import MBarrier, Pipeline, TCGen05Bar, TMABar
from warpwright.pipeline._ring import (
    CpAsync,
    PipelineState,
    Ring,
    Signal,
    Slot,
    TensorCore,
    Tma,
    Warps,
)

__all__ = [
    "CpAsync", "MBarrier", "Pipeline", "PipelineState", "Ring", "Signal", "Slot", "TCGen05Bar",
    "TMABar", "TensorCore", "Tma", "Warps",
]  # fmt: skip
