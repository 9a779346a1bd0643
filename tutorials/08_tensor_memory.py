# %% [markdown]
"""
# 8. Tensor memory

Each SM of a Blackwell has 256 KB of **tensor memory**, or TMEM, as much as all its registers. It is
there to hold what the tensor cores write, and it is unlike any other memory on the chip. It has two
dimensions, a kernel must allocate and free it while running, and each warp can reach only a quarter
of it.

## Lanes and columns

TMEM is a grid of 32-bit cells, 128 **lanes** high and 512 **columns** wide. (These lanes are rows
of memory. They share a name with a warp's lanes because, as we will see, the two line up.)

An accumulator of 128 rows lies in it just as you would draw it: element (i, j) is in lane i, column
j. So a 128 × 256 accumulator takes half the columns, and there is room for two. That is what lets
a Blackwell GEMM multiply one tile while it stores another.

An MMA of only 64 rows does not use the top half, as you might guess. It uses the first 16 lanes of
each quarter. Layouts describe this too, along the axes `TLane` and `TCol`. The PTX manual names
each arrangement by a letter.
"""

# %%
import numpy as np
from course import draw, edited, exercise, refused, report, small_integers, source

from warpwright import lang as T
from warpwright import pictures
from warpwright.kernels.common.barriers import synchronise_cta
from warpwright.lang import tile as Tx
from warpwright.layout import tmem_datapath_layout

full_height = tmem_datapath_layout("D", 128, 64)
half_height = tmem_datapath_layout("F", 64, 64)
assert full_height.apply(20, 5, shape=(128, 64)) == {"TLane": 20, "TCol": 5}
assert half_height.apply(20, 5, shape=(64, 64)) == {"TLane": 32 + 4, "TCol": 5}
draw("half-height", pictures.layout(half_height, (64, 64), region=[(12, 20), (0, 24)]))

# %% [markdown]
"""
## A quarter for each warp

Threads cannot index TMEM. They copy blocks between it and their registers, with `tcgen05.ld` and
`tcgen05.st`. Warp w can reach only the 32 lanes that start at `32 * (w % 4)`, so it takes a whole
warpgroup to read an accumulator. That is why the 64-row layout is spread out: all four warps get a
share.

In the simplest form of these copies, thread t of the warpgroup gets lane t, which is a whole row of
the matrix. On Hopper a row was spread over four threads. Here a thread can take the sum or the
maximum of a row without asking anyone, which attention will be glad of.

## Allocating, using and freeing

1. One warp allocates 32, 64, 128, 256 or 512 columns. If other CTAs on the SM hold too many, it
   waits. The hardware writes the address of the columns to shared memory.
2. After a barrier, every warp can read that address and use the columns.
3. After another barrier, one warp frees them. The hardware does not do it for you.

`T.TMEMPool` does the first in `commit` and the last in `dealloc`. Its `alloc` only divides up the
columns, at compile time.

Work on TMEM is asynchronous, and an ordinary barrier does not order it. It needs a fence on each
side, and the three lines come up so often that the library's kernels have a name for them. A
function marked `@T.inline` is written out wherever a kernel calls it.
"""

# %%
source(synchronise_cta)

# %% [markdown]
"""
In this kernel, one warpgroup puts a matrix in TMEM, and another takes it out and adds up its rows.
"""


# %%
@T.prim_func
def row_sums(A: T.Buffer((128, 32), "float32"), out: T.Buffer((128,), "float32")):
    T.device_entry()
    group = T.warpgroup_id([2])
    pool = T.SMEMPool()
    tmem = T.TMEMPool(pool, 32)
    parked = tmem.alloc((128, 32), "float32")
    tmem.commit()
    synchronise_cta()  # everyone knows the address

    rows = T.wg_reg_tile(32)
    if group == 0:
        Tx.wg.copy(rows, A)
        Tx.wg.copy_async(parked, rows)
        T.ptx.tcgen05.wait.st()
    synchronise_cta()  # the matrix is there

    if group == 1:
        Tx.wg.copy_async(rows, parked)
        T.ptx.tcgen05.wait.ld()
        own = rows.local()  # this thread's row
        total = 0.0
        for j in T.unroll(32):
            total += own[j]
        out[T.thread_id_in_wg()] = total
    synchronise_cta()  # nobody needs it any more
    tmem.dealloc()


a, sums = small_integers(128, 32, dtype="float32"), np.empty(128, "float32")
row_sums(a, sums)
assert (sums == a.sum(1)).all()

# %% [markdown]
"""
## Break it

A barrier waits for threads, and not for what they have started. Without `wait.st`, the first
warpgroup reaches the barrier while its store is still on the way.
"""

# %%
report("data-race", edited(row_sums, "T.ptx.tcgen05.wait.st()", "pass"), a, sums)

# %% [markdown]
"""
Columns that are never freed would be lost to the CTAs that come after, so that is an error too.
"""

# %%
report("tmem-allocation", edited(row_sums, "tmem.dealloc()", "pass"), a, sums)

# %% [markdown]
"""
Some mistakes need no run at all. The compiler knows how wide each buffer is.
"""

# %%
with refused():
    edited(row_sums, "tmem.alloc((128, 32)", "tmem.alloc((128, 48)")

# %% [markdown]
"""
## What orders what

| First | Then | Put between them |
|---|---|---|
| an MMA | one of the same shape and accumulator, from the same thread | nothing |
| an MMA | a load of its result | `tcgen05.commit`, a wait on that mbarrier, and the fence after |
| a load | a use of its registers | `tcgen05.wait.ld` |
| a load or a store | anything by another warp | its `wait`, then a barrier between the two fences |

TMEM holds more than accumulators. An MMA can take its A from there, which lets one product feed the
next without a trip through shared memory. It also holds the scale factors of 8-bit and 4-bit
products. Parts III and IV use both.

## Exercises

**8.1** A kernel needs two accumulators of 96 columns. How many columns must it allocate, and how
many such CTAs can then share an SM?
"""

# %%
columns, ctas = 192, 1

with exercise("8.1"):
    roomy = edited(row_sums, "TMEMPool(pool, 32)", f"TMEMPool(pool, {columns})")
    roomy(a, sums)
    assert 2 * 96 <= columns < 4 * 96, "that is too few, or more than it needs"
    assert ctas == 512 // columns, "that is not how many fit"

# %% [markdown]
"""
**8.2** This copy of `row_sums` hands the matrix over with a plain barrier. The result is right, but
the checker gives a **warning**: it breaks a rule of NVIDIA's PTX manual, as many kernels in
production do. Add what is missing, without using `synchronise_cta`.
"""

# %%
handoff = """
    T.cuda.cta_sync()
"""
unfenced = edited(row_sums, "synchronise_cta()  # the matrix is there", handoff)

with exercise("8.2"):
    unfenced(a, sums)
    assert (sums == a.sum(1)).all(), "the sums are wrong"
    assert "synchronise_cta" not in handoff, "write its lines out"
