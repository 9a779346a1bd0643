"""TMA that picks its rows, or changes what it loads."""

import numpy as np
import pytest
from handwritten import SHARED_BYTES, kernel, source

import warpwright as ww
from warpwright import _simulator

BARRIER = "%smem + 4096"


def move_rows(x, y, gathered, scattered, box_rows=1):
    """Columns 32 to 63 of four rows of x go to the same columns of y, and to the result."""
    body = f"""mbarrier.init.shared.b64 [{BARRIER}], 1; fence.proxy.async;
        mbarrier.arrive.expect_tx.shared.b64 _, [{BARRIER}], 512;
        cp.async.bulk.tensor.2d.shared::cta.global.tile::gather4.mbarrier::complete_tx::bytes
            [%smem], [%map0, {{32, {gathered}}}], [{BARRIER}];
        WAIT({BARRIER}, 0);
        cp.async.bulk.tensor.2d.global.shared::cta.tile::scatter4.bulk_group
            [%map1, {{32, {scattered}}}], [%smem];
        cp.async.bulk.global.shared::cta.bulk_group [%tile], [%smem], 512;
        cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;"""
    tensors = {"x": "int32[10, 64]", "y": "int32[10, 64]", "tile": "int32[4, 8, 4]"}
    maps = [ww.TensorMap(name, (box_rows, 32), 128) for name in "xy"]
    tile = np.zeros((4, 8, 4), np.int32)
    kernel(body, tensors, maps=maps, threads=1, target="sm_100a")(x, y, tile)
    return tile


def test_rows_are_gathered_into_one_swizzled_tile_and_scattered_from_it():
    x, y = np.arange(640, dtype=np.int32).reshape(10, 64), np.full((10, 64), -1, np.int32)
    expected = y.copy()
    tile = move_rows(x, y, "7, -1, 2, 9", "0, 5, 10, 3")
    rows = x[[7, 0, 2, 9], 32:] * [[1], [0], [1], [1]]  # one outside the tensor is filled
    row, chunk = np.ogrid[:4, :8]
    np.testing.assert_array_equal(tile[row, chunk ^ row].reshape(4, 32), rows)
    expected[[0, 5, 3], 32:] = rows[[0, 1, 3]]  # and one is clipped
    np.testing.assert_array_equal(y, expected)


def test_a_gather_needs_a_box_of_one_row():
    x = np.zeros((10, 64), np.int32)
    with pytest.raises(ww.KernelError, match="box of 4 rows"):
        move_rows(x, x.copy(), "0, 1, 2, 3", "0, 1, 2, 3", box_rows=4)


FLOAT32, TFLOAT32 = 7, 11  # of CUtensorMapDataType


def load_to_y(tensor_map, row):
    return f"""mbarrier.init.shared.b64 [{BARRIER}], 1; fence.proxy.async;
        mbarrier.arrive.expect_tx.shared.b64 _, [{BARRIER}], 64;
        cp.async.bulk.tensor.2d.shared::cta.global.mbarrier::complete_tx::bytes
            [%smem], [{tensor_map}, {{0, {row}}}], [{BARRIER}];
        WAIT({BARRIER}, 0); cp.async.bulk.global.shared::cta.bulk_group [%y], [%smem], 64;
        cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;"""


def load_box(x, row, *, data_type=FLOAT32, step=1, fill=0):
    """Four rows of x, through a map that is encoded as the driver would have it."""
    tensor_map, _ = _simulator.encode_tensor_map(
        x.ctypes.data,
        data_type,
        x.shape[::-1],
        x.strides[:1],
        [4, 3 * step + 1],
        [1, step],
        0,
        0,
        fill,
    )
    tensors, y = {"x": "float32[m, n]", "y": "float32[4, 4]"}, np.zeros((4, 4), np.float32)
    ptx = source(load_to_y("%map0", row), tensors, maps=[tensor_map], threads=1)
    ww.load_ptx(ptx, tensors, arguments=[*tensors, tensor_map], shared_bytes=SHARED_BYTES)(x, y)
    return y


def test_an_element_stride_skips_rows_and_nan_can_fill_those_outside():
    x = np.arange(32, dtype=np.float32).reshape(8, 4)
    y = load_box(x, 1, step=3, fill=1)
    np.testing.assert_array_equal(y[:3], x[1::3])
    assert np.isnan(y[3]).all()


def test_a_map_of_tf32_rounds_what_it_loads():
    x = 1 + np.tile(np.float32([0.25, 0.75, 1, 1.75]) / 1024, (4, 1))
    np.testing.assert_array_equal((load_box(x, 0, data_type=TFLOAT32)[0] - 1) * 1024, [0, 1, 1, 2])


def test_a_map_that_the_driver_would_refuse_is_not_encoded():
    x = np.zeros((8, 4), np.float32)
    with pytest.raises(ValueError, match="element stride of 9"):
        load_box(x, 0, step=9)
    with pytest.raises(ValueError, match="NaN fill, but is not of floats"):
        load_box(x, 0, data_type=3, fill=1)


@pytest.mark.parametrize(("edit", "names"), [(False, []), (True, ["missing-proxy-fence"])])
def test_a_map_in_memory_needs_only_its_first_half_and_no_fence_unless_it_is_edited(edit, names):
    x, y = np.arange(16, dtype=np.float32).reshape(4, 4), np.zeros((4, 4), np.float32)
    encoded, _ = _simulator.encode_tensor_map(
        x.ctypes.data, FLOAT32, [4, 4], [16], [4, 4], [1, 1], 0, 0, 0
    )
    room = np.zeros(256, np.uint8)
    memory = room[-room.ctypes.data % 128 :][:128]
    memory[:64] = list(encoded[:64])
    body = f"""{"tensormap.replace.tile.global_address.global.b1024.b64 [%map], %x;" * edit}
        {load_to_y("%map", 0)}"""
    tensors = {"x": "float32[4, 4]", "y": "float32[4, 4]", "map": "uint8[128]"}
    run = kernel(body, tensors, threads=1).simulate(x, y, memory, on_error="continue")
    assert [finding.name for finding in run.findings] == names
    np.testing.assert_array_equal(y, x)
