"""TIRx's tile schedulers, pipelines and roles, where they differ from ours."""

from __future__ import annotations

from contextlib import AbstractContextManager
from typing import Any

from warpwright import lang as T
from warpwright import pipeline, scheduler
from warpwright._frontend.flow import when
from warpwright._frontend.statements import RunTimeBlock
from warpwright._frontend.values import Scalar, Value
from warpwright._tirx.intrinsics import barriers
from warpwright._tirx.intrinsics.operands import multicast_mask

_REPLY_BYTES = 16
_NO_TILE = 0xFFFFFFFF


class TCGen05Bar(pipeline.TCGen05Bar):
    def arrive(  # type: ignore[override]
        self, stage: Value, cta_group: int = 1, cta_mask: Value | None = None
    ) -> None:
        super().arrive(stage, cta_group, multicast_mask(cta_mask))


class Pipeline(pipeline.Pipeline):
    _kinds = pipeline.Pipeline._kinds | {"tcgen05": TCGen05Bar}


class ClusterPersistentScheduler2D(scheduler.ClusterPersistentScheduler2D):
    @property
    def tile_count(self) -> Any:
        """How many tiles this cluster has finished."""
        return self.work_idx // self._stride

    tile_idx = tile_count


class ClusterLaunchControlScheduler:
    """One warp of each CTA runs the scheduler, and every other role walks the tiles as a worker.

    Each reply is freed by `finish_arrivals` arrivals from the whole cluster.
    """

    def __init__(
        self, pool: T.SMEMPool, num_m_tiles: Any, num_n_tiles: Any, l2_group_size: int,
        cta_group: int, finish_arrivals: int,
    ) -> None:  # fmt: skip
        self._tiling = num_m_tiles, num_n_tiles, num_m_tiles * num_n_tiles, l2_group_size
        self._ctas = cta_group
        self._replied, self._read = pipeline.TMABar(pool, 1), pipeline.MBarrier(pool, 1)
        self._reply = pool.alloc((_REPLY_BYTES,), "uint8", align=_REPLY_BYTES)
        self._replied.init(1)
        self._read.init(finish_arrivals)

    def worker(self, prefix: str) -> _Worker:
        return _Worker(self, prefix)

    @T.inline
    def run_scheduler(self, cbx: Value) -> None:
        if T.ptx.elect_sync():
            phase, first_cta = 0, T.uint32(0)
            while first_cta != _NO_TILE:
                if cbx == 0:
                    barriers.wait(self._read.ptr_to([0]), phase ^ 1, scope="cluster")
                    barriers.try_cancel(self._reply.ptr_to([0]), self._replied.ptr_to([0]))
                self._replied.arrive(0, _REPLY_BYTES)
                first_cta = self._receive(phase)
                self._release()
                phase ^= 1

    def _receive(self, phase: Value) -> Any:
        self._replied.wait(0, phase)
        return barriers.query_cancel(self._reply.ptr_to([0]))

    def _release(self) -> None:
        barriers.arrive(self._read.ptr_to([0]), remote=0, scope="cluster")


class _Worker:
    """A role's place. It reads a reply, moves to its tile and stops in three steps, which the
    kernel spreads over its loop."""

    def __init__(self, source: ClusterLaunchControlScheduler, prefix: str) -> None:
        self._source = source
        self._tiles = scheduler.ClusterPersistentScheduler2D(prefix, *source._tiling)
        self.m_idx, self.n_idx = self._tiles.m_idx, self._tiles.n_idx
        self._phase = Scalar.holding(f"{prefix}.phase", 0)
        self._is_done = Scalar(f"{prefix}.is_done", "bool")
        self._first_cta = Scalar(f"{prefix}.first_cta", "uint32")

    def init(self, cluster_id: Value) -> None:
        self._tiles.init(cluster_id)
        self.reset()

    def reset(self) -> None:
        self._is_done.assign(False)

    def valid(self) -> Any:
        return ~self._is_done

    def consume(self) -> None:
        self._read_reply()
        self._source._release()

    def consume_wg(self, wg_id: Any, warp_id: Any, lane_id: Any) -> None:
        """For a whole warpgroup, which arrives once."""
        self._read_reply()
        T.cuda.warpgroup_sync(wg_id + 1)
        with when((warp_id == 0) & (lane_id == 0)):
            self._source._release()

    def _read_reply(self) -> None:
        self._first_cta.assign(self._source._receive(self._phase))
        self._phase.assign(self._phase ^ 1)

    def advance_coords(self) -> None:
        with when(self._first_cta != _NO_TILE):
            self._tiles.init(self._first_cta // self._source._ctas)

    def mark_done_if_drained(self) -> None:
        self._is_done.assign(self._is_done | (self._first_cta == _NO_TILE))


class WarpRole(RunTimeBlock):
    """`with WarpRole(warp, 3, regs=40):` is a branch. A pair for the value is a range."""

    def __init__(self, id_var: Any, id_val: Any, regs: int | None = None, increase: bool = False):
        first, end = id_val if isinstance(id_val, tuple) else (id_val, id_val + 1)
        self._branch: AbstractContextManager[None] = when((first <= id_var) & (id_var < end))
        self._budget = increase, regs

    def __enter__(self) -> None:
        self._branch.__enter__()
        if self._budget[1] is not None:
            T.ptx.setmaxnreg(*self._budget)

    def __exit__(self, *error: Any) -> None:
        self._branch.__exit__(*error)


WarpgroupRole = WarpRole
