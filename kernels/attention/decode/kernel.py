"""The decode kernel.

The batch's keys are laid end to end and cut into equal shares, whatever the sequences' lengths. A
CTA takes one share for one head of the cache, and up to 64 of the rows, queries times heads, that
read that head. Neighbouring CTAs take the other heads of the same keys, which lie beside them.

Loader warps keep a ring of K and V full across the ends of sequences, and another warp brings each
sequence's Q. Math warps divide the rows and, since those are mostly few, the keys of each stage.
"""

from __future__ import annotations

from math import e, inf, log2

from warpwright import lang as T
from warpwright.kernels.attention.decode.gather import gather_rows, row_offset, wait_for_rows
from warpwright.kernels.attention.decode.merge import (
    MAX_SHARES,
    Merger,
    own_columns,
    workspace_size,
)
from warpwright.kernels.attention.decode.products import ROWS, add_product, warp_tile
from warpwright.kernels.attention.decode.shares import Share
from warpwright.kernels.attention.sequences import head_tensor
from warpwright.kernels.attention.softmax import OnlineSoftmax
from warpwright.kernels.attention.tasks import MAX_LENGTH
from warpwright.kernels.common.rows import Rows
from warpwright.lang import tile as Tx
from warpwright.pipeline import Ring, Warps


@T.inline
def listed_length(sequence, *, lengths: T.Buffer(("batch",), "int32", ("lengths_step",), align=4)):
    return lengths[sequence]


@T.inline
def listed_page(
    sequence,
    column,
    *,
    page_table: T.Buffer(("batch", "columns"), "int32", ("table_pitch", "table_step"), align=4),
):
    return page_table[sequence, column]


@T.jit
def decode(
    Q: head_tensor("q", "queries", "heads", dim, dtype),
    K: head_tensor("k", "page_size", "kv_heads", dim, dtype, batch="pages"),
    V: head_tensor("v", "page_size", "kv_heads", dim, dtype, batch="pages"),
    out: head_tensor("out", "queries", "heads", dim, dtype),
    workspace: T.Buffer(("words: int64",), "float32"),
    mark: T.uint64,
    shares: T.int32,
    capacity: T.int32,
    window: T.int32,
    scale: T.float32,
    dtype: T.constexpr = "bfloat16",
    dim: T.constexpr = 128,
    row_warps: T.constexpr = 1,
    key_warps: T.constexpr = 4,
    block: T.constexpr = 64,
    stages: T.constexpr = 2,
    length_of: T.constexpr = None,
    page_of: T.constexpr = None,
    lse: T.constexpr = None,
) -> None:
    """A sequence has `length_of(sequence)` keys, or else `capacity`, which is also the most.

    They lie in the pages `page_of(sequence, 0)` and on, or else in the sequence's own one page.
    `listed_length`, `listed_page` and `lse=with_lse` each add a tensor, in that order.
    `workspace` and `mark` are the Merger's.
    """
    batch, queries, heads, _ = Q.shape
    pages, page_size, kv_heads, _ = K.shape
    for tensor in T.static((Q, K, V, out)):
        for stride in T.static(tensor.strides[:3]):
            assert stride % 8 == 0, "rows start on multiples of 16 bytes"
    for size in T.static((queries, heads, kv_heads, window)):
        assert size > 0
    assert heads % kv_heads == 0
    assert 0 < shares <= MAX_SHARES
    assert 0 <= capacity <= MAX_LENGTH
    assert T.int64(batch) * (capacity // block + 1) < 2**30
    group = heads // kv_heads
    tile_rows = T.min(queries * group, ROWS * row_warps)
    row_tiles = T.ceildiv(queries * group, ROWS * row_warps)
    tiles = row_tiles * kv_heads
    assert workspace.shape[0] == workspace_size(shares, T.int64(tiles), tile_rows, dim)
    warp_keys = block // key_warps
    step = min(warp_keys, 16 if dim > 128 else 32)  # of the keys whose scores fit the registers

    T.device_entry()
    row_tile, head, index = T.cta_id([row_tiles, kv_heads, shares])
    first_row = row_tile * tile_rows
    rows = T.min(queries * group - first_row, tile_rows)
    pool = T.SMEMPool()
    keys = pool.alloc_mma((stages, block, dim), dtype)
    values = pool.alloc_mma((stages, block, dim), dtype)
    staged_q = pool.alloc_mma((max(ROWS * row_warps, 32), dim), dtype)
    math_warps = Warps(row_warps * key_warps)
    ring = Ring(pool, stages, filled_by=Warps(2 * block // 32), drained_by=math_warps)
    q_ring = Ring(pool, 1, filled_by=Warps(1), drained_by=math_warps)
    merger = Merger(
        pool,
        workspace,
        mark,
        shares=shares,
        tiles=tiles,
        tile_rows=tile_rows,
        share=index,
        tile=head * row_tiles + row_tile,
        rows=rows,
        warps=(row_warps, key_warps),
        dim=dim,
    )
    T.cuda.cta_sync()
    T.ptx.griddepcontrol.wait()
    T.ptx.griddepcontrol.launch_dependents()

    def keys_of(sequence):
        length = capacity if length_of is None else T.max(T.min(length_of(sequence), capacity), 0)
        return T.max(length - queries + 1, window) - window, length

    def query_and_head(row):
        query = T.truncdiv(first_row + row, group)
        return query, first_row + row + (head - query) * group

    share = Share(index, shares, batch, block, keys_of, is_uniform=length_of is None)

    with T.role("math", warps=math_warps.count) as math:
        own_rows = math.warp % row_warps * ROWS
        own_keys = math.warp // row_warps * warp_keys
        q, total = warp_tile(dim, dtype), warp_tile(dim)
        scores, weights = warp_tile(step), warp_tile(step, dtype)
        softmax = OnlineSoftmax(scores, log2(e), headroom=0)
        own_scores, own_total = softmax.rows, Rows(total).values
        later: T.int32[2]  # how many queries come after that of each of the thread's rows
        for r in T.unroll(2):
            later[r] = queries - 1 - query_and_head(own_rows + own_scores.coordinates(r, 0)[0])[0]

        def attend(stage, row, key, length):
            Tx.warp.zero(scores)
            add_product(scores, q, keys[stage, row : row + step])
            for r in T.unroll(2):
                for c in T.unroll(own_scores.columns):
                    age = length - 1 - later[r] - (key + own_scores.coordinates(r, c)[1])
                    is_seen = T.uint32(age) < T.uint32(window)
                    own_scores.values[r, c] = own_scores.values[r, c] * scale if is_seen else -inf
            if softmax.raise_peaks():
                Tx.mul(own_total, own_total, softmax.correction)
            softmax.exponentiate()
            softmax.add_weights()
            Tx.warp.cast(weights, scores)
            add_product(total, weights, values.permute(0, 2, 1)[stage, :, row : row + step])

        for part in share.parts():
            merger.prepare(part)
            Tx.warp.zero(total)
            with q_ring.drain():
                Tx.warp.copy(q, staged_q[own_rows : own_rows + ROWS])
            for first_key in T.serial(part.start, part.stop, block, unroll=False):
                with ring.drain() as slot:
                    for turn in T.serial(warp_keys // step, unroll=False):
                        at: T.let = own_keys + turn * step
                        attend(slot.stage, at, first_key + at, part.length)
            softmax.finish()
            Tx.mul(own_total, own_total, softmax.inverse)

            for row, result, row_lse in merger.finished(part, total, softmax.lse):
                query, q_head = query_and_head(row)
                rounded = T.alloc_local(result.shape, dtype)
                Tx.cast(rounded, result)
                Tx.copy(out[part.sequence, query, q_head, own_columns(dim)], rounded)
                if lse is not None and T.lane_id() == 0:
                    lse()[part.sequence, q_head, query] = row_lse

    def load(cache, staged, loader):
        """Each thread finds one row of a block, and its warp copies them."""
        own_rows = slice(32 * loader.warp, 32 * loader.warp + 32)
        once = T.ptx.createpolicy("evict_first")
        page, position = 0, 0

        def look_up(part, key):
            page, position = -1, 0
            if key < part.stop:
                if page_of is None:
                    page, position = part.sequence, key
                else:
                    column = T.truncdiv(key, page_size)
                    page, position = page_of(part.sequence, column), key - column * page_size

        for part in share.parts():
            look_up(part, part.start + loader.thread)
            for first_key in T.serial(part.start, part.stop, block, unroll=False):
                exists = T.uint32(page) < T.uint32(pages)
                offset = row_offset(cache, (page, position, head))
                look_up(part, first_key + block + loader.thread)  # early, to hide its latency
                with ring.fill() as slot:
                    tile = staged[slot.stage, own_rows]
                    gather_rows(tile, cache, offset, exists, slot.full, once)
        wait_for_rows()

    with T.role("key loader", warps=block // 32) as loader:
        load(K, keys, loader)

    with T.role("value loader", warps=block // 32) as loader:
        load(V, values, loader)

    with T.role("query loader"):
        for part in share.parts():
            with q_ring.fill() as slot:
                for first in T.serial(0, staged_q.shape[0], 32, unroll=False):
                    row = first + T.lane_id()
                    offset = row_offset(Q, (part.sequence, *query_and_head(row)))
                    gather_rows(staged_q[first : first + 32], Q, offset, row < rows, slot.full)
        wait_for_rows()
