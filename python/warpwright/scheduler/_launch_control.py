"""Dynamic scheduling on sm_100a: a running cluster takes over those that have not started."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from warpwright import lang as T
from warpwright._frontend.build import current
from warpwright._frontend.values import Value, frozen
from warpwright.pipeline._ring import PipelineState
from warpwright.scheduler._base import Scheduler, in_bands

_REPLY_BYTES = 16


class LaunchControlScheduler2D(Scheduler):
    """The tiles (`m_idx`, `n_idx`) of a matrix, each done by whichever cluster is free first.

    The grid is one-dimensional, with a cluster of `cluster` CTAs for every tile, in the order of
    ClusterPersistentScheduler2D. One warp does nothing but ask for more, up to `stages` ahead:

        tiles.init(T.cluster_id([num_m_tiles * num_n_tiles]))
        with T.role("scheduler"):
            tiles.serve()

    `threads` counts the other threads, in the whole cluster, that loop over the tiles. Each must go
    on until `valid()` fails, since a reply's slot is free only once all have read it. A `for` loop
    sees to that: `break` passes over the tiles that the cluster goes on to take.

    Making one initialises its barriers, which takes a T.ptx.fence.mbarrier_init() and a CTA or
    cluster barrier to publish. A cluster needs another barrier before its CTAs exit.
    """

    def __init__(
        self,
        prefix: str,
        pool: T.SMEMPool,
        num_m_tiles: Value,
        num_n_tiles: Value,
        *,
        threads: Value,
        cluster: int = 1,
        l2_group_size: int = 8,
        stages: int = 2,
    ) -> None:
        self._rows, self._columns = frozen(num_m_tiles), frozen(num_n_tiles)
        self._cluster = cluster
        self._band = l2_group_size
        super().__init__(prefix, self._rows * self._columns, ("m_idx", "n_idx"))
        self.m_idx, self.n_idx = self._coordinates

        build = current()
        with build.naming(f"{prefix}.replies"):
            self._replies = pool.alloc((stages, _REPLY_BYTES), "uint8", align=_REPLY_BYTES)
        with build.naming(f"{prefix}.full"):
            self._full = pool.alloc((stages,), "uint64")
        with build.naming(f"{prefix}.empty"):
            self._empty = pool.alloc((stages,), "uint64")  # only the first CTA's are used
        with build.naming(prefix):
            self._slot = PipelineState(stages, phase=0)
        self._init_barriers(threads)

    @T.inline
    def _init_barriers(self, threads: Any) -> None:
        if T.cuda.thread_rank() == 0:
            for stage in T.unroll(self._slot.depth):
                T.ptx.mbarrier.init(self._full.ptr_to([stage]), 1)
                T.ptx.mbarrier.init(self._empty.ptr_to([stage]), threads + 1)  # the server too

    @T.inline
    def serve(self) -> None:
        """Asks for tiles until a request fails. One whole warp of each CTA calls it."""
        if T.cuda.cluster_rank() == 0 and T.ptx.elect_sync():
            while self.valid():
                stage = self._slot.stage
                full = self._full.ptr_to([stage])
                self._wait(self._empty.ptr_to([stage]), self._slot.phase ^ 1)
                for rank in T.unroll(self._cluster):
                    T.ptx.mbarrier.arrive.expect_tx(
                        full, _REPLY_BYTES, remote=rank, sem="relaxed", scope="cluster"
                    )
                reply = self._replies.ptr_to([stage, 0])
                T.ptx.clusterlaunchcontrol.try_cancel(reply, full, multicast=self._cluster > 1)
                self.next_tile()

    @T.inline
    def next_tile(self) -> None:
        """Waits for the next reply, and moves to the tile that it hands over, if any."""
        stage = self._slot.stage
        self._wait(self._full.ptr_to([stage]), self._slot.phase)
        first_cta = T.ptx.clusterlaunchcontrol.query_cancel(self._replies.ptr_to([stage, 0]))
        T.ptx.fence.proxy_async("shared::cta")  # a later reply overwrites this one
        T.ptx.fence.sync_restrict("release")
        T.ptx.mbarrier.arrive(self._empty.ptr_to([stage]), remote=0, sem="relaxed", scope="cluster")
        self._slot.advance()
        self._move_to(self._total if first_cta < 0 else first_cta // self._cluster)

    def _wait(self, barrier: Any, phase: Any) -> None:
        # As in Ring: a full acquire at cluster scope would also empty the L1 cache.
        T.ptx.mbarrier.try_wait(barrier, phase, "relaxed", "cluster")
        T.ptx.fence.sync_restrict("acquire")

    def _locate(self, work: Any) -> Sequence[Any]:
        return in_bands(work, self._rows, self._columns, self._band)[:2]

    @contextmanager
    def _loop(self, names: Sequence[str]) -> Iterator[tuple[Any, ...]]:
        with super()._loop(names) as coordinates:
            yield coordinates
        self._pass_over_the_rest()

    @T.inline
    def _pass_over_the_rest(self) -> None:
        while self.valid():
            self.next_tile()
