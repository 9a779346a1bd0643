"""A GEMM for Hopper in two launches, for a small result and a long K.

K is cut into as many slabs as fill the GPU. `gemm` leaves each slab's product in a workspace, and
`add_up` sums those in a fixed order. Clusters add up sooner, but have at most 8 CTAs, leave SMs
idle, and keep apart the tiles that could share their loads.
"""

from __future__ import annotations

from warpwright import lang as T
from warpwright.kernels.common.barriers import follow_previous_kernel, start_together
from warpwright.kernels.common.operands import result
from warpwright.kernels.gemm.hopper.options import Steps
from warpwright.kernels.gemm.main_loop import over_stages
from warpwright.kernels.gemm.output import HopperOutput
from warpwright.kernels.gemm.split_k import share_of
from warpwright.kernels.gemm.storage import Storage
from warpwright.kernels.gemm.tile_grid import Corner
from warpwright.lang import tile as Tx

VECTOR = 4  # the workspace's rows are padded to whole vectors
THREADS = 128  # that add up
LOADS = 8  # which each of them has in flight

Workspace = T.Buffer(("slabs", "M", "padded_N"), "float32")


@T.jit
def gemm(
    A: storage.a(dtype),
    B: storage.b(dtype),
    products: Workspace,
    dtype: T.constexpr = "float16",
    storage: T.constexpr = Storage(out_dtype="float32"),
    block_m: T.constexpr = 128,
    block_n: T.constexpr = 128,
    stages: T.constexpr = 6,
    swap: T.constexpr = False,
    steps: T.constexpr = Steps(),
) -> None:
    """products[i] = A @ B.T over slab `i` of K."""
    assert storage == Storage(storage.majors, out_dtype="float32"), "the result is the workspace"
    slabs, M, padded_N = products.shape
    all_steps = T.ceildiv(A.shape[1], steps.block_k)
    assert all_steps >= slabs, "each CTA needs a step of K"
    assert padded_N == T.ceildiv(B.shape[0], VECTOR) * VECTOR

    T.device_entry()
    m, n, slab = T.cta_id([T.ceildiv(M, block_m), T.ceildiv(padded_N, block_n), slabs])
    corner = Corner(m * block_m, n * block_n, (slab,))
    first_step, depth = share_of(all_steps, slab, slabs)
    pool = T.SMEMPool()
    loop = steps.loop(pool, dtype, storage, (block_m, block_n), stages, swap)
    with over_stages(pool, loop):
        output = HopperOutput(pool, products, loop, columns=32, drain="whole")
    pool.commit()
    start_together(1)

    with T.role("loader", registers=loop.budgets()[0]):
        if T.ptx.elect_sync():
            loop.load_tile(A, B, corner._replace(batch=()), first_step, depth, steps.overhang)

    with T.role("math", warps=4 * loop.warpgroups, registers=loop.budgets()[1]) as math:
        total = loop.product(math.warpgroup, depth, steps.promote)
        loop.leave_stages()
        output.write_all(total, corner, math.warpgroup)
        output.finish()


@T.jit
def add_up(
    D: result(dtype, "threads"),
    products: Workspace,
    dtype: T.constexpr = "float16",
    lanes: T.constexpr = 1,
) -> None:
    """D = products.sum(0). Each vector's slabs are shared out among `lanes` threads."""
    slabs, M, padded_N = products.shape
    assert padded_N == T.ceildiv(D.shape[1], VECTOR) * VECTOR
    vectors = padded_N // VECTOR

    T.device_entry()
    cta = T.cta_id([T.ceildiv(M * vectors * lanes, THREADS)])
    thread: T.let = cta * THREADS + T.thread_id([THREADS])
    row, column = thread // lanes // vectors, thread // lanes % vectors * VECTOR
    follow_previous_kernel()
    total = T.alloc_local((VECTOR,), "float32")
    Tx.zero(total)
    for first in T.serial(thread % lanes, slabs, lanes * LOADS, unroll=False):
        parts = T.alloc_local((LOADS, VECTOR), "float32")
        Tx.zero(parts)
        for i in T.unroll(LOADS):
            if row < M and first + i * lanes < slabs:
                parts.vstore([i, 0], products.vload([first + i * lanes, row, column], "float32x4"))
        for i in T.unroll(LOADS):
            Tx.add(total, total, parts[i])
    for j in T.unroll(VECTOR):
        value: T.let = T.warp_reduce(total[j], "sum", lanes)
        if thread % lanes == 0 and row < M and column + j < D.shape[1]:
            D[row, column + j] = T.cast(value, dtype)
