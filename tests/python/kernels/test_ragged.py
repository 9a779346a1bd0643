from __future__ import annotations

import numpy as np
import pytest

from warpwright import lang as T
from warpwright.kernels.common.ragged import clipped_rows
from warpwright.lang import tile as Tx
from warpwright.pipeline import Ring, Tma, Warps

Matrix = T.Buffer(("rows", 8), "float32")


@T.prim_func
def load_and_store(
    source: Matrix, loaded: T.Buffer((16, 8)), stored: Matrix, first: T.int32, stop: T.int32
):
    T.device_entry()
    T.warp_id([1])
    pool = T.SMEMPool()
    tile = pool.alloc((16, 8), "float32", align=128)
    ring = Ring(pool, 1, filled_by=Tma(tile.nbytes), drained_by=Warps(1))
    T.ptx.fence.mbarrier_init()
    T.cuda.cta_sync()
    if T.ptx.elect_sync():
        with ring.fill() as slot:
            Tx.copy_async(tile, clipped_rows(source, first, stop, 16), mbar=slot.full)
    ring.take()
    Tx.warp.copy(loaded, tile)
    if T.ptx.elect_sync():
        Tx.copy_async(clipped_rows(stored, first, stop, 16), tile)
        T.ptx.cp_async.bulk.commit_group()
        T.ptx.cp_async.bulk.wait_group(0)


@pytest.mark.parametrize(("first", "stop"), [(0, 0), (0, 1), (3, 9), (5, 40), (37, 40), (60, 9)])
def test_tma_touches_no_row_past_the_stop(run, poisoned, first, stop):
    source = np.arange(1, 321, dtype="float32").reshape(40, 8)
    loaded, stored = poisoned((16, 8), "float32"), np.zeros_like(source)
    run(load_and_store, source, loaded, stored, first, stop)

    wanted = source[first:stop][:16]
    assert (loaded == np.pad(wanted, ((0, 16 - len(wanted)), (0, 0)))).all()
    assert (stored[stored != 0] == wanted.ravel()).all()
    assert (stored == source)[stored != 0].all()
