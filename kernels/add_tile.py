"""The least kernel that takes three tensor maps, with which a call's host time is measured."""

from warpwright import lang as T
from warpwright.lang import tile as Tx
from warpwright.pipeline import Ring, Tma, Warps

TILE = 64, 64
Matrix = T.Buffer(("M", "N"), "float16")


@T.prim_func
def add_tile(A: Matrix, B: Matrix, D: Matrix):
    """D = A + B, in their first tile."""
    T.device_entry()
    thread = T.thread_id([128])
    pool = T.SMEMPool()
    a = pool.alloc(TILE, "float16")
    b = pool.alloc(TILE, "float16")
    ring = Ring(pool, 1, filled_by=Tma(a.nbytes + b.nbytes), drained_by=Warps(4))
    T.ptx.fence.mbarrier_init()
    T.cuda.cta_sync()
    if thread == 0:
        with ring.fill() as slot:
            Tx.copy_async(a, A[: TILE[0], : TILE[1]], mbar=slot.full)
            Tx.copy_async(b, B[: TILE[0], : TILE[1]], mbar=slot.full)
    with ring.drain():
        Tx.cta.add(a, a, b)
    T.ptx.fence.proxy_async()
    T.cuda.cta_sync()
    if thread == 0:
        Tx.copy_async(D[: TILE[0], : TILE[1]], a)
        T.ptx.cp_async.bulk.commit_group()
        T.ptx.cp_async.bulk.wait_group(0)
