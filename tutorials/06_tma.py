# %% [markdown]
"""
# 6. TMA, the copy engine

When threads copy a tile, each works out an address, checks it against the tensor's edge, loads into
a register, works out a swizzled address, and stores. For a 128 × 64 tile of float16, at 16 bytes a
time, that is 1,024 loads and 1,024 stores, by threads that had better things to do.

Since Hopper, each SM has a unit for the job, the Tensor Memory Accelerator, or **TMA**. One thread
says "that tile, to here", in one instruction, and carries on.

## Describing a copy

Most of what TMA must know is the same for every tile, so the host writes it down once, in a
128-byte **tensor map**: the tensor's address, shape and strides, the shape of a tile (the **box**),
and the swizzle to apply. The instruction adds only the box's corner and where to put it.

You will not write tensor maps. `Tx.copy_async(destination, source)` is a **tile operation**: it
works on whole slices, and the compiler derives the map from their shapes and layouts.

## Knowing when it has landed

The copy is **asynchronous**: the instruction returns long before the data comes. TMA reports to an
mbarrier, which has a second counter for this, of bytes. A phase completes only when it expects no
more arrivals *and* no more bytes. For a 64 × 64 tile of float16:

| Event | Arrivals expected | Bytes expected | Phase |
|---|---|---|---|
| `init(1)` | 1 | 0 | 0 |
| `arrive.expect_tx(8192)` | 0 | 8,192 | 0 |
| some of the tile lands | 0 | 3,072 | 0 |
| the rest lands | 1 again | 0 | 1 |

A store goes the other way, and needs no barrier, since only the thread that started it cares. That
thread closes a group of stores with `commit_group`, and waits for it with `wait_group`.

This kernel loads a tile, adds one to each element, and stores it. `alloc_mma` gives a tile with the
swizzle of chapter 4.
"""

# %%
import numpy as np
from course import draw, edited, exercise, refused, report, small_integers

import warpwright as ww
from warpwright import lang as T
from warpwright import pictures
from warpwright.lang import tile as Tx
from warpwright.pipeline import Ring, Tma, Warps

Matrix = T.Buffer(("rows", "columns"), "float16")


@T.prim_func
def increment(A: Matrix, out: Matrix):
    T.device_entry()
    i, j = T.cta_id([T.ceildiv(A.shape[0], 64), T.ceildiv(A.shape[1], 64)])
    box = slice(i * 64, i * 64 + 64), slice(j * 64, j * 64 + 64)
    me = T.thread_id([64])
    pool = T.SMEMPool()
    tile = pool.alloc_mma((64, 64), "float16")
    landed = pool.alloc((1,), "uint64")
    if me == 0:
        T.ptx.mbarrier.init(landed.data, 1)
    T.ptx.fence.mbarrier_init()  # publishes the new barrier, before TMA is told of it
    T.cuda.cta_sync()

    if me == 0:
        T.ptx.mbarrier.arrive.expect_tx(landed.data, tile.nbytes)
        Tx.copy_async(tile, A[box], mbar=landed.data)
    T.ptx.mbarrier.try_wait(landed.data, 0)

    for row in range(64):
        tile[row, me] += 1
    T.ptx.fence.proxy_async()
    T.cuda.cta_sync()

    if me == 0:
        Tx.copy_async(out[box], tile)
        T.ptx.cp_async.bulk.commit_group()
        T.ptx.cp_async.bulk.wait_group(0)  # until no group is left


a, out = small_integers(100, 72), np.empty((100, 72), "float16")
increment(a, out)
assert (out == a + 1).all()

# %% [markdown]
"""
## Edges come free

A 100 × 72 matrix is no multiple of 64 either way, and yet the kernel has no `if` for it. TMA knows
the tensor's shape. It loads zeros for what lies outside, and drops such elements from a store. The
zeros count as bytes, so the barrier always expects the whole box.

TMA has one demand in return: rows must start a multiple of 16 bytes apart. With 70 columns they are
140 bytes apart, and the call is refused before anything runs.
"""

# %%
with refused():
    increment(small_integers(100, 70), np.empty((100, 70), "float16"))

# %% [markdown]
"""
## Break it

Expect too many bytes, and the phase never completes. Expect too few, and it either completes while
the tile is still arriving, or the count shoots past zero and it never does. A common way to get
there is to count elements instead of bytes.
"""

# %%
report("deadlock", edited(increment, "tile.nbytes", "64 * 64"), a, out)

# %% [markdown]
"""
Now for the line that we passed over. Threads reach shared memory by one path, and TMA by another.
PTX calls the paths **proxies**: the *generic* proxy for threads, and the *async* proxy for TMA and
the tensor cores. A barrier orders threads among themselves, but it says nothing to the other path.

So a thread that has written what TMA will read must execute `fence.proxy_async` first, and *then*
meet the others at the barrier. Leaving it out is among the hardest mistakes to find on a GPU,
because the result is nearly always right.
"""

# %%
report("missing-proxy-fence", edited(increment, "T.ptx.fence.proxy_async()", "pass"), a, out)

# %% [markdown]
"""
| From | To | What orders them |
|---|---|---|
| a TMA load | threads or tensor cores that read | the wait on its mbarrier |
| threads that write | a TMA store, or tensor cores | `fence.proxy_async` in each, then a barrier |
| a TMA store | whoever reuses its source | `wait_group` in the thread that started it |

## TMA in a ring

Put this together with chapter 5, and a single thread can keep several tiles on the way. Told that
it is filled by `Tma`, a `Ring` expects the bytes for you. `T.ptx.elect_sync()` is true in exactly
one lane of a warp, and is the usual way to pick that thread.
"""


# %%
@T.prim_func
def column_sums(A: T.Buffer(("rows", 32), "float32"), out: T.Buffer((32,), "float32")):
    steps = T.ceildiv(A.shape[0], 16)
    T.device_entry()
    pool = T.SMEMPool()
    tiles = pool.alloc((3, 16, 32), "float32")
    ring = Ring(pool, 3, filled_by=Tma(tiles[0].nbytes), drained_by=Warps(1))
    T.ptx.fence.mbarrier_init()
    T.cuda.cta_sync()

    with T.role("loader"):
        if T.ptx.elect_sync():
            for step in range(steps):
                with ring.fill() as slot:
                    Tx.copy_async(tiles[slot.stage], A[step * 16 : step * 16 + 16], mbar=slot.full)

    with T.role("adder") as adder:
        total = 0.0
        for _ in range(steps):
            with ring.drain() as slot:
                for row in range(16):
                    total += tiles[slot.stage, row, adder.thread]
                T.ptx.fence.proxy_async()  # TMA will overwrite what this thread has read
        out[adder.thread] = total


tall, sums = small_integers(100, 32, dtype="float32"), np.empty(32, "float32")
run = ww.compile(column_sums).simulate(tall, sums, trace=True)
assert (sums == tall.sum(0)).all()
assert not run.findings
draw("tma-ring", pictures.timeline(run))

# %% [markdown]
"""
Up to three loads are on the way at once. The last tile hangs 12 rows over the edge, and their zeros
do no harm to a sum.

## Exercises

**6.1** Zeros are not always harmless. `column_maxima` is `column_sums` with `max` for `+`, and it
goes wrong when every number is negative. Add edits that mend it.
"""

# %%
column_maxima = edited(
    column_sums,
    "total = 0.0",
    "total = -np.inf",
    "total += tiles[slot.stage, row, adder.thread]",
    "total = T.max(total, tiles[slot.stage, row, adder.thread])",
)

with exercise("6.1"):
    for height in (20, 32):
        for below_zero in (2, 1):
            diagonal = np.eye(height, 32, dtype="float32") - below_zero
            column_maxima(diagonal, sums)
            assert (sums == diagonal.max(0)).all(), f"{diagonal.max(0)} is given as {sums}"

# %% [markdown]
"""
**6.2** `add_tiles` has two copies complete on one barrier. Mend it without adding another.
"""

# %%
Tile = T.Buffer((8, 32), "float32")


@T.prim_func
def add_tiles(A: Tile, B: Tile, out: Tile):
    T.device_entry()
    me = T.thread_id([32])
    pool = T.SMEMPool()
    a, b = pool.alloc((8, 32), "float32"), pool.alloc((8, 32), "float32")
    landed = pool.alloc((1,), "uint64")
    if me == 0:
        T.ptx.mbarrier.init(landed.data, 1)
        T.ptx.fence.mbarrier_init()
        T.ptx.mbarrier.arrive.expect_tx(landed.data, a.nbytes)
        Tx.copy_async(a, A, mbar=landed.data)
        Tx.copy_async(b, B, mbar=landed.data)
    T.cuda.cta_sync()
    T.ptx.mbarrier.try_wait(landed.data, 0)
    for row in range(8):
        out[row, me] = a[row, me] + b[row, me]


with exercise("6.2"):
    x, y, z = (small_integers(8, 32, dtype="float32") for _ in range(3))
    add_tiles(x, y, z)
    assert (z == x + y).all(), "the sums are wrong"
