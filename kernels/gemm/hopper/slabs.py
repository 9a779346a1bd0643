"""A GEMM for Hopper in two launches, for a small result and a long K.

K is cut into as many slabs as fill the GPU. `gemm` leaves each slab's product in a workspace, and
`add_up` sums those in a fixed order. Clusters add up sooner, but have few CTAs, leave SMs
idle, and keep apart the tiles that could share their loads.
"""

from __future__ import annotations

from warpwright import lang as T
from warpwright.kernels.common.barriers import (
    follow_previous_kernel,
    leave_together,
    start_together,
)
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
LANES = 8  # that share a vector, if there are many slabs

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
    cluster: T.constexpr = (1, 1),
) -> None:
    """products[i] = A @ B.T over slab `i` of K. A `cluster` shares loads, as in `one_tile`."""
    assert storage == Storage(storage.majors, out_dtype="float32"), "the result is the workspace"
    slabs, M, padded_N = products.shape
    all_steps = T.ceildiv(A.shape[1], steps.block_k)
    assert all_steps >= slabs, "each CTA needs a step of K"
    assert padded_N == T.ceildiv(B.shape[0], VECTOR) * VECTOR
    (high, wide), ctas = cluster, max(cluster)
    down, across = T.ceildiv(M, block_m * high), T.ceildiv(padded_N, block_n * wide)

    T.device_entry()
    rank = T.cta_id_in_cluster([ctas])
    x, n, slab = T.cta_id([down * ctas, across, slabs])
    row, column = x // ctas * high + rank % high, n * wide + rank % wide
    corner = Corner(row * block_m, column * block_n, (slab,))
    first_step, depth = share_of(all_steps, slab, slabs)
    pool = T.SMEMPool()
    loop = steps.loop(pool, dtype, storage, (block_m, block_n), stages, swap, cluster)
    with over_stages(pool, loop):
        output = HopperOutput(pool, products, loop, columns=32, drain="whole")
    pool.commit()
    start_together(ctas)

    with T.role("loader", registers=loop.budgets()[0]):
        if T.ptx.elect_sync():
            loop.load_tile(A, B, corner._replace(batch=()), first_step, depth, steps.overhang)

    with T.role("math", warps=4 * loop.warpgroups, registers=loop.budgets()[1]) as math:
        total = loop.product(math.warpgroup, depth, steps.promote)
        loop.leave_stages()
        output.write_all(total, corner, math.warpgroup)
        output.finish()

    leave_together(ctas)


@T.jit
def add_up(
    D: result(dtype, "threads"), products: Workspace, dtype: T.constexpr = "float16"
) -> None:
    """D = products.sum(0). If there are many slabs, several threads share out each vector's."""
    slabs, M, padded_N = products.shape
    assert padded_N == T.ceildiv(D.shape[1], VECTOR) * VECTOR
    are_many = slabs > 2 * LOADS
    threads = M * (padded_N // VECTOR) * T.if_then_else(are_many, LANES, 1)

    T.device_entry()
    thread: T.let = T.cta_id([T.ceildiv(threads, THREADS)]) * THREADS + T.thread_id([THREADS])
    if are_many:
        _add_up(D, products, thread, LANES)
    else:
        _add_up(D, products, thread, 1)


@T.inline
def _add_up(D: T.Tile, products: T.Tile, thread: T.Expr, lanes: int) -> None:
    slabs, M, padded_N = products.shape
    vectors = padded_N // VECTOR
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
            D[row, column + j] = T.cast(value, D.dtype)
