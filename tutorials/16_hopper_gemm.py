# %% [markdown]
"""
# 16. The same ladder on Hopper, with a clock

The last three chapters argued that each rung should help. On an H100 we can measure whether it
does. Here is the whole climb beside cuBLAS, NVIDIA's own library. The rest of the chapter explains
it, a row at a time.
"""

# %%
from course import change, count, edited, exercise, measured, operands, report, source, verify

import warpwright as ww
from warpwright.kernels.gemm.hopper_ladder import (
    step01_one_tile,
    step02_k_loop,
    step03_many_ctas,
    step04_tma,
    step05_pipeline,
    step06_persistent,
    step07_warp_specialisation,
    step08_wide_tile,
    step09_multicast,
)

measured("The Hopper ladder")

# %% [markdown]
"""
[Performance](../docs/performance.md#the-hopper-ladder) has the conditions. With a GPU of your own,
`warpwright bench ladder` makes this table again. The times are measured, and the reasons that
follow are our reading of them.

## Rung 1: one tile

Everything that differs from Blackwell follows from one fact: the accumulator is in registers. There
is no tensor memory to allocate, and no barrier to learn that a product is done. But the warps that
own the registers must issue the MMA themselves, and wait for it. One wgmma has 64 rows, so a tile
of 128 takes two warpgroups.
"""

# %%
source(step01_one_tile)
verify(step01_one_tile.gemm, 128, 128, 64)

# %% [markdown]
"""
Its time says nothing about the kernel. A few microseconds is what it costs to start any kernel and
wait for one trip to memory.

## Rung 2: a loop over K

Each warpgroup's `wait_group` tells it only of its own MMA. Both read `b`, so it takes a barrier
before anyone may overwrite it.
"""

# %%
change(step01_one_tile, step02_k_loop)
verify(step02_k_loop.gemm, 128, 128, 192)

# %%
unguarded = edited(step02_k_loop.gemm, "T.cuda.cta_sync()  # the next step", "# the next step")
report("data-race", unguarded, *operands(128, 128, 192))

# %% [markdown]
"""
This rung's time is worth a second look, because it is the cost of taking turns, with nothing to
hide it. Its 64 steps take about 2 µs each. At its peak rate, one SM would do a step's arithmetic
in 0.28 µs. The other six sevenths are spent copying and waiting.

## Rung 3: a CTA for each tile
"""

# %%
change(step02_k_loop, step03_many_ctas)
verify(step03_many_ctas.gemm, 256, 256, 128)

# %% [markdown]
"""
Now all 132 SMs work, and where two CTAs share one, each fills some of the other's gaps. The plain
tiled kernel reaches about two fifths of cuBLAS.

## Rung 4: TMA

On Blackwell, one thread took over the whole loop. Here, every thread has to stay in it for the
MMAs, and one of them also starts the loads.
"""

# %%
change(step03_many_ctas, step04_tma)
verify(step04_tma.gemm, 200, 136, 72)

# %% [markdown]
"""
It is half as fast again, with no overlap added. The loads are simply better: a whole tile is
requested at once, and nothing goes through registers.

## Rung 5: a ring of stages

wgmma cannot arrive on a barrier, as `tcgen05.commit` does. The warps must see for themselves that a
stage has been read, and then say so. If they waited for the MMA that they have just issued, the
tensor cores would run dry. So they stay one behind: `wait_group(1)` lets the newest MMA run on, and
they release the stage *before* it.
"""

# %%
change(step04_tma, step05_pipeline)
verify(step05_pipeline.gemm, 200, 136, 384)

# %% [markdown]
"""
## Rung 6: persistent CTAs
"""

# %%
change(step05_pipeline, step06_persistent)
verify(step06_persistent.gemm, 256, 264, 320, sm_count=2)

# %% [markdown]
"""
The pipeline gained 30%, and persistence under 5%. On its own it saves little, since the ring still
drains at the end of every tile. Its worth is that it makes the next rung possible.

## Rung 7: a warp for each job

There are two roles here, and not Blackwell's three. The accumulator cannot be handed to another
warp, so whoever multiplies must also do the epilogue. And as the warps hold two stages at once,
`with ring.drain()` is split into its halves: `take()` waits for the next stage, and `release()`
frees the oldest.
"""

# %%
change(step06_persistent, step07_warp_specialisation)
verify(step07_warp_specialisation.gemm, 256, 264, 320, sm_count=2)

# %% [markdown]
"""
That is nine tenths of cuBLAS. The ring is full when each tile begins, and the warps that multiply
no longer stop to start loads.

## Rung 8: a tile twice as wide

The tensor cores are now short of nothing but operands. A 64 × 128 × 16 wgmma reads 6 KB of shared
memory. One of 64 × 256 × 16 reads 10 KB for twice the work, and the loads from L2 fall by a
quarter too.

The cost is registers: 128 in each thread for the accumulator alone. Every thread of a CTA starts
with the same number, and with three warpgroups, one of them the loader's, that is at most 168. A
role's `registers=` moves them from the warpgroup that has no use for them: 40 + 232 + 232 is the
same 3 × 168.
"""

# %%
change(step07_warp_specialisation, step08_wide_tile)
verify(step08_wide_tile.gemm, 256, 264, 320, sm_count=2)
assert ww.compile(step08_wide_tile.gemm).resources.spill_bytes == 0

# %% [markdown]
"""
Three changed lines, and the kernel is level with cuBLAS.

## Rung 9: multicast

Hopper has no CTA pairs, but it has chapter 9's multicast. That saves traffic from L2, though not
shared memory, since each CTA still keeps a whole copy of B.
"""

# %%
change(step08_wide_tile, step09_multicast)
alone, paired = (
    count(rung.gemm, 256, 256, 320, sm_count=2).global_bytes_read
    for rung in (step08_wide_tile, step09_multicast)
)
print(f"{alone:,} bytes loaded, and now {paired:,}")
assert paired * 3 == alone * 2

# %% [markdown]
"""
A third fewer bytes, and at this size, no faster at all. That is the roofline's lesson from the
other side. The tensor cores were already the limit, and relief for anything else buys nothing.
Multicast pays where loading *is* the limit, as with rows that TMA reads slowly, and `ops.matmul`
chooses it shape by shape.

## Exercises

**16.1** If wide is good, is tall? This edit of rung 8 has four warpgroups, for a tile of 256 × 256,
and cannot be compiled. An SM has 65,536 registers. How many would that accumulator take? Find the
widest tile that *can* have 256 rows, with a budget of registers to suit. Is it an improvement?
"""

# %%
width, budget = 256, 232

with exercise("16.1"):
    tall = edited(
        step08_wide_tile,
        *("WARPGROUPS = 2", "WARPGROUPS = 4"),
        *("BLOCK_N = 256", f"BLOCK_N = {width}"),
        *("registers=232", f"registers={budget}"),
        *("stages: T.constexpr = 4", "stages: T.constexpr = 2"),
    )
    assert ww.compile(tall.gemm).resources.spill_bytes == 0, "it spills"
    verify(tall.gemm, 256, 256, 128, sm_count=2)
    assert width >= 128, "a wider one fits"
