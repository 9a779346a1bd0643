"""Two CTAs swap their data, and each of their warpgroups reverses its row on the way."""

import numpy as np

from warpwright import lang as T


def inputs(rng):
    return rng.standard_normal((2, 2, 128), np.float32), np.full((2, 2, 128), np.nan, np.float32)


def expected(x, _):
    return x[::-1, :, ::-1]


@T.prim_func
def kernel(X: T.Buffer((2, 2, 128)), Y: T.Buffer((2, 2, 128))):
    T.device_entry()
    T.attr({"max_registers": 64})
    T.cluster_id([1])
    rank = T.cta_id_in_cluster([2])
    group = T.warpgroup_id([2])
    thread = T.thread_id_in_wg([128])
    pool = T.SMEMPool()
    offered = pool.alloc((1,), "uint64")
    scratch = pool.alloc((2, 128))
    offer = pool.alloc((2, 128))
    pool.commit()
    if group == 0 and thread == 0:
        T.ptx.mbarrier.init(offered.data, 256)
    T.ptx.fence.mbarrier_init()
    T.cuda.cluster_sync()  # the barriers exist

    if group == 0:
        T.ptx.setmaxnreg(False, 40)
    else:
        T.ptx.setmaxnreg(True, 88)

    scratch[group, thread] = X[rank, group, thread]
    T.cuda.warpgroup_sync(1 + group)
    offer[group, thread] = scratch[group, 127 - thread]
    T.ptx.mbarrier.arrive(offered.data, remote=1 - rank, scope="cluster")

    T.ptx.mbarrier.try_wait(offered.data, 0, scope="cluster")
    peers = T.decl_buffer((2, 128), data=T.ptx.map_shared_rank(offer.data, 1 - rank))
    Y[rank, group, thread] = peers[group, thread]
    T.cuda.cluster_sync()  # the peer has read the offer
