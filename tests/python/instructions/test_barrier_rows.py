"""Barriers, mbarriers and fences. Each carries data that would race without it."""

from __future__ import annotations

import numpy as np
from exercising import exercises
from numpy.testing import assert_array_equal

from warpwright import lang as T

X = np.arange(512, dtype=np.int32).reshape(2, 256)


@T.jit
def reverse(x: T.Buffer((2, 256), "int32"), group: T.constexpr):
    T.device_entry()
    cta, thread = T.cta_id([2]), T.thread_id([256])
    scratch = T.alloc_shared(256, "int32")
    scratch[thread] = x[cta, thread]
    if group == 32:
        T.cuda.warp_sync()
    elif group == 64:
        T.ptx.bar.sync(T.cuda.alloc_barrier(4) + thread // 64, 64)
    elif group == 128:
        T.cuda.warpgroup_sync(1 + T.warpgroup_id())
    else:
        T.cuda.cta_sync()
    x[cta, thread] = scratch[thread ^ (group - 1)]


@exercises(reverse, group=[32, 64, 128, 256])
def test_a_barrier_lets_its_group_read_each_others_writes(kernel):
    for (y,) in kernel.results(X):
        assert_array_equal(y.reshape(-1, kernel.group), X.reshape(-1, kernel.group)[:, ::-1])


@T.jit
def hand_over(x: T.Buffer((2, 256), "int32"), how: T.constexpr):
    """Row 0 goes from the first 256 threads to the rest, which store it as row 1."""
    T.device_entry()
    thread = T.thread_id([512])
    scratch = T.alloc_shared(256, "int32")
    flag = T.alloc_shared(1, "int32")
    if thread == 0:
        flag[0] = 0
    T.cuda.cta_sync()
    if thread < 256:
        scratch[thread] = x[0, thread]
        if how == "bar":
            T.ptx.bar.arrive(1, 512)
        else:
            T.ptx.fence.acq_rel(how)
            T.ptx.atom("add", flag.data, 1)
    else:
        if how == "bar":
            T.ptx.bar.sync(1, 512)
        else:
            while T.ptx.atom("add", flag.data, 0) < 256:
                pass
            T.ptx.fence.acq_rel(how)
        x[1, thread - 256] = scratch[thread - 256]


@exercises(hand_over, how=["bar", "cta", "gpu", "sys"])
def test_an_arrival_or_a_pair_of_fences_hands_data_over(kernel):
    for (y,) in kernel.results(X):
        assert_array_equal(y, X[[0, 0]])


@T.jit
def swap(x: T.Buffer((2, 256), "int32"), how: T.constexpr):
    T.device_entry()
    T.cluster_id([1])
    rank, thread = T.cta_id_in_cluster([2]), T.thread_id([256])
    own = T.alloc_shared(256, "int32")
    peers = T.decl_buffer(256, "int32", T.ptx.map_shared_rank(own.data, 1 - rank))
    own[thread] = x[rank, thread]
    if how == "sync":
        T.cuda.cluster_sync()
    else:
        if how == "relaxed":
            T.ptx.fence.sync_restrict("release")
        T.ptx.barrier.cluster.arrive(how)
        T.ptx.barrier.cluster.wait()
    x[rank, thread] = peers[thread]
    T.cuda.cluster_sync()


@exercises(swap, how=["sync", "release", "relaxed"])
def test_a_cluster_barrier_lets_a_cta_read_its_peer(kernel):
    for (y,) in kernel.results(X):
        assert_array_equal(y, X[::-1])


ROUNDS = [("release", "cta"), ("release", "cluster"), ("relaxed", "cluster")]


@T.jit
def signal(
    x: T.Buffer((2, 256), "int32"),
    address: T.constexpr,
    expects: T.constexpr,
):
    """In each round, a CTA reads what the threads that arrived on its barrier wrote.

    A barrier is named as its own, by a mapped address, or by a rank. Arrivals at CTA scope go to
    the CTA's own barrier, and those at cluster scope to the peer's if they can.
    """
    T.device_entry()
    T.cluster_id([1])
    rank, thread = T.cta_id_in_cluster([2]), T.thread_id([256])
    own = T.alloc_shared(256, "int32")
    bar = T.alloc_shared(1, "uint64")
    if thread == 0:
        T.ptx.mbarrier.init(bar.data, 256 if expects else 3 * 256)
    T.ptx.fence.mbarrier_init()
    T.cuda.cluster_sync()

    for phase, (sem, scope) in T.static(enumerate(ROUNDS)):
        other = T.meta_var(1 - rank if scope == "cluster" and address != "own" else rank)
        to = T.meta_var(
            {"sem": sem, "scope": scope} | ({"remote": other} if address == "rank" else {})
        )
        place = T.meta_var(
            T.ptx.map_shared_rank(bar.data, other) if address == "mapped" else bar.data
        )
        own[thread] = 2 * x[rank, thread] + rank
        if sem == "relaxed":
            T.ptx.fence.sync_restrict("release")
        if expects:
            T.ptx.mbarrier.arrive.expect_tx(place, 0, **to)
        else:
            T.ptx.mbarrier.arrive(place, 2, **to)
            T.ptx.mbarrier.arrive(place, **to)
        T.ptx.mbarrier.try_wait(bar.data, phase % 2, sem.replace("release", "acquire"), scope)
        if sem == "relaxed":
            T.ptx.fence.sync_restrict("acquire")
        theirs = T.decl_buffer(256, "int32", T.ptx.map_shared_rank(own.data, other))
        x[rank, thread] = theirs[(thread + 32) % 256]
        T.cuda.cluster_sync()


@exercises(signal, address=["own", "mapped", "rank"], expects=[False, True])
def test_an_mbarrier_carries_the_writes_of_those_who_arrive(kernel):
    expected = X
    for _, scope in ROUNDS:
        written = np.roll(2 * expected + [[0], [1]], -32, 1)
        expected = written[::-1] if scope == "cluster" and kernel.address != "own" else written
    for (y,) in kernel.results(X):
        assert_array_equal(y, expected)


@T.jit
def depend(x: T.Buffer((2, 256), "int32")):
    T.device_entry()
    cta, thread = T.cta_id([2]), T.thread_id([256])
    T.ptx.griddepcontrol.wait()
    x[cta, thread] += 1
    T.ptx.griddepcontrol.launch_dependents()


@exercises(depend)
def test_a_kernel_that_depends_on_none_does_not_wait(kernel):
    for (y,) in kernel.results(X):
        assert_array_equal(y, X + 1)
