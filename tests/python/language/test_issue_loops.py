"""Loops that wait on barriers: a whole warp follows its elected lane, and invariants leave."""

from __future__ import annotations

import numpy as np
import pytest

from warpwright import lang as T
from warpwright.lang import tile as Tx
from warpwright.pipeline import Ring, Tma, Warps

LANES = np.arange(32, dtype=np.int32)


def is_widened(kernel):
    stages = dict(kernel._ir.stages("sm_100a"))
    return stages["widen_issue_loops"] != stages["reconverge_warps"]


@T.jit
def relay(
    x: T.Buffer((8, 32), "int32"),
    sums: T.Buffer(32, "int32"),
    places: T.Buffer(32, "int32"),
    one: T.int32,
    how: T.constexpr,
):
    """The elected lane loads five rows from its own place on, and another warp adds them up."""
    T.device_entry()
    pool = T.SMEMPool()
    rows = pool.alloc((3, 32), "int32", align=128)
    ring = Ring(pool, 3, filled_by=Tma(128), drained_by=Warps(1))
    pool.commit()
    T.ptx.fence.mbarrier_init()
    T.cuda.cta_sync()
    with T.role("loader") as me:
        place = places[me.thread]
        stop: T.let = place + 5

        def load_rows():
            nonlocal place
            while place < stop + (T.lane_id() if how == "lanes disagree" else 0):
                with ring.fill() as slot:
                    Tx.copy_async(rows[slot.stage], x[place], mbar=slot.full)
                place += x[0, 1] if how == "reads memory" else 1

        if how == "tested first":
            if me.thread > 15:
                places[me.thread] = 0  # the lanes part, and must meet before the election
            if one > 0 and T.ptx.elect_sync():
                load_rows()
        elif how == "tested second":
            if T.ptx.elect_sync() and one > 0:
                load_rows()
        elif T.ptx.elect_sync():
            load_rows()
        T.cuda.warp_sync()
        places[me.thread] = place
    with T.role("adder") as me:
        total = 0
        for _ in range(5):
            with ring.drain() as slot:
                total += rows[slot.stage, me.thread]
                T.ptx.fence.proxy_async("shared::cta")
        sums[me.thread] = total


FOLLOWED = ["plain", "tested first", "tested second"]


@pytest.mark.parametrize("how", [*FOLLOWED, "lanes disagree", "reads memory"])
def test_only_the_elected_lanes_values_count_and_only_they_change(blackwell, poisoned, how):
    kernel = relay.specialize(how=how)
    assert is_widened(kernel) == (how in FOLLOWED)
    x = np.arange(8 * 32, dtype=np.int32).reshape(8, 32)
    sums, places = poisoned(32, "int32"), LANES + 2
    blackwell(kernel, x, sums, places, 1)
    assert (sums == x[2:7].sum(0)).all()
    assert (places == LANES + 2 + 5 * (LANES == 0)).all()


def test_lanes_that_the_elected_one_waits_for_go_on_without_it(blackwell, poisoned):
    @T.prim_func
    def within_a_warp(out: T.Buffer(1, "int32"), n: T.int32):
        T.device_entry()
        lane = T.thread_id([32])
        bars = T.alloc_shared(2, "uint64")
        if lane < 2:
            T.ptx.mbarrier.init(bars.ptr_to([lane]), 1)
        T.cuda.cta_sync()
        if T.ptx.elect_sync():
            for i in range(n):
                T.ptx.mbarrier.try_wait(bars.ptr_to([i]), 0)
            out[0] = n
        if lane >= 30:
            T.ptx.mbarrier.arrive(bars.ptr_to([lane - 30]))

    out = poisoned(1, "int32")
    blackwell(within_a_warp, out, 2)
    assert out[0] == 2


def test_arithmetic_leaves_a_loop_unless_it_could_fault(hopper, poisoned):
    @T.prim_func
    def sums(out: T.Buffer((2, 4), "uint32"), a: T.uint32, b: T.uint32, n: T.int32):
        T.device_entry()
        T.thread_id([1])
        for i in range(n):
            out[0, i] = a * b
            out[1, i] = a // b

    before_the_loop = sums._ir.compile("sm_90a", True)[0].ptx.partition(" phi ")[0]
    assert " mul " in before_the_loop
    assert " udiv " not in before_the_loop
    out = poisoned((2, 4), "uint32")
    hopper(sums, out, 7, 2, 3)
    assert out.tolist() == [[14, 14, 14, 99], [3, 3, 3, 99]]
