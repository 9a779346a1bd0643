# %% [markdown]
"""
# 15. Warp specialisation, and CTA pairs

In rung 6, one thread loads and multiplies, and then the whole CTA stores. Those jobs use three
different units, which could all be busy at once. But a single program can wait for only one thing
at a time. While it waits to store, it cannot notice that a stage has come free.

## Rung 7: a warp for each job

So write three programs, and give each its own warps. That is **warp specialisation**. Each role is
a plain loop over the same tiles, and blocks whenever it must. The overlap is not written anywhere.
It comes from the two rings between them.

| Role | Warps | Waits for | Then |
|---|---|---|---|
| loader | 1 | a free stage of `operands` | has TMA fill it |
| mma | 1 | a free slot of `products`; a full stage | has the tensor cores multiply |
| epilogue | 4 | a full slot of `products` | reads, rounds and stores it |

The slots of `products` are two accumulators in tensor memory. While the epilogue empties one, the
next tile grows in the other. On a side that is `TensorCore()`, a `Ring` signals with
`tcgen05.commit`.
"""

# %%
from math import ceil

from course import change, count, draw, edited, exercise, operands, report, table, timeline, verify

import warpwright as ww
from warpwright import pictures
from warpwright.kernels.gemm.ladder import (
    step06_persistent,
    step07_warp_specialisation,
    step08_cta_pair,
    step09_consumers,
    step10_launch_control,
)

change(step06_persistent, step07_warp_specialisation)
verify(step07_warp_specialisation.gemm, 384, 264, 320, sm_count=2)

# %% [markdown]
"""
The kernel overlaps more, and yet is *shorter*. The loop that first filled the ring is gone, and so
is the arithmetic of running ahead: the loader simply goes as far as the ring lets it, into the next
tile if it can.

The epilogue now works in chunks of 64 columns. `TileStore` has two small buffers, so that threads
fill one while TMA reads the other. In this run of three tiles, look for loads and MMAs that go on
during an epilogue.
"""

# %%
timeline("rung-7", step07_warp_specialisation.gemm, *operands(384, 128, 192), sm_count=1)

# %% [markdown]
"""
What roles cost is that they must agree, and nothing in the code makes them. Each has its own loop,
and if two count differently, one waits for ever.
"""

# %%
short = edited(
    step07_warp_specialisation.gemm,
    "for step in range(steps):\n                    k =",
    "for step in range(K // BLOCK_K):\n                    k =",
)
report("deadlock", short, *operands(128, 128, 200))

# %% [markdown]
"""
## Rung 8: two CTAs share each MMA

Now that the tensor cores need never stop, the limit is feeding them. At 64 FLOPs a byte, each SM
would have to take in over 200 GB/s, and the chip over 30 TB/s, which is more than L2 can give. The
tile has to grow.

On Blackwell, the two CTAs of a **pair** can do one MMA of 256 × 256 together. Each holds 128 rows
of A and 128 of B, as before. But each SM's tensor cores read *both* halves of B, so each CTA gets
128 × 256 of the result. The same loads do twice the work.

| | Even CTA | Odd CTA |
|---|---|---|
| Loads | rows 0 to 127 of A and of B | rows 128 to 255 of A and of B |
| Its loads complete on | its own `full` | the even CTA's `full` |
| Issues the MMA | for both | never |
| Its tensor memory gets | rows 0 to 127 of D | rows 128 to 255 of D |
| Learns that a stage is free from | its own `commit` | the even CTA's `commit` |

`cta_group=PAIR` tells the rings and the operations to wire themselves so. A pair allocates its
tensor memory together, so the pool's `commit()` first waits until both CTAs have started.
"""

# %%
change(step07_warp_specialisation, step08_cta_pair)
verify(step08_cta_pair.gemm, 520, 264, 200, sm_count=4)

# %% [markdown]
"""
## Rung 9: two consumers share each B

The same trick works once more, inside the pair. Give each stage a second block of A, and multiply
both by the one B. The tile is now 512 × 256.

There is a price. Two accumulators of 256 columns are all of tensor memory, so neither has a spare,
and each consumer must wait for its own epilogue. They have separate MMA warps so that one can go on
while the other waits. Whether this beats rung 8 depends on K: the longer a tile takes, the less the
wait at its end matters.
"""

# %%
change(step08_cta_pair, step09_consumers)

# %%
draw("rung-9-memory", pictures.memory(ww.compile(step09_consumers.gemm)))

# %%
rows = []
for rung, (m, n) in {
    step07_warp_specialisation: (128, 128),
    step08_cta_pair: (256, 256),
    step09_consumers: (512, 256),
}.items():
    counters = count(rung.gemm, 512, 256, 128, sm_count=4)
    intensity = counters.tensor_core_flops / counters.global_bytes_read
    assert intensity == m * n / (m + n)
    rows.append((f"{m} × {n}", counters.global_bytes_read, round(intensity)))
table(["Tile", "Bytes loaded", "FLOPs a byte"], rows)

# %% [markdown]
"""
## Rung 10: tiles on demand

The last rung trades the fixed plan for chapter 9's cluster launch control. The roles still say
`for m, n in tiles`, and do not know the difference.
"""

# %%
change(step09_consumers, step10_launch_control)
verify(step10_launch_control.gemm, 1100, 264, 136, sm_count=4)

# %% [markdown]
"""
That is the top of the ladder: twelve warps in six roles, on pairs of SMs, and about a hundred
lines. The library's own GEMM, [`ops.matmul`](../docs/gemm.md), is built on the same ideas, with
operands in either order of storage, and epilogues of your own.

## Exercises

**15.1** Someone has changed the count of this ring's readers. The stages are now refilled when only
one consumer is done with them. Read the report, and put the right count back.
"""

# %%
miscounted = edited(step09_consumers.gemm, "TensorCore(CONSUMERS)", "TensorCore(1)")

with exercise("15.1"):
    verify(miscounted, 512, 256, 384, sm_count=2)

# %% [markdown]
"""
**15.2** Large tiles have a cost of their own. A B200 has 74 pairs of SMs, and a wave takes as long
when it is partly empty as when it is full. For a 4096 × 4096 result, which of these tiles leaves
the least of the machine idle? Work it out before you try them.
"""

# %%
tile = 512, 256  # or 256, 256, or 256, 192

with exercise("15.2"):

    def busy(m, n):
        waves = ceil(ceil(4096 / m) * ceil(4096 / n) / 74)
        return 4096 * 4096 / (waves * 74 * m * n)

    best = max(busy(*each) for each in [(512, 256), (256, 256), (256, 192)])
    assert busy(*tile) == best, f"with that tile, the SMs are {busy(*tile):.0%} busy"
