"""Attention for Blackwell, after the design of Flash Attention 4.

Scores, weights and output all live in tensor memory, and each role does one thing to them:

    loader ─▶ mma: Q @ K.T ─▶ softmax ─▶ mma: weights @ V ─▶ correction ─▶ store
                                 └──────── factors ─────────────▲

Two blocks of scores are in flight, so that the tensor cores work on one during the other's softmax.
They belong to two tiles of 128 queries or, where tensor memory has room for only one tile's output,
to that tile's next two blocks.
"""

from __future__ import annotations

from warpwright import lang as T
from warpwright.kernels.attention.masks import Masking
from warpwright.kernels.attention.sequences import Batched, head_tensor
from warpwright.kernels.attention.softmax import WARP, OnlineSoftmax
from warpwright.kernels.attention.tasks import Plan, Tasks
from warpwright.kernels.common.barriers import synchronise_cta
from warpwright.lang import tile as Tx
from warpwright.pipeline import Ring, Signal, TensorCore, Tma, Warps

ROWS = 128  # of a tile: one for each lane of tensor memory, and each thread of a warpgroup
PIECE = 32  # the columns that move between tensor memory and registers at a time
CHUNK = 64  # the columns that TMA stores at a time


class QueryTile:
    """A tile's tensor memory, and the barriers that pass it from role to role."""

    def __init__(
        self, pool: T.SMEMPool, tmem: T.TMEMPool, ahead: int, block: int, dim: int, dtype: str
    ) -> None:
        self.scores = tmem.alloc((ahead, ROWS, block))
        # Weights overwrite their scores. MMAs run in order, so the next scores can follow them.
        self.weights = self.scores.view(dtype)
        self.output = tmem.alloc((ROWS, dim))
        self.scored = Signal(pool, ahead, sent_by=TensorCore(), received_by=Warps(4))
        self.weighted = Signal(pool, ahead, sent_by=Warps(4), received_by=TensorCore())
        self.summed = Ring(pool, 1, filled_by=TensorCore(), drained_by=Warps(4))
        self.factored = Ring(pool, 2, filled_by=Warps(4), drained_by=Warps(4))
        self.factors = pool.alloc((self.factored.stages, ROWS))

    @T.inline
    def score(self, queries: T.Tile, keys: T.Tile) -> None:
        Tx.gemm_async(self.scores[self.scored.stage], queries, keys)
        self.scored.send()

    @T.inline
    def add_values(self, values: T.Tile, accum: T.Expr) -> None:
        with self.summed.fill():
            weights = self.weights[self.weighted.wait(), :, : values.shape[0]]
            Tx.gemm_async(self.output, weights, values, transB=True, accum=accum)

    @T.inline
    def send_factor(self, factor: T.Expr) -> None:
        """Says what the row's output must be multiplied by, after the MMA before."""
        with self.factored.fill() as slot:
            self.factors[slot.stage, T.thread_id_in_wg()] = factor

    @T.inline
    def receive_factor(self) -> T.Expr:
        with self.factored.drain() as slot:
            factor: T.let = self.factors[slot.stage, T.thread_id_in_wg()]
        return factor

    @T.inline
    def scaled_output(self, column: T.Expr, factor: T.Expr) -> T.Tile:
        piece = T.wg_reg_tile(PIECE)
        Tx.wg.copy_async(piece, self.output[:, column : column + PIECE])
        T.ptx.tcgen05.wait.ld()
        Tx.wg.mul(piece, piece, factor)
        return piece


@T.jit
def attention(
    Q: head_tensor("Q", "queries", "heads", dim, dtype),
    K: head_tensor("K", "keys", "kv_heads", dim, dtype),
    V: head_tensor("V", "keys", "kv_heads", dim, dtype),
    Out: head_tensor("Out", "queries", "heads", dim, dtype),
    scale: T.float32,
    before: T.int32,
    after: T.int32,
    dtype: T.constexpr = "float16",
    dim: T.constexpr = 128,
    pack: T.constexpr = 1,
    emulated: T.constexpr = 4,
    sequences: T.constexpr = Batched,
    lse: T.constexpr = None,
    score: T.constexpr = None,
    mask: T.constexpr = None,
) -> None:
    """Out = softmax(scale * Q @ K.T) @ V. docs/attention.md describes the parameters."""
    count, block, stages = {64: (2, 128, 8), 128: (2, 128, 4), 256: (1, 64, 4)}[dim]
    ahead = 2 // count  # the blocks by which a tile's scores lead its output
    plan = Plan(sequences(Q, K, count * ROWS // pack), pack, block, before, after)
    masking = Masking(plan, scale, score, mask)

    T.device_entry()
    pool = T.SMEMPool()
    q = pool.alloc_mma((count * ROWS, dim), dtype)
    kv = pool.alloc_mma((stages, block, dim), dtype)
    staging = pool.alloc_mma((2, ROWS, CHUNK), dtype)
    q_ring = Ring(pool, 1, filled_by=Tma(q.nbytes), drained_by=TensorCore())
    kv_ring = Ring(pool, stages, filled_by=Tma(kv[0].nbytes), drained_by=TensorCore())
    staged = Ring(pool, 2, filled_by=Warps(4), drained_by=Warps(1))
    tasks = Tasks(pool, plan, warps=7 + 4 * count)
    tmem = T.TMEMPool(pool)
    tiles = [QueryTile(pool, tmem, ahead, block, dim, dtype) for _ in range(count)]
    pool.commit()
    tmem.commit()
    T.ptx.fence.mbarrier_init()
    synchronise_cta()

    with T.role("planner", registers=48):
        tasks.serve()

    with T.role("loader", registers=48):

        def load(source):
            with kv_ring.fill() as slot:
                Tx.copy_async(kv[slot.stage], source, mbar=slot.full)

        for task in tasks.each():
            if T.ptx.elect_sync():
                with q_ring.fill() as slot:
                    source = plan.queries(Q, task, 0, count * ROWS)
                    Tx.copy_async(plan.by_token(q), source, mbar=slot.full)
                for j in range(task.blocks + ahead):
                    if j >= ahead:
                        load(plan.keys(V, task, j - ahead))
                    if j < task.blocks:
                        load(plan.keys(K, task, j))

    with T.role("mma", registers=48):
        for task in tasks.each():
            if T.ptx.elect_sync():
                q_ring.take()
                for j in T.serial(task.blocks + ahead, unroll=False):
                    has_values, has_keys = j >= ahead, j < task.blocks
                    v = kv[kv_ring.take().stage if has_values else 0]
                    k = kv[kv_ring.take().stage if has_keys else 0]
                    for t, tile in T.static(enumerate(tiles)):
                        if has_values:
                            tile.add_values(v, accum=j > ahead)
                        if has_keys:
                            tile.score(q[t * ROWS : (t + 1) * ROWS], k)
                    if has_values:
                        kv_ring.release()
                    if has_keys:
                        kv_ring.release()
                    if j == task.blocks - 1:
                        q_ring.release()

    with T.role("store", registers=48):
        for task in tasks.each():
            for row, column in T.grid(count, dim // CHUNK):
                with staged.drain() as slot:
                    if T.ptx.elect_sync():
                        rows = plan.queries(Out, task, row * ROWS, ROWS)
                        chunk = rows[..., column * CHUNK : (column + 1) * CHUNK]
                        Tx.copy_async(chunk, plan.by_token(staging)[slot.stage])
                        T.ptx.cp_async.bulk.commit_group()
                        T.ptx.cp_async.bulk.wait_group(0)

    with T.role("correction", warps=4, registers=80):
        for task in tasks.each():
            for _ in range(task.blocks - 1):
                for tile in T.static(tiles):
                    _correct(tile)
            for tile in T.static(tiles):
                _normalise(tile, staged, staging)

    for t, tile in T.static(enumerate(tiles)):
        with T.role(f"softmax {t}", warps=4, registers=192):
            scores = T.wg_reg_tile(block)
            softmax = OnlineSoftmax(scores, masking.doublings)
            for task in tasks.each():
                for j in T.serial(task.blocks, unroll=False):
                    stage = tile.scored.wait()
                    Tx.wg.copy_async(scores, tile.scores[stage])
                    T.ptx.tcgen05.wait.ld()
                    masking.apply(softmax.rows, task, t * ROWS, j)
                    rose = softmax.raise_peaks()
                    if j > 0:
                        tile.send_factor(softmax.correction[0, 0] if rose else 1.0)
                    for columns in T.static(slice(c, c + PIECE) for c in range(0, block, PIECE)):
                        softmax.exponentiate(columns, emulated)
                        weights = T.wg_reg_tile(PIECE, dtype)
                        Tx.wg.cast(weights, scores[:, columns])
                        Tx.wg.copy_async(tile.weights[stage, :, columns], weights)
                    T.ptx.tcgen05.wait.st()
                    tile.weighted.send()
                    softmax.add_weights()
                softmax.finish()
                tile.send_factor(softmax.inverse[0, 0])
                plan.store_lse(lse, task, t * ROWS, softmax)

    synchronise_cta()
    tmem.dealloc()


@T.inline
def _correct(tile: QueryTile) -> None:
    """Rescales the output between two MMAs. Most times, no row of a warp needs it."""
    factor = tile.receive_factor()
    with tile.summed.drain():
        if T.ptx.any_sync(WARP, factor != 1):
            for column in range(0, tile.output.shape[1], PIECE):
                piece = tile.scaled_output(column, factor)
                Tx.wg.copy_async(tile.output[:, column : column + PIECE], piece)
                T.ptx.tcgen05.wait.st()


@T.inline
def _normalise(tile: QueryTile, staged: Ring, staging: T.Tile) -> None:
    """Divides the finished output by its weights' sums, and hands it to the store."""
    factor = tile.receive_factor()
    with tile.summed.drain():
        for column in range(0, tile.output.shape[1], CHUNK):
            with staged.fill() as slot:
                for i in T.unroll(0, CHUNK, PIECE):
                    rounded = T.wg_reg_tile(PIECE, staging.dtype)
                    Tx.wg.cast(rounded, tile.scaled_output(column + i, factor))
                    Tx.wg.copy(staging[slot.stage, :, i : i + PIECE], rounded)
                T.ptx.fence.proxy_async("shared::cta")
