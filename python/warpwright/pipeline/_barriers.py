"""Arrays of mbarriers, whose stages and phases the kernel keeps itself."""

from __future__ import annotations

import copy
from typing import TYPE_CHECKING, Any, ClassVar

from warpwright import lang as T
from warpwright._base.errors import CompileError
from warpwright._frontend.build import current
from warpwright._frontend.flow import when
from warpwright._frontend.values import Expr, Value

if TYPE_CHECKING:
    from typing_extensions import Self


class MBarrier:
    """`depth` mbarriers in shared memory, on which threads arrive."""

    def __init__(
        self, pool: T.SMEMPool, depth: int, phase_offset: int = 0, leader: Value | None = None
    ) -> None:
        self.buf = pool.alloc((depth,), "uint64")
        self.depth = depth
        self._phase_offset = phase_offset
        self._leader = leader
        self._rank: Value | None = None

    @property
    def leader(self) -> Value:
        """Whether this thread is the one that `init` has set the barriers up."""
        return T.cuda.thread_rank() == 0 if self._leader is None else self._leader

    def ptr_to(self, indices: list[Value]) -> Expr:
        """The address of the barrier `[stage]`."""
        own = self.buf.ptr_to(indices)
        return own if self._rank is None else T.ptx.map_shared_rank(own, self._rank)

    def remote_view(self, rank: Value) -> Self:
        """These barriers' twins in the cluster's CTA `rank`, to arrive on."""
        view = copy.copy(self)
        view._rank = rank
        return view

    def init(self, count: Value) -> None:
        """Has thread 0, or the leader, set every barrier up. The caller fences and synchronises."""
        self._require_own("initialise")
        with when(self.leader):
            for stage in range(self.depth):
                T.ptx.mbarrier.init(self.buf.ptr_to([stage]), count)

    def wait(self, stage: Value, phase: Any) -> None:
        """Waits until the barrier's parity is not `phase ^ phase_offset`."""
        self._require_own("wait on")
        T.ptx.mbarrier.try_wait(self.buf.ptr_to([stage]), phase ^ self._phase_offset)

    def arrive(
        self,
        stage: Value,
        remote: Value | None = None,
        pred: Value | None = None,
        count: Value | None = None,
    ) -> None:
        """Arrives once for each thread that calls it."""
        T.ptx.mbarrier.arrive(self._address(stage, remote), count, pred=pred)

    def _address(self, stage: Value, remote: Value | None) -> Expr:
        return (self if remote is None else self.remote_view(remote)).ptr_to([stage])

    def _require_own(self, action: str) -> None:
        if self._rank is not None:
            raise CompileError(f"a CTA cannot {action} a peer's barrier", fix="use its own twin")


class TMABar(MBarrier):
    """Barriers on which TMA loads complete."""

    def arrive(  # type: ignore[override]
        self,
        stage: Value,
        tx_count: Value | None = None,
        remote: Value | None = None,
        pred: Value | None = None,
    ) -> None:
        """Arrives, and holds the phase open until `tx_count` bytes have landed."""
        if tx_count is None:
            super().arrive(stage, remote, pred)
        else:
            T.ptx.mbarrier.arrive.expect_tx(self._address(stage, remote), tx_count, pred=pred)


class TCGen05Bar(MBarrier):
    """Barriers on which tcgen05 MMAs complete."""

    def arrive(  # type: ignore[override]
        self, stage: Value, cta_group: int = 1, cta_mask: Value | None = None
    ) -> None:
        """Arrives when this thread's earlier MMAs finish. One elected thread calls it."""
        self._require_own("commit to")
        T.ptx.tcgen05.commit(self.buf.ptr_to([stage]), cta_group, cta_mask)


class Pipeline:
    """A `full` and an `empty` barrier for each stage, allocated and initialised.

    Each is of the kind "tma", "tcgen05" or "mbar".
    """

    _kinds: ClassVar[dict[str, Any]] = {"tma": TMABar, "tcgen05": TCGen05Bar, "mbar": MBarrier}

    def __init__(
        self,
        pool: T.SMEMPool,
        stages: int,
        *,
        full: str,
        empty: str,
        init_full: Value = 1,
        init_empty: Value = 1,
        empty_phase_offset: int = 0,
        leader: Value | None = None,
    ) -> None:
        kinds = self._kinds
        if unknown := {full, empty} - set(kinds):
            raise CompileError(
                f"there is no kind of barrier {unknown.pop()!r}",
                fix=f"choose from {', '.join(kinds)}",
            )
        self.stages = stages
        with current().naming_part("full"):
            self.full: Any = kinds[full](pool, stages, 0, leader)
        with current().naming_part("empty"):
            self.empty: Any = kinds[empty](pool, stages, empty_phase_offset, leader)
        self.full.init(init_full)
        self.empty.init(init_empty)
