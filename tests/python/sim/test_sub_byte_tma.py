"""TMA of 4- and 6-bit elements, as the manual and cuda.h have it."""

import numpy as np
import pytest
from handwritten import kernel
from samples import assert_no

import warpwright as ww

ROWS = 8
BARRIER = "%smem + 4096"
NIBBLES = {"x": "float4_e2m1fn[rows, columns]", "y": "uint8[8, 128]"}
LOAD = "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
STORE = "cp.async.bulk.tensor.2d.global.shared::cta.bulk_group"
FINISH_STORE = "cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;"


def load(tensor_map, count, column=0):
    """Loads a box, whose copy counts `count` bytes, and writes its 1 KB of shared memory to y."""
    return f"""mbarrier.init.shared.b64 [{BARRIER}], 1; fence.proxy.async;
        mbarrier.arrive.expect_tx.shared.b64 _, [{BARRIER}], {count};
        {LOAD} [%smem], [{tensor_map}, {{{column}, 0}}], [{BARRIER}]; WAIT({BARRIER}, 0);
        cp.async.bulk.global.shared::cta.bulk_group [%y], [%smem], 1024; {FINISH_STORE}"""


def nibble_kernel(body, box=(ROWS, 128), swizzle=128):
    maps = [ww.TensorMap("x", box, swizzle, padded=True)]
    return kernel(body, NIBBLES, maps=maps, threads=1, target="sm_100a")


def random_bytes(*shape):
    return np.random.default_rng(0).integers(1, 256, shape, np.uint8)


def test_padded_nibbles_take_half_of_each_chunk_and_count_only_that():
    x, y = random_bytes(ROWS - 1, 128), np.zeros((ROWS, 128), np.uint8)
    assert_no(nibble_kernel(load("%map0", ROWS * 64, column=128)).simulate(x, y).findings)
    row, chunk = np.ogrid[:ROWS, :8]
    unswizzled = y.reshape(ROWS, 8, 16)[row, chunk ^ row, :8].reshape(ROWS, 64)
    np.testing.assert_array_equal(unswizzled, np.pad(x[:, 64:], [(0, 1), (0, 0)]))


@pytest.mark.parametrize(
    ("body", "says"),
    [
        (load("%map0", ROWS * 128), "512 bytes more than its copies bring"),
        (load("%map0", ROWS * 64, column=64), "not on 128 elements"),
        (f"{STORE} [%map0, {{0, 0}}], [%smem];", "cannot store"),
    ],
    ids=["padding counted", "corner", "store"],
)
def test_a_misuse_of_a_padded_map_is_named(body, says):
    with pytest.raises(ww.KernelError, match=says):
        nibble_kernel(body)(random_bytes(ROWS, 128), np.zeros((ROWS, 128), np.uint8))


def test_a_padded_map_that_the_driver_would_refuse_is_refused():
    for options in ({"box": (ROWS, 256)}, {"swizzle": 64}):
        with pytest.raises(ValueError, match="is padded, so it needs"):
            nibble_kernel("", **options)
    with pytest.raises(ww.ArgumentError, match=r"rows of 192 four-bit elements.*multiple of 128"):
        nibble_kernel("")(random_bytes(ROWS, 96), np.zeros((ROWS, 128), np.uint8))


def six_bit_kernel(body):
    """No host dtype has six bits, so the kernel builds its own map of x, at %map."""
    fields = [
        "global_address.global.b1024.b64 [%map], %x",
        "rank.global.b1024.b32 [%map], 1",
        "elemtype.global.b1024.b32 [%map], 15",
        "global_stride.global.b1024.b64 [%map], 0, 96",
    ]
    for axis, extent in enumerate((128, ROWS)):
        values = {"box_dim": extent, "global_dim": extent, "element_stride": 1}
        fields += [f"{name}.global.b1024.b32 [%map], {axis}, {n}" for name, n in values.items()]
    build = "".join(f"tensormap.replace.tile.{field};" for field in fields)
    fence = "fence.proxy.tensormap::generic"
    compiled = kernel(
        f"{build} fence.proxy.async; {fence}.release.gpu; {fence}.acquire.gpu [%map], 128; {body}",
        {"x": "uint8[8, 96]", "y": "uint8[8, 128]", "map": "uint8[128]"},
        threads=1,
        target="sm_100a",
    )
    return lambda x, y: assert_no(compiled.simulate(x, y, np.zeros(128, np.uint8)).findings)


def test_six_bit_elements_load_twelve_bytes_to_a_chunk():
    x, y = random_bytes(ROWS, 96), np.zeros((ROWS, 128), np.uint8)
    six_bit_kernel(load("%map", ROWS * 96))(x, y)
    np.testing.assert_array_equal(y.reshape(-1, 16)[:, :12], x.reshape(-1, 12))


def test_six_bit_elements_are_stored_from_a_byte_each():
    x, y = np.zeros((ROWS, 96), np.uint8), random_bytes(ROWS, 128)
    six_bit_kernel(
        f"""mbarrier.init.shared.b64 [{BARRIER}], 1; fence.proxy.async;
        mbarrier.arrive.expect_tx.shared.b64 _, [{BARRIER}], 1024;
        {LOAD.replace(".tensor.2d", "")} [%smem], [%y], 1024, [{BARRIER}]; WAIT({BARRIER}, 0);
        {STORE} [%map, {{0, 0}}], [%smem]; {FINISH_STORE}"""
    )(x, y)
    low_bits = np.unpackbits(y[..., None], axis=-1, count=6, bitorder="little")
    np.testing.assert_array_equal(x.ravel(), np.packbits(low_bits, bitorder="little"))
