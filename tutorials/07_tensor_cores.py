# %% [markdown]
"""
# 7. Tensor cores, over three generations

A tensor core does one thing: it multiplies two small matrices and adds the product to a third, the
**accumulator**. That is an **MMA**, for matrix multiply-accumulate. On an H100 it is fifteen times
as fast as ordinary arithmetic, so a kernel that could use it and does not has already lost.

Each generation made the tensor cores faster, and then had to find a new way to feed them. We start
with Ampere, the one before Hopper.

| | Ampere: `mma` | Hopper: `wgmma` | Blackwell: `tcgen05.mma` |
|---|---|---|---|
| Issued by | a warp | a warpgroup | one thread |
| Largest M × N × K, in float16 | 16 × 8 × 16 | 64 × 256 × 16 | 128 × 256 × 16 in one SM |
| A is in | registers | shared memory or registers | shared or tensor memory |
| B is in | registers | shared memory | shared memory |
| The accumulator is in | registers | registers | tensor memory |
| The issuer | waits | goes on | goes on |

Read it from left to right, and the data leaves the threads, one operand at a time. We will multiply
the same way on all three: `D = A @ B.T`, where A is M × K and B is N × K. Both then have K along
their rows, which is called **K-major**, and is how a linear layer keeps its weights.

## Ampere: everything in registers

No thread holds a whole matrix. Each lane holds a few elements, its **fragment**, in places that the
hardware dictates. Split a lane's number into `row = lane // 4` and `pair = lane % 4`. Of every
8 × 8 block, the lane holds two neighbours: columns `2 * pair` and `2 * pair + 1` of that row.

So lane 13 has row 3, columns 2 and 3. A 16 × 16 A is four such blocks, an 8 × 16 B is two, and the
16 × 8 D is two. Here it is by hand, for the only time in this course. `T.alloc_local` gives an
array in registers, and `T.unroll` is a `range` that the compiler writes out in full.
"""

# %%
import numpy as np
from course import draw, edited, exercise, report, small_integers

import warpwright as ww
from warpwright import lang as T
from warpwright import pictures
from warpwright.lang import tile as Tx
from warpwright.layout import wgmma_accumulator_layout


@T.prim_func
def ampere(
    A: T.Buffer((16, 16), "float16"),
    B: T.Buffer((8, 16), "float16"),
    D: T.Buffer((16, 8), "float32"),
):
    T.device_entry()
    lane = T.thread_id([32])
    row, column = lane // 4, 2 * (lane % 4)
    a = T.alloc_local((8,), "float16")
    b = T.alloc_local((4,), "float16")
    d = T.alloc_local((4,), "float32")
    for i in T.unroll(8):
        a[i] = A[row + 8 * (i // 2 % 2), column + i % 2 + 8 * (i // 4)]
    for i in T.unroll(4):
        b[i] = B[row, column + i % 2 + 8 * (i // 2)]
        d[i] = 0.0
    T.ptx.mma.m16n8k16(d, a, b, "f16")
    for i in T.unroll(4):
        D[row + 8 * (i // 2), column + i % 2] = d[i]


def check(kernel, m, n, k):
    a, b, d = small_integers(m, k), small_integers(n, k), np.empty((m, n), "float32")
    run = ww.compile(kernel).simulate(a, b, d)
    assert (d == a.astype("float32") @ b.T).all(), "the product is wrong"
    assert run.counters.tensor_core_flops == 2 * m * n * k
    return a, b, d


check(ampere, 16, 8, 16)
print("4,096 FLOPs in one instruction")

# %% [markdown]
"""
Every operand passes through registers on its way in, and every warp loads its own copy. At Hopper's
speed, threads could not keep that up.

## Hopper: operands from shared memory

`wgmma` reads A and B straight from shared memory. In place of data it is given a 64-bit
**descriptor** of each: an address, the strides between groups of eight rows, and the swizzle. The
compiler works those out from the tiles' layouts.

The accumulator is still in registers. Each of the four warps has 16 of the 64 rows, in the same 8 ×
8 blocks as before. That rule is a layout like those of chapter 4, except that it leads to a warp, a
lane and a register (`m`) instead of an address. The picture gives each element's thread (T) and
register (r).
"""

# %%
fragment = wgmma_accumulator_layout((64, 64))
draw("fragment", pictures.layout(fragment, (64, 64), region=[(0, 24), (0, 24)]))
place = fragment.apply(19, 10, shape=(64, 64))
print("element (19, 10) is at", place)
assert place == {"wid_in_wg": 1, "laneid": 13, "m": 4}

# %% [markdown]
"""
Row 19 is row 3 of warp 1. Column 10 is column 2 of the second block, so it belongs to our lane 13,
after the four values that it holds of the first eight columns.

With the layout attached to the registers, tile operations do the indexing. `Tx.cta.copy` is shared
among all the CTA's threads, and `Tx.wg.gemm_async` among a warpgroup's. As K is 64, the latter
becomes four `wgmma` instructions. They run in the background, between a fence before and a wait
after.
"""


# %%
@T.prim_func
def hopper(
    A: T.Buffer((64, 64), "float16"),
    B: T.Buffer((64, 64), "float16"),
    D: T.Buffer((64, 64), "float32"),
):
    T.device_entry()
    T.warpgroup_id([1])
    pool = T.SMEMPool()
    a, b = pool.alloc_mma((64, 64), "float16"), pool.alloc_mma((64, 64), "float16")
    Tx.cta.copy(a, A)
    Tx.cta.copy(b, B)
    T.ptx.fence.proxy_async()  # the tensor cores read by TMA's path
    T.cuda.cta_sync()

    total = T.alloc_local((64, 64), "float32", layout=fragment)
    T.ptx.wgmma.fence()  # the registers are now the tensor cores'
    Tx.wg.gemm_async(total, a, b)
    T.ptx.wgmma.commit_group()
    T.ptx.wgmma.wait_group(0)  # and now ours again
    Tx.wg.copy(D, total)


tensors = check(hopper, 64, 64, 64)

# %% [markdown]
"""
Nothing in the hardware stops a thread from reading those registers too soon. It would simply get a
partial sum.
"""

# %%
report("register-in-flight", edited(hopper, "T.ptx.wgmma.wait_group(0)", "pass"), *tensors)

# %% [markdown]
"""
## Blackwell: the accumulator moves out

A 128 × 256 accumulator in float32 is 128 KB, half of an SM's registers. The threads that own them
can do little else, and the tensor cores stand still while those threads store the result.

Blackwell gives accumulators a memory of their own, **tensor memory**, which is the next chapter's
subject. With no operand in registers, an MMA no longer needs a crowd. One thread issues it, just as
one thread starts a TMA copy, and `tcgen05.commit` has an mbarrier told when it is done. For now,
pass over the `TMEMPool` and the `tcgen05` fences, which that chapter explains.
"""


# %%
@T.prim_func
def blackwell(
    A: T.Buffer((128, 64), "float16"),
    B: T.Buffer((64, 64), "float16"),
    D: T.Buffer((128, 64), "float32"),
):
    T.device_entry()
    me = T.thread_id([128])
    pool = T.SMEMPool()
    a, b = pool.alloc_mma((128, 64), "float16"), pool.alloc_mma((64, 64), "float16")
    done = pool.alloc((1,), "uint64")
    tmem = T.TMEMPool(pool, 64)
    total = tmem.alloc((128, 64), "float32")
    tmem.commit()
    if me == 0:
        T.ptx.mbarrier.init(done.data, 1)
    T.ptx.fence.mbarrier_init()
    Tx.cta.copy(a, A)
    Tx.cta.copy(b, B)
    T.ptx.fence.proxy_async()
    T.cuda.cta_sync()

    if me == 0:
        Tx.gemm_async(total, a, b)
        T.ptx.tcgen05.commit(done.data)
    T.ptx.mbarrier.try_wait(done.data, 0)
    T.ptx.tcgen05.fence.after_thread_sync()

    rows = T.wg_reg_tile(64)  # a row of 64 registers for each of 128 threads
    Tx.wg.copy_async(rows, total)
    T.ptx.tcgen05.wait.ld()
    Tx.wg.copy(D, rows)
    T.ptx.tcgen05.fence.before_thread_sync()
    T.cuda.cta_sync()
    T.ptx.tcgen05.fence.after_thread_sync()
    tmem.dealloc()


tensors = check(blackwell, 128, 64, 64)

# %% [markdown]
"""
Ampere's instruction still works on later GPUs, only below their full speed. The other two belong to
one generation each. A kernel is compiled for a **target**, which is `sm_90a` for Hopper and
`sm_100a` for Blackwell. `ww.compile` picks one that suits the kernel, unless you name it.
"""

# %%
assert [ww.compile(kernel).target for kernel in (hopper, blackwell)] == ["sm_90a", "sm_100a"]

# %% [markdown]
"""
## Exercises

**7.1** Which element of Hopper's accumulator is in register 7 of lane 22 of warp 2? Work it out
from the rule of 8 × 8 blocks.
"""

# %%
row, column = 0, 0

with exercise("7.1"):
    place = fragment.apply(row, column, shape=(64, 64))
    assert place == {"wid_in_wg": 2, "laneid": 22, "m": 7}, f"that element is at {place}"

# %% [markdown]
"""
**7.2** This edit of `hopper` multiplies the two halves of K one after the other, but the second
product replaces the first. Find the argument of `gemm_async` that adds instead, in
[the reference](../docs/instructions.md).
"""

# %%
in_halves = edited(
    hopper,
    "Tx.wg.gemm_async(total, a, b)",
    """Tx.wg.gemm_async(total, a[:, :32], b[:, :32])
    Tx.wg.gemm_async(total, a[:, 32:], b[:, 32:])""",
)

with exercise("7.2"):
    check(in_halves, 64, 64, 64)
