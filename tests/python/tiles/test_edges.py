"""A tile that passes its tensor's edge is clipped there, or refused."""

from __future__ import annotations

import re

import numpy as np
import pytest

import warpwright as ww
from warpwright import lang as T
from warpwright._base.dtypes import numpy_dtype
from warpwright.lang import tile as Tx
from warpwright.layout import S, TileLayout, laneid

SHAPE = 8, 32
SPREAD = TileLayout(S[(8, 4, 8) : (4 @ laneid, 1 @ laneid, 1)])
MARGIN = 48
# Tiles that lie inside, over each edge and corner, and wholly outside.
CORNERS = [(0, 0), (5, 16), (-3, 0), (2, -16), (9, 32), (-2, -16), (20, 0), (0, 48)]


def within_parent(shape, dtype):
    """A view whose rows are aligned, and the array round it, in which a stray store shows."""
    parent = (np.arange(112 * 144).reshape(112, 144) % 100 + 1).astype(numpy_dtype(dtype))
    return parent[MARGIN : MARGIN + shape[0], MARGIN : MARGIN + shape[1]], parent


def window(row, column):
    return np.s_[MARGIN + row : MARGIN + row + 8, MARGIN + column : MARGIN + column + 32]


def widths(compiled, kind):
    found = re.findall(rf"{kind}(?:\.v(\d))?\.[bfsu](\d+)", compiled.ptx)
    return {int(lanes or 1) * int(bits) // 8 for lanes, bits in found}


@T.jit
def at_corner(
    X: T.Buffer(("m", "n"), dtype, strides=(144, 1)),
    seen: T.Buffer(SHAPE, dtype),
    row: T.int32,
    column: T.int32,
    dtype: T.constexpr,
    operation: T.constexpr,
):
    assert column % 16 == 0
    T.device_entry()
    T.thread_id([32])
    operation(X[row : row + 8, column : column + 32], seen)


def through_registers(dst, src, **options):
    held = T.alloc_local(SHAPE, src.dtype, layout=SPREAD)
    Tx.warp.copy(held, src, **options)
    Tx.warp.copy(dst, held)


def cast_through_registers(dst, src, **options):
    held = T.alloc_local(SHAPE, "float32", layout=SPREAD)
    Tx.warp.cast(held, src, **options)
    back = T.alloc_local(SHAPE, src.dtype, layout=SPREAD)
    Tx.warp.cast(back, held)
    Tx.warp.copy(dst, back)


def by_cp_async(dst, src, **options):
    staged = T.alloc_shared(SHAPE, src.dtype)
    Tx.warp.copy_async(staged, src, **options)
    T.ptx.cp_async.commit_group()
    T.ptx.cp_async.wait_group(0)
    T.cuda.warp_sync()
    Tx.warp.copy(dst, staged)


WAYS = [Tx.warp.copy, Tx.warp.cast, through_registers, cast_through_registers, by_cp_async]


@pytest.mark.parametrize(("dtype", "fill"), [("float16", None), ("int8", -7), ("float32", -np.inf)])
@pytest.mark.parametrize("way", WAYS, ids=lambda way: way.__name__)
def test_a_load_fills_what_lies_outside(hopper, way, dtype, fill, poisoned):
    kernel = at_corner.specialize(dtype=dtype, operation=lambda x, seen: way(seen, x, fill=fill))
    x, _ = within_parent((11, 43), dtype)
    padded = np.pad(x, MARGIN, constant_values=fill or 0)
    for corner in CORNERS:
        seen = poisoned(SHAPE, dtype)
        hopper(kernel, x, seen, *corner)
        np.testing.assert_array_equal(seen, padded[window(*corner)], str(corner))


@pytest.mark.parametrize("dtype", ["uint8", "bfloat16", "int64"])
@pytest.mark.parametrize("way", WAYS[:3], ids=lambda way: way.__name__)
def test_a_store_leaves_what_lies_outside(hopper, way, dtype):
    kernel = at_corner.specialize(dtype=dtype, operation=way)
    for corner in CORNERS:
        x, parent = within_parent((11, 43), dtype)
        expected, stored = parent.copy(), np.zeros(parent.shape, bool)
        stored[window(*corner)] = True
        expected[stored & np.pad(np.ones(x.shape, bool), ((48, 53), (48, 53)))] = 0
        compiled = hopper(kernel, x, np.zeros(SHAPE, x.dtype), *corner)
        np.testing.assert_array_equal(parent, expected, str(corner))
    assert max(widths(compiled, "st.global")) >= 8


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("name", ["sum", "max", "min"])
def test_a_reduction_ignores_what_lies_outside(hopper, name, axis):
    def reduce(x, seen):
        getattr(Tx.warp, name)(seen[:, 0] if axis else seen[0], x, axes=axis)

    x, _ = within_parent((11, 43), "float32")
    x *= -1 if name == "max" else 1
    seen = np.zeros(SHAPE, "float32")
    hopper(at_corner.specialize(dtype="float32", operation=reduce), x, seen, 5, 16)
    expected = getattr(np, name)(x[5:, 16:], axis)
    np.testing.assert_array_equal((seen[:, 0] if axis else seen[0])[: len(expected)], expected)


def test_an_indexed_dimension_is_clipped_too(hopper):
    @T.prim_func
    def kernel(X: T.Buffer(("b", 3, 4), "int32")):
        T.device_entry()
        i, j = T.cta_id([3, 5])
        T.thread_id([1])
        Tx.add(X[i, j], X[i, j], 1)

    x = np.zeros((3, 3, 4), "int32")
    hopper(kernel, x[:2])
    assert x.sum((1, 2)).tolist() == [12, 12, 0]


def test_packed_fp4_is_clipped_by_bytes(hopper):
    @T.prim_func
    def kernel(X: T.Buffer(("n",), "float4_e2m1fn"), out: T.Buffer((32,))):
        T.device_entry()
        T.thread_id([1])
        Tx.cast(out, X[0:32], fill=3)

    out = np.zeros(32, "float32")
    hopper(kernel, np.full(5, 0x42, "uint8"), out)
    assert out.tolist() == [1, 2] * 5 + [3] * 22


@T.jit
def by_blocks(
    X: T.Buffer(("m", "n")),
    Y: T.Buffer(("m", "n")),
    unit: T.constexpr,
    unchecked: T.constexpr = False,
):
    rows, n = X.shape
    assert n % unit == 0
    T.device_entry()
    row = T.cta_id([rows])
    T.thread_id([32])
    for k in range(T.ceildiv(n, 128)):
        block = slice(k * 128, k * 128 + 128)
        Tx.cta.copy(Y[row, block], X[row, block], unchecked=unchecked)


def instructions(kernel):
    ptx = ww.compile(kernel, "sm_90a").ptx
    return re.findall(r"(?m)^\s+(?:@\S+ )?([a-z][\w.]+)\s", ptx)


def test_an_edge_that_cannot_be_passed_costs_nothing():
    whole, ragged = (
        [instructions(by_blocks.specialize(unit=unit, unchecked=x)) for x in (False, True)]
        for unit in (128, 4)
    )
    assert whole[0] == whole[1]
    assert len(ragged[0]) > len(ragged[1])


def test_an_edge_between_vectors_leaves_them_whole(hopper, random, poisoned):
    x, y = random((3, 132), "float32"), poisoned((3, 132), "float32")
    compiled = hopper(by_blocks.specialize(unit=4), x, y)
    np.testing.assert_array_equal(y, x)
    assert widths(compiled, "(?:ld|st).global") == {16}


@pytest.mark.parametrize("place", ["local", "shared"])
def test_a_conversion_loads_whole_vectors(hopper, place, random, poisoned):
    @T.prim_func
    def kernel(X: T.Buffer(SHAPE, "bfloat16"), bias: T.Buffer((32,), "int8"), Y: T.Buffer(SHAPE)):
        T.device_entry()
        T.thread_id([32])
        tile = T.alloc_buffer(SHAPE, scope=place, layout=SPREAD if place == "local" else None)
        Tx.warp.cast(tile, X)
        Tx.warp.add(tile, tile, bias)
        Tx.warp.copy(Y, tile)

    x, bias, y = random(SHAPE, "bfloat16"), random(32, "int8"), poisoned(SHAPE, "float32")
    assert widths(hopper(kernel, x, bias, y), "ld.global") <= {8, 16}
    np.testing.assert_array_equal(y, x.astype("float32") + bias)


def test_a_shared_tile_that_passes_its_buffers_edge_traps():
    @T.prim_func
    def kernel(first: T.int32):
        T.device_entry()
        T.thread_id([32])
        rows = T.alloc_shared((2, 40))
        Tx.warp.zero(rows[0, first : first + 32])

    kernel(8)
    for first in (9, -1):
        with pytest.raises(ww.KernelError, match=r"(?s)trap.*Tx\.warp\.zero"):
            ww.compile(kernel).simulate(first, check=False)


def test_a_slice_may_not_pass_the_edge_of_the_slice_that_it_is_cut_from():
    @T.jit
    def kernel(X: T.Buffer((64,)), length: T.int32, is_fixed: T.constexpr):
        T.device_entry()
        T.thread_id([32])
        Tx.warp.zero(X[8 : 8 + (30 if is_fixed else length)][0:32])

    x = np.ones(64, "float32")
    kernel(x, 32, is_fixed=False)
    assert x.sum() == 32
    with pytest.raises(ww.KernelError, match="trap"):
        kernel(x, 30, is_fixed=False)
    with pytest.raises(ww.CompileError, match="cut from"):
        kernel(x, 30, is_fixed=True)


@T.jit
def store_by_tma(Y: T.Buffer(("m", "n"), strides=("pitch", 1)), store: T.constexpr):
    T.device_entry()
    thread = T.thread_id([32])
    tile = T.alloc_shared((8, 16))
    Tx.cta.fill(tile, 7)
    T.ptx.fence.proxy_async()
    T.cuda.cta_sync()
    if thread == 0:
        store(Y, tile)
        T.ptx.cp_async.bulk.commit_group()
        T.ptx.cp_async.bulk.wait_group(0, read=False)


def test_nor_may_tma_pass_the_edge_of_a_slice():
    parent = np.zeros((8, 32), "float32")
    with pytest.raises(ww.CompileError, match="cut from"):
        store_by_tma(parent, store=lambda Y, tile: Tx.copy_async(Y[:, :14][0:8, 0:16], tile))
    with pytest.raises(ww.KernelError, match="trap"):
        store_by_tma(
            parent, store=lambda Y, tile: Tx.copy_async(Y[:, : Y.shape[1] - 18][0:8, 0:16], tile)
        )
    assert not parent.any()


def by_own_map(more_columns=0, more_rows=0):
    def store(Y, tile):
        extents = [Y.shape[1] + more_columns, Y.shape[0] + more_rows]
        described = T.tensor_map(Y, extents=extents, byte_strides=[Y.strides[0] * 4], box=[16, 8])
        T.ptx.cp_async.bulk.tensor.store(described, [16, 0], tile.data)

    return store


@pytest.mark.parametrize(
    "store",
    [
        lambda Y, tile: Tx.copy_async(Y[0:8, 16:32], tile),
        lambda Y, tile: Tx.copy_async(Y[0:8, 16:32], tile, use_tma_reduce="add"),
        by_own_map(),
    ],
)
def test_tma_stores_only_to_rows_of_whole_16_bytes(hopper, store):
    kernel, parent = store_by_tma.specialize(store=store), np.zeros((8, 32), "float32")
    with pytest.raises(
        ww.ArgumentError, match="Y has rows of 30 elements, but needs a multiple of 4"
    ):
        hopper(kernel, parent[:, :30])
    hopper(kernel, parent[:6, :28])
    np.testing.assert_array_equal(parent, np.pad(np.full((6, 12), 7), ((0, 2), (16, 4))))


def test_tma_stores_to_ragged_rows_whose_ends_it_cannot_reach(hopper):
    kernel = store_by_tma.specialize(store=lambda Y, tile: Tx.copy_async(Y[0:8, 0:16], tile))
    parent = np.zeros((8, 32), "float32")
    hopper(kernel, parent[:, :30])
    assert parent.sum(0).tolist() == [56] * 16 + [0] * 16


@pytest.mark.parametrize(
    "store", [by_own_map(more_columns=2), by_own_map(2, more_rows=-1), by_own_map(-2, more_rows=1)]
)
def test_a_stored_tensor_map_may_not_reach_beyond_its_tensor(store):
    with pytest.raises(ww.ArgumentError, match="reaches beyond it"):
        store_by_tma(np.zeros((9, 32), "float32")[:8, :30], store=store)


def test_tma_takes_no_fill_but_zero():
    def load(Y, tile):
        Tx.copy_async(tile, Y[0:8, 0:16], mbar=T.alloc_shared(1, "uint64").data, fill=1)

    with pytest.raises(ww.CompileError, match="tma: fills with zeros"):
        ww.compile(store_by_tma.specialize(store=load), "sm_90a")


def test_cp_async_takes_a_cache_hint(run, poisoned):
    def load(x, seen):
        by_cp_async(seen, x, cache_hint="evict_first")

    (x, _), seen = within_parent((8, 30), "float32"), poisoned(SHAPE, "float32")
    compiled = run(at_corner.specialize(dtype="float32", operation=load), x, seen, 0, 0)
    np.testing.assert_array_equal(seen, np.pad(x, ((0, 0), (0, 2))))
    assert "L2::evict_first" in compiled.ptx
    assert "cp.async.cg.shared.global.L2::cache_hint" in compiled.ptx
    assert compiled.cubin
