"""Thread barriers that order work on tensor memory too, which plain ones do not."""

from __future__ import annotations

from warpwright import lang as T


@T.inline
def synchronise_cta() -> None:
    T.ptx.tcgen05.fence.before_thread_sync()
    T.cuda.cta_sync()
    T.ptx.tcgen05.fence.after_thread_sync()


@T.inline
def synchronise_cluster() -> None:
    T.ptx.tcgen05.fence.before_thread_sync()
    T.cuda.cluster_sync()
    T.ptx.tcgen05.fence.after_thread_sync()
