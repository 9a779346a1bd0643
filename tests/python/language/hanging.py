"""Kernels that hang on request. Run as a script, it reports one hang on the GPU."""

import sys

import numpy as np

import warpwright as ww
from warpwright import lang as T
from warpwright._base.devices import current_gpu
from warpwright.lang import tile as Tx
from warpwright.pipeline import Ring, Tma, Warps


@T.jit
def relay(A: T.Buffer((4, 32), "float32"), out: T.Buffer((32,), "float32"), fault: T.constexpr):
    threads = 96 if fault == "count" else 64
    T.device_entry()
    pool = T.SMEMPool()
    rows, sums = pool.alloc((2, 32), "float32"), pool.alloc((32,), "float32")
    ring = Ring(pool, 2, filled_by=Tma(rows[0].nbytes), drained_by=Warps(1))
    T.ptx.fence.mbarrier_init()
    T.cuda.cta_sync()
    with T.role("loader"):
        if T.ptx.elect_sync():
            for i in range(3 if fault == "trips" else 4):
                with ring.fill() as slot:
                    Tx.copy_async(rows[slot.stage], A[i], mbar=slot.full)
    with T.role("adder") as adder:
        total = 0.0
        for _ in range(4):
            with ring.drain() as slot:
                total += rows[slot.stage, adder.thread]
                T.ptx.fence.proxy_async()
        sums[adder.thread] = total
        T.ptx.bar.arrive(1, threads)
    with T.role("writer", warps=1) as writer:
        T.ptx.bar.sync(1, threads)
        out[writer.thread] = sums[writer.thread]


def arguments():
    return np.arange(128, dtype="float32").reshape(4, 32), np.zeros(32, "float32")


if __name__ == "__main__":
    compiled = ww.compile(relay.specialize(fault=sys.argv[1]), debug=0.05)
    try:
        compiled._run_on_copies(current_gpu(), *arguments())
    except ww.KernelError as error:
        print(error)
