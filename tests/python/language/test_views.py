"""Views regroup a buffer's elements without moving them."""

import numpy as np
import pytest

import warpwright as ww
from warpwright import lang as T
from warpwright.layout import R, S, TileLayout, laneid, mma_shared_layout, warpid


@pytest.mark.parametrize("layout", [None, mma_shared_layout("float16", 3, (16, 64))])
def test_rearranging_splits_permutes_and_merges(hopper, layout, poisoned):
    @T.prim_func
    def kernel(x: T.Buffer((16, 64), "float16"), y: T.Buffer((32, 32), "float16")):
        T.device_entry()
        lane = T.thread_id([32])
        tile = T.alloc_shared((16, 64), "float16", layout=layout)
        T.tile.cta.copy(tile, x)
        T.cuda.cta_sync()
        regrouped = tile.rearrange("(s r) (4 c) -> (4 r) (s c)", s=2)
        for i in range(32):
            y[i, lane] = regrouped[i, lane]

    x, y = np.arange(1024, dtype="float16").reshape(16, 64), poisoned((32, 32), "float16")
    hopper(kernel, x, y)
    np.testing.assert_array_equal(y, x.reshape(2, 8, 4, 16).transpose(2, 1, 0, 3).reshape(32, 32))


@pytest.mark.parametrize(
    ("pattern", "cause"),
    [
        ("a b", "is not a pattern"),
        ("(a b -> a b", "is not a pattern"),
        ("a b -> a a", "once on each side"),
        ("a -> a", "takes 1 dimensions, not 2"),
        ("(a b) c -> a b c", "a and b are unknown"),
        ("(3 b) c -> 3 b c", r"\(3 b\) cannot split a dimension of 4"),
    ],
)
def test_a_wrong_pattern_says_what_is_wrong(pattern, cause):
    with pytest.raises(ww.CompileError, match=cause):

        @T.prim_func
        def kernel(x: T.Buffer((4, 8))):
            T.device_entry()
            x.rearrange(pattern)


def test_a_threads_registers_can_be_seen_through_a_layout(hopper, poisoned):
    @T.prim_func
    def kernel(y: T.Buffer((32, 2, 4), "int32")):
        T.device_entry()
        lane = T.thread_id([32])
        tile = T.alloc_local((32, 8), "int32", layout=TileLayout(S[(32, 8) : (1 @ laneid, 1)]))
        for i in T.unroll(8):
            tile.local()[i] = i
        columns = tile.local(2, 4, layout=TileLayout(S[(2, 4) : (1, 2)]))
        for i in T.unroll(8):
            y[lane, i // 4, i % 4] = columns[i // 4, i % 4]

    y = poisoned((32, 2, 4), "int32")
    hopper(kernel, y)
    assert (y == [[0, 2, 4, 6], [1, 3, 5, 7]]).all()


def test_a_layout_is_rebuilt_from_its_parts():
    layout = TileLayout(S[(4, 3) : (2 @ laneid, 1)] + R[2 : 4 @ warpid] + 1 @ warpid)
    assert TileLayout.from_iters(layout.shard, layout.replica, layout.offset) == layout


@pytest.mark.parametrize(
    ("strides", "offset", "passed"), [((1, 4), 0, (4, 8)), ((8, 1), 64, 96), ((16, 1), 4, 60)]
)
def test_a_parameter_with_gaps_takes_its_whole_storage(hopper, strides, offset, passed):
    layout = TileLayout(S[(4, 8) : strides])

    @T.prim_func
    def kernel(y: T.Buffer((4, 8), "int32", layout=layout, elem_offset=offset)):
        T.device_entry()
        lane = T.thread_id([32])
        y[lane // 8, lane % 8] = lane + 1

    y = np.zeros(passed, "int32")
    hopper(kernel, y)
    expected = np.zeros(y.size, "int32")
    expected[offset + np.dot(strides, np.divmod(np.arange(32), 8))] = np.arange(1, 33)
    np.testing.assert_array_equal(y.ravel(), expected)
