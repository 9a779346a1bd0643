"""Slips that Python itself would report in its own terms, or not at all."""

import pytest

import warpwright as ww
from warpwright import lang as T
from warpwright._frontend import build
from warpwright.scheduler import ClusterPersistentScheduler2D


def read(body):
    @T.prim_func
    def kernel(x: T.Buffer((32, 4))):
        T.device_entry()
        body(x, T.thread_id([32]))


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (lambda x, lane: lane[0, 1], "not a buffer"),
        (lambda x, lane: x.vload([0, 0], "float32x4")[lane], "known only at run time"),
        (lambda x, lane: x[lane] * 2, "is a tile, and operators take numbers"),
        (lambda x, lane: lane < x[lane], "is a tile, and operators take numbers"),
        (lambda x, lane: T.sqrt(lane, fast=True), r"sqrt\(\) got an unexpected keyword"),
        (lambda x, lane: T.alloc_local(4, align="wide"), "has the wrong type"),
        (lambda x, lane: T.tile.sum(x), r"sum\(\) missing 1 required positional argument: 'src'"),
        (lambda x, lane: T.cta_id(2, 3), r"cta_id\(\) takes"),
        (lambda x, lane: T.serial(8, unroll=4), "must be True, False or None"),
        (lambda x, lane: T.SMEMPool().alloc(4, align=1000), "must be a power of two"),
        (lambda x, lane: T.SMEMPool().alloc(4, align=2048), "at most 1024"),
        (lambda x, lane: T.decl_buffer(4, elem_offset=lane), "move data=, and there is none"),
        (lambda x, lane: ClusterPersistentScheduler2D(4, 4, 2, 8), "first argument names"),
        (lambda x, lane: ClusterPersistentScheduler2D("t", 4, 4, 2, 0).init(0), "bands of 0 rows"),
    ],
)
def test_a_slip_is_named_in_the_languages_terms(body, cause):
    with pytest.raises(ww.CompileError, match=cause):
        read(body)


@T.inline
def doubling(x, lane, depth=40):
    if depth > 0:
        doubling(x, lane, depth - 1)
        doubling(x, lane, depth - 1)


@T.inline
def repeating(x, lane):
    for i in T.static(range(10**12)):
        x[lane, 0] = i


@T.inline
def filtering(x, lane):
    return [i for i in range(10**12) if i < 0]


@pytest.mark.parametrize("body", [doubling, repeating, filtering])
def test_a_kernel_that_would_take_for_ever_to_read_is_refused(body, monkeypatch):
    monkeypatch.setattr(build, "MAX_STEPS", 1000)
    with pytest.raises(ww.CompileError, match="more than 1000 statements"):
        read(body)
