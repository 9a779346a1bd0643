"""Programs that both TVM and Warpwright can read. Run under TVM, this prints TVM's answers."""

import json
from itertools import product

import tvm
from tvm.backend.cuda.lang.pipeline import PipelineState, TCGen05Bar
from tvm.backend.cuda.lang.tile_scheduler import ClusterPersistentScheduler2D
from tvm.backend.cuda.tile_primitive.gemm_async.tcgen05 import sf_smem_layout, sf_tmem_layout
from tvm.backend.cuda.tile_primitive.tma_utils import SwizzleMode, mma_shared_layout
from tvm.script import tirx as T
from tvm.script.tirx import tile as Tx
from tvm.tirx.layout import (
    ComposeLayout,
    R,
    S,
    TileLayout,
    laneid,
    tcgen05_atom_layout,
    tmem_datapath_layout,
    warpid,
    wg_local_layout,
)

ATOMS = ["32x32b", "16x64b", "16x128b", "16x256b"]


def layouts():
    for dtype, mode in product(["float8_e4m3fn", "float16", "float32"], SwizzleMode):
        yield f"{dtype} {mode.name}", mma_shared_layout(dtype, mode, (2, 16, 256))
    for path, rows in zip("ABCDEFG", (128, 64, 64, 128, 64, 64, 32), strict=True):
        yield f"datapath {path}", tmem_datapath_layout(path, rows, 32)
    for shape, rows, dtype in product(ATOMS, (64, 128), ["float32", "float16"]):
        if (shape, rows) != ("32x32b", 64):
            yield f"{shape} {rows} {dtype}", tcgen05_atom_layout(shape, (rows, 32), dtype)
    yield "rows", wg_local_layout(24)
    for layout, per_mma, reuse in product((sf_smem_layout, sf_tmem_layout), (1, 2, 4), (1, 4)):
        yield f"{layout.__name__} {per_mma} {reuse}", layout(256, 4, per_mma, reuse, 3)
        yield f"{layout.__name__} {per_mma} {reuse} wide", layout(256, 12, per_mma, reuse)

    fragment = TileLayout(S[(6, 4, 2) : (4 @ laneid, 1 @ laneid, 1)] + R[2 : 2 @ warpid] + 3)
    plain = TileLayout(S[(12, 8) : (1, 12)])
    yield "replicated", fragment
    yield "canonical", fragment.canonicalize()
    yield "grouped", plain.group((3, 32))[0]
    yield "tiled", plain.tile(TileLayout(S[(2, 3) : (1, 2)]), (2, 3), (12, 8))
    yield "sliced", plain.slice((12, 8), [(3, 9), (2, 6)])
    for inner in (True, False):
        yield f"swizzled {inner}", ComposeLayout(1, 2, 3, TileLayout(S[(16, 16)]), inner)


def places():
    """Where each layout puts about a hundred of its elements."""

    def place(layout, index):
        return {str(axis): int(k) for axis, k in layout.apply(index).items() if int(k)}

    return {
        name: [place(layout, i) for i in range(0, size, size // 100 | 1)]
        for name, layout in layouts()
        for size in [int(layout.size())]
    }


@T.prim_func
def scalars(x: T.Buffer((128,), "int32"), y: T.Buffer((128, 8), "int32")):
    T.device_entry()
    T.cta_id([1])
    warp = T.warp_id([4])
    lane = T.lane_id([32])
    me: T.let = warp * 32 + lane
    n: T.int32 = x[me] * 7 - lane
    once: T.let = n * 2
    again = T.meta_var(n * 2)
    y[me, 0] = n // 5
    y[me, 1] = n % 5
    y[me, 2] = T.truncdiv(n, 5) * 100 + T.truncmod(n, 5)
    while n < 40:
        n += 9
        if n % 4 == 0:
            break
    y[me, 3] = once
    y[me, 4] = again
    y[me, 5] = T.if_then_else(n > 3 and lane != 2, n >> 1, ~n)
    y[me, 6] = T.cast(T.float32(n) * T.float32(-0.75), "int32")
    y[me, 7] = T.max(n ^ lane, warp)


@T.prim_func
def exchanges(x: T.Buffer((128,), "float32"), y: T.Buffer((128, 5), "float32")):
    T.device_entry()
    T.cta_id([1])
    me = T.thread_id([128])
    scratch = T.alloc_shared((4,), "float32")
    y[me, 0] = T.tvm_warp_shuffle(0xFFFFFFFF, x[me], 5, 16, 32)
    y[me, 1] = T.tvm_warp_shuffle_up(0xFFFFFFFF, x[me], 3, 8, 32)
    y[me, 2] = T.tvm_warp_shuffle_down(0xFFFFFFFF, x[me], 3, 8, 32)
    y[me, 3] = T.cuda.warp_sum(x[me], 8)
    y[me, 4] = T.cuda.cta_sum(x[me], 4, scratch.ptr_to([0]))


@T.prim_func
def orders(x: T.Buffer((1,), "int32"), y: T.Buffer((128, 12, 4), "int32")):
    T.device_entry()
    T.cta_id([1])
    me = T.thread_id([128])
    tiles = ClusterPersistentScheduler2D("tiles", 11, 5, 5, l2_group_size=4)
    state = PipelineState(3, phase=1)
    tiles.init(me % 5)
    turn: T.int32 = 0
    while tiles.valid():
        y[me, turn, 0] = tiles.m_idx
        y[me, turn, 1] = tiles.n_idx
        y[me, turn, 2] = state.stage
        y[me, turn, 3] = state.phase + x[0]
        turn += 1
        state.advance()
        tiles.next_tile()


@T.prim_func
def gram(x: T.Buffer((128, 128), "float16"), y: T.Buffer((128, 128), "float32")):
    """`y = x @ x.T` on tcgen05, from one tile that is two swizzled slabs wide."""
    T.device_entry()
    T.cta_id([1])
    T.warpgroup_id([1])
    warp = T.warp_id_in_wg([4])
    lane = T.lane_id([32])
    shared = T.SMEMPool()
    address = shared.alloc((1,), "uint32")
    shared.move_base_to(8)
    done = TCGen05Bar(shared, 1)
    tile = shared.alloc_tcgen05_mma_AB((128, 128), "float16")
    shared.commit()
    tensor_memory = T.TMEMPool(shared, tmem_addr=address)
    total = tensor_memory.alloc((128, 128), "float32")
    tensor_memory.commit()

    done.init(1)
    Tx.cta.copy(tile[:, :], x[:, :])
    T.ptx.fence.proxy_async("shared::cta")
    T.cuda.cta_sync()
    if warp == 0:
        if T.ptx.elect_sync():
            Tx.gemm_async(total[:, :], tile[:, :], tile[:, :], dispatch="tcgen05")
            done.arrive(0)
    done.wait(0, 0)
    T.ptx.tcgen05.fence.after_thread_sync()

    rows = T.wg_reg_tile(128)
    Tx.wg.copy_async(rows[:, :], total[:, :])
    T.ptx.tcgen05.wait.ld()
    own = rows.local()
    for column in T.unroll(128):
        y[warp * 32 + lane, column] = own[column]
    T.ptx.tcgen05.fence.before_thread_sync()
    T.cuda.cta_sync()
    T.ptx.tcgen05.fence.after_thread_sync()
    tensor_memory.dealloc()


@T.prim_func
def scaled(x: T.Buffer((128, 128), "uint8"), y: T.Buffer((128, 128), "float32")):
    """The same in MXFP4. The left's scales are written transposed, and then put right."""
    T.device_entry()
    T.cta_id([1])
    T.warpgroup_id([1])
    warp = T.warp_id_in_wg([4])
    lane = T.lane_id([32])
    shared = T.SMEMPool()
    address = shared.alloc((1,), "uint32")
    shared.move_base_to(8)
    done = TCGen05Bar(shared, 1)
    pairs = shared.alloc_tcgen05_mma_AB((128, 128), "uint8")
    words = shared.alloc((128,), "uint32", align=128)
    right = shared.alloc((128, 8), "uint8", layout=sf_smem_layout(128, 8, 2), align=128)
    shared.commit()
    tensor_memory = T.TMEMPool(shared, tmem_addr=address)
    total = tensor_memory.alloc_tcgen05_mma_D((128, 128), "float32", M=128, cta_group=1)
    sfa = tensor_memory.alloc_sf((128, 4), "float8_e8m0fnu", sf_per_mma=2)
    sfb = tensor_memory.alloc_sf((128, 8), "float8_e8m0fnu", sf_per_mma=2)
    tensor_memory.commit()

    done.init(1)
    row: T.let = warp * 32 + lane
    Tx.cta.copy(pairs[:, :], x[:, :])
    words[row] = x.view("uint32")[row, 5] & T.uint32(0x03030303) | T.uint32(0x7C7C7C7C)
    for column in T.unroll(8):
        right[row, column] = x[row, column] % T.uint8(4) + T.uint8(126)
    T.cuda.cta_sync()
    by_lanes = T.meta_var(T.TileLayout(T.S[(4, 32) : (1, 4)]))
    if warp == 0:
        Tx.warp.permute_layout(words.view(128, layout=by_lanes)[:], words[:])
    left = words.view("float8_e8m0fnu").view(128, 4, layout=by_lanes.unpack(4))
    values = pairs.view("float4_e2m1fn")
    T.ptx.fence.proxy_async("shared::cta")
    T.cuda.cta_sync()
    if warp == 0:
        if T.ptx.elect_sync():
            Tx.copy_async(sfa[:, :], left[:, :])
            Tx.copy_async(sfb[:, :], right[:, :])
            Tx.gemm_async(
                total[:, :],
                values[:, 0:128],
                values[:, 128:256],
                sfa[:, :],
                sfb[:, 4:8],
                dispatch="tcgen05",
            )
            done.arrive(0)
    done.wait(0, 0)
    T.ptx.tcgen05.fence.after_thread_sync()

    rows = T.alloc_tcgen05_ldst_frag("32x32b", (128, 128), "float32")
    Tx.wg.copy_async(rows[:, :], total[:, :])
    T.ptx.tcgen05.wait.ld()
    own = rows.local()
    for column in T.unroll(128):
        y[row, column] = own[column]
    T.ptx.tcgen05.fence.before_thread_sync()
    T.cuda.cta_sync()
    T.ptx.tcgen05.fence.after_thread_sync()
    tensor_memory.dealloc()


KERNELS = {
    "scalars": scalars,
    "exchanges": exchanges,
    "orders": orders,
    "gram": gram,
    "scaled": scaled,
}

if __name__ == "__main__":
    with tvm.target.Target({"kind": "cuda", "arch": "sm_100a"}) as target:
        executable = tvm.compile(tvm.IRModule(KERNELS), target=target, tir_pipeline="tirx")
    print(json.dumps({"places": places(), "cuda": executable.mod.imports[0].inspect_source()}))
