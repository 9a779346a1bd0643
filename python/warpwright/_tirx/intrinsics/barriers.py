"""Barriers, mbarriers, fences and cluster launch control."""

from __future__ import annotations

from typing import Any

from warpwright import lang as T
from warpwright._frontend.values import Expr, Value, is_pointer
from warpwright._tirx.intrinsics.operands import (
    dotted,
    in_cluster,
    only_if,
    shared,
    space_of,
)
from warpwright._tirx.intrinsics.table import spelled


@spelled("ptx.barrier.sync")
def barrier_sync(name_bar_id: Value, thread_count: Value) -> None:
    """The lanes of a warp may reach it at different places."""
    T.ptx.inline("barrier.sync %0, %1;", T.uint32(name_bar_id), T.uint32(thread_count))


# The compiler brings a warp together before either half, so both are always aligned.
@spelled("ptx.barrier.cluster.arrive")
def cluster_arrive(sem: Any = "", aligned: bool = True) -> None:
    T.ptx.barrier.cluster.arrive(sem or "release")


@spelled("ptx.barrier.cluster.wait")
def cluster_wait(acquire: bool = False, aligned: bool = True) -> None:
    T.ptx.barrier.cluster.wait()


@spelled("ptx.fence")
def fence(sem: str, scope: str) -> None:
    T.ptx.inline(f"fence{dotted(sem, scope)};")


spelled("cuda.thread_fence")(lambda: T.ptx.fence.acq_rel("gpu"))


def _barrier(bar: Any, space: str | None, remote: Value | None) -> Expr:
    is_anywhere = space_of(bar) == "shared::cluster" if is_pointer(bar) else False
    if remote is not None or is_anywhere or space == "shared::cluster":
        return in_cluster(bar, remote)
    return shared(bar)


@spelled("ptx.mbarrier.init")
def init(bar: Any, thread_count: Value) -> None:
    T.ptx.mbarrier.init(shared(bar), thread_count)


@spelled("ptx.mbarrier.arrive")
def arrive(
    bar: Any, count: Value | None = None, *, sem: Any = "", scope: Any = "",
    space: str | None = None, remote: Value | None = None, pred: Value | None = None,
) -> None:  # fmt: skip
    with only_if(pred):
        T.ptx.mbarrier.arrive(_barrier(bar, space, remote), count, sem or "release", scope or "cta")


@spelled("ptx.mbarrier.arrive.expect_tx")
def arrive_expecting(
    bar: Any, byte_count: Value, *, sem: Any = "", scope: Any = "", space: str | None = None,
    remote: Value | None = None, pred: Value | None = None,
) -> None:  # fmt: skip
    with only_if(pred):
        barrier = _barrier(bar, space, remote)
        T.ptx.mbarrier.arrive.expect_tx(barrier, byte_count, sem or "release", scope or "cta")


@spelled("ptx.mbarrier.arrive.no_complete")
def arrive_without_completing(
    bar: Any, count: Value, *, space: str = "shared", pred: Value | None = None
) -> None:
    with only_if(pred):
        text = "{ .reg .b64 state; mbarrier.arrive.noComplete.shared.b64 state, [%0], %1; }"
        T.ptx.inline(text, shared(bar), T.uint32(count))


@spelled("ptx.mbarrier.complete_tx")
def complete_tx(
    bar: Any, tx_count: Value, *, sem: str = "relaxed", scope: str = "cluster",
    space: str = "shared::cluster", remote: Value | None = None, pred: Value | None = None,
) -> None:  # fmt: skip
    with only_if(pred):
        text = f"mbarrier.complete_tx{dotted(sem, scope, space)}.b64 [%0], %1;"
        T.ptx.inline(text, _barrier(bar, space, remote), T.uint32(tx_count))


@spelled("ptx.mbarrier.try_wait")
def wait(bar: Any, phase: Value, sem: Any = "acquire", scope: Any = "cta") -> None:
    T.ptx.mbarrier.try_wait(shared(bar), phase, sem, scope)


spelled("ptx.mbarrier.try_wait_acquire_cluster")(
    lambda bar, phase: wait(bar, phase, scope="cluster")
)


@spelled("ptx.mbarrier.try_wait_once")
def try_wait_once(bar: Any, phase: Value, ticks: Value) -> Expr:
    text = "mbarrier.try_wait.parity.shared::cta.b64 %0, [%1], %2, %3;"
    operands = shared(bar), T.uint32(phase), T.uint32(ticks)
    return T.uint32(T.ptx.inline(text, *operands, return_type="bool"))


@spelled("ptx.mbarrier_test_wait_parity")
def has_completed(
    barrier: Any, phase: Value, *, sem: str = "", scope: str = "", space: str = "shared::cta"
) -> Expr:
    text = f"mbarrier.test_wait.parity{dotted(sem, scope, space)}.b64 %0, [%1], %2;"
    return T.uint32(T.ptx.inline(text, shared(barrier), T.uint32(phase), return_type="bool"))


@spelled("ptx.clc_try_cancel")
def try_cancel(handle: Any, mbar: Any) -> None:
    T.ptx.clusterlaunchcontrol.try_cancel(shared(handle), shared(mbar), multicast=True)


@spelled("ptx.clc_query_cancel")
def query_cancel(handle: Any, *, use_ld_acquire: bool = True) -> Expr:
    """The first CTA of the cluster that is handed over, or 0xFFFFFFFF."""
    first = T.ptx.clusterlaunchcontrol.query_cancel(shared(handle))
    T.ptx.fence.proxy_async("shared::cta")  # a later reply overwrites this one
    return T.uint32(first)
