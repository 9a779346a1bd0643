"""Tile schedulers: which piece of work a persistent CTA or cluster does next.

Each thread keeps its own place, so every role walks the same tiles by itself:

    tiles.init(T.cluster_id())
    for m, n in tiles:             # or: while tiles.valid(): ...; tiles.next_tile()
        ...
"""

from warpwright.scheduler._grouped import GroupedScheduler
from warpwright.scheduler._launch_control import LaunchControlScheduler2D
from warpwright.scheduler._strided import (
    ClusterPersistentScheduler2D,
    FlashAttentionLinearScheduler,
    FlashAttentionLPTScheduler,
    SerpentineScheduler2D,
)

__all__ = [
    "ClusterPersistentScheduler2D",
    "FlashAttentionLPTScheduler",
    "FlashAttentionLinearScheduler",
    "GroupedScheduler",
    "LaunchControlScheduler2D",
    "SerpentineScheduler2D",
]
