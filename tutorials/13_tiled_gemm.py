# %% [markdown]
"""
# 13. A tiled GEMM

We now have every part. Over three chapters we will assemble them into a GEMM for Blackwell with the
design of the best ones: ten kernels, or **rungs** of a ladder, each one idea beyond the last. After
the first, you will see only what changes.

Each is a file of `kernels/gemm/ladder/`. Every rung computes `D = A @ B.T`, where A is M × K and B
is N × K. They are float16, and the sum is kept in float32. None has been timed, since we have no
Blackwell. We will count bytes instead, and chapter 16 climbs the same ladder on an H100, with a
clock.

| Rungs | The question |
|---|---|
| 1 to 3 | Is it right, at any size? |
| 4 to 6 | Can loading go on while we multiply? |
| 7 to 10 | Can the tensor cores be kept from ever stopping? |

## Rung 1: one tile

The data's path is the same in every rung: from global memory to shared memory, through the tensor
cores into tensor memory, to registers to be rounded, and back to global memory. That last stretch,
after the product, is called the **epilogue**.

The tile is 128 × 128 × 64. There are 128 rows because tensor memory has 128 lanes, and K is 64
because 64 float16 values are the 128 bytes of the widest swizzle. That makes 16 KB for each operand
and 128 columns of tensor memory.
"""

# %%
from course import change, count, edited, exercise, operands, refused, report, source, verify

from warpwright.kernels.gemm.ladder import step01_one_tile, step02_k_loop, step03_many_ctas

source(step01_one_tile)

# %% [markdown]
"""
This is chapter 7's Blackwell kernel, tidied. `pool.commit()` closes the pool to more buffers, and
`Tx.wg.cast` rounds the sums. Read it as four handoffs, since each later rung changes how one of
them is done:

| From | To | Ordered by |
|---|---|---|
| the warps that set up | everyone | the first `synchronise_cta` |
| the threads that copy | the tensor cores | a proxy fence, and the second `synchronise_cta` |
| the tensor cores | the threads that read | `commit`, and the wait on `multiplied` |
| the threads that read | the warp that frees | `wait.ld`, and the last `synchronise_cta` |

The course's `verify` runs a rung at a size, and checks that D is exactly right and that the
checker has found nothing. `count` does the same, and returns the counters.
"""

# %%
verify(step01_one_tile.gemm, 128, 128, 64)

# %% [markdown]
"""
`commit` arrives once for each thread that executes it. So `elect_sync` matters: without it, the
whole warp would issue 32 MMAs, and make 32 arrivals on a barrier that expects one.
"""

# %%
unelected = edited(
    step01_one_tile.gemm,
    "if warp == 0 and T.ptx.elect_sync():\n        Tx.gemm_async",
    "if warp == 0:\n        Tx.gemm_async",
)
report("barrier-overrun", unelected, *operands(128, 128, 64))

# %% [markdown]
"""
## Rung 2: a loop over K

A real K is in the thousands, and shared memory cannot hold rows that long. But a product is a sum
over K, so we can take it 64 at a time, and let the accumulator gather the parts.
"""

# %%
change(step01_one_tile, step02_k_loop)
verify(step02_k_loop.gemm, 128, 128, 320)

# %% [markdown]
"""
Two small things carry this rung.

`accum=step > 0` makes the first MMA overwrite the accumulator, and the others add to it. So nobody
has to clear tensor memory. It is also why K may not be zero: there would be no first MMA.

The wait on `multiplied` now does double duty. It still says that the product is ready. It also
keeps the threads from copying the next tiles over those that the tensor cores are reading. One
barrier serves every step, so the wait names a parity. Leave that at 0, and from the second step on,
the wait passes at once.
"""

# %%
never_flips = edited(step02_k_loop.gemm, "step % 2", "0")
report("data-race", never_flips, *operands(128, 128, 320))

# %% [markdown]
"""
## Rung 3: a CTA for each tile

One CTA uses one SM of 148. Tiles of D do not depend on each other, so the grid can take them all at
once. CTA (m, n) reads a band of A and a band of B, and writes one tile.

![A tile of D, and the bands that it is made from](figures/tiling.svg)
"""

# %%
change(step02_k_loop, step03_many_ctas)

# %%
counters = count(step03_many_ctas.gemm, 384, 256, 192)
inputs = 2 * (384 + 256) * 192
print(f"A and B have {inputs:,} bytes, and the CTAs read {counters.global_bytes_read:,}")
assert counters.tensor_core_flops / counters.global_bytes_read == 64

# %% [markdown]
"""
Each band of A is read by both CTAs in its row, and each band of B by all three in its column. The
intensity is 64 FLOPs a byte, just as chapter 2 worked out for this tile.

The assertions in the host's code are checked at each call. Threads that copy whole tiles would run
off the edge of any other size, so the kernel says so instead.
"""

# %%
with refused():
    verify(step03_many_ctas.gemm, 200, 256, 192)

# %% [markdown]
"""
This is a complete GEMM, and a slow one. In each step the threads copy while the tensor cores wait,
and then the tensor cores multiply while the threads wait. All that saves it is that several CTAs
fit on an SM, and fill some of each other's gaps.

## Exercises

**13.1** Raise rung 3's intensity above 80 FLOPs a byte, by changing one constant. Which of the
three sizes can grow, and which of those would help?
"""

# %%
wider = edited(step03_many_ctas, "BLOCK_N = 128", "BLOCK_N = 128")

with exercise("13.1"):
    counters = count(wider.gemm, 256, 256, 128)
    intensity = counters.tensor_core_flops / counters.global_bytes_read
    assert intensity > 80, f"it does {intensity:.0f} FLOPs a byte"

# %% [markdown]
"""
**13.2** Make rung 3 apply ReLU, `max(x, 0)`, to its result. `Tx.wg.maximum` takes a number for its
second operand. Where must it go?
"""

# %%
with_relu = edited(
    step03_many_ctas.gemm,
    "Tx.wg.cast(rounded, exact)",
    "Tx.wg.cast(rounded, exact)",
)

with exercise("13.2"):
    a, b, d = operands(128, 128, 64)
    with_relu(a, b, d)
    assert (d == (a @ b.T).clip(min=0)).all(), "D is not max(A @ B.T, 0)"
