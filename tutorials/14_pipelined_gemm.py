# %% [markdown]
"""
# 14. A pipelined GEMM

How long does one step of K take? At its published rate, an SM of a B200 does a 128 × 128 × 64
product in about 140 ns. A load from global memory takes several times that just to begin arriving.
A kernel that waits for each load therefore leaves the tensor cores idle most of the time, however
fast memory is. These three rungs take the waiting out.

## Rung 4: TMA moves the tiles

Threads cannot load ahead while they hold the data in their own registers, so the first job is to
take the copying away from them.
"""

# %%
from course import change, count, draw, edited, exercise, operands, report, table, timeline, verify

import warpwright as ww
from warpwright import pictures
from warpwright.kernels.gemm.ladder import (
    step03_many_ctas,
    step04_tma,
    step05_pipeline,
    step06_persistent,
)

change(step03_many_ctas, step04_tma)

# %% [markdown]
"""
One thread now runs the whole loop, and the other 127 sleep at a barrier until the epilogue. The
proxy fence has left the loop, since no thread writes the operands any more. A new one has appeared
in the epilogue, where threads write what TMA will read.

Three assertions have gone as well. TMA pads with zeros, which add nothing to a product, and clips
the store, so any size will do, as long as rows are a multiple of 16 bytes long.
"""

# %%
before, after = (
    count(rung.gemm, 128, 128, 1024).instructions for rung in (step03_many_ctas, step04_tma)
)
print(f"warps executed {before:,} instructions, and now {after:,}")
assert after < before / 2
verify(step04_tma.gemm, 200, 136, 72)

# %% [markdown]
"""
## Rung 5: a ring of stages

Rung 4 still takes turns, because it has only one place to load into. In its timeline, no load
overlaps an MMA.
"""

# %%
timeline("rung-4", step04_tma.gemm, *operands(128, 128, 192))

# %% [markdown]
"""
Give it four places, and the load for step 3 can be on its way while step 0 is multiplied.

| The thread issues | Stage 0 | Stage 1 | Stage 2 | Stage 3 |
|---|---|---|---|---|
| loads 0, 1 and 2 | load 0 | load 1 | load 2 | |
| MMA 0, load 3 | **MMA 0** | | | load 3 |
| MMA 1, load 4 | load 4 | **MMA 1** | | |
| MMA 2, load 5 | | load 5 | **MMA 2** | |

This is the ring of chapter 5, with hardware at both ends. TMA completes each stage's `full`
barrier, and `tcgen05.commit` its `empty` one. The thread only gives orders. A function defined
inside a kernel, as `load` and `multiply` are here, is written out wherever it is called.
"""

# %%
change(step04_tma, step05_pipeline)
verify(step05_pipeline.gemm, 200, 136, 640)

# %%
timeline("rung-5", step05_pipeline.gemm, *operands(128, 128, 256))

# %% [markdown]
"""
The loads now overlap the MMAs. (Warp 0 also shows a wait on `multiplied`, which its other 31 lanes
reach early.)

Why run three loads ahead, and not four? Load 4 needs stage 0, so it has to wait until MMA 0 has
*finished*. If the thread waited for that before issuing MMA 1, the tensor cores would fall idle
after every step. By issuing MMA 1 first, it always leaves them something to do.

How deep should a ring be? Deep enough that the steps in hand cover a load's latency. The price is
shared memory, 32 KB a stage here, out of 227 KB.
"""

# %%
draw("rung-5-memory", pictures.memory(ww.compile(step05_pipeline.gemm)))

# %% [markdown]
"""
The wait on `empty` is the line that is easiest to lose, since the kernel nearly always works
without it: a load takes so long that the MMA before it is usually done.
"""

# %%
reckless = edited(
    step05_pipeline.gemm, "T.ptx.mbarrier.try_wait(empty.ptr_to([stage]), (lap - 1) % 2)", "pass"
)
report("data-race", reckless, *operands(128, 128, 640))

# %% [markdown]
"""
## Rung 6: persistent CTAs

With its ring, a CTA fills its SM, so nothing covers for it while it starts up. As chapter 9 said,
the answer is to start only once: one CTA for each SM, looping over tiles.
"""

# %%
change(step05_pipeline, step06_persistent)
verify(step06_persistent.gemm, 384, 392, 320, sm_count=4)

# %% [markdown]
"""
We gave the simulated GPU four SMs, so that each CTA has three tiles. And K is five steps, which is
no multiple of the four stages. That is deliberate. The barriers' phases run on from tile to tile,
so `loads` and `multiplies` count from the kernel's start, and not from the tile's. A version that
restarted them would pass any test in which the ring came out even.

## The order of the tiles

The loop also puts the order of the tiles in our hands, and order decides what L2 can do for us. The
148 tiles in progress at one moment are called a **wave**. They go along K roughly in step, so a
band of A or B that several of them need is fetched from global memory once.

Take an 8192 × 8192 result, which is 64 × 64 tiles. Row by row, a wave covers 3 rows and all 64
columns, and needs 67 bands. A squarer patch needs far fewer. So the scheduler takes the rows in
groups, and goes down each column of a group before the next.
"""


# %%
def bands_needed(group, wave=148, side=64):
    order = [
        (top + i, j) for top in range(0, side, group) for j in range(side) for i in range(group)
    ]
    rows, columns = zip(*order[:wave], strict=True)
    return len(set(rows)) + len(set(columns))


groups = (1, 4, 8, 16, 64)
table(
    ["Rows in a group", "Bands in a wave", "FLOPs a byte of global memory"],
    [(g, bands_needed(g), round(148 * 128 / bands_needed(g))) for g in groups],
)
assert bands_needed(8) == 27

# %% [markdown]
"""
That is how tiles with an intensity of 64 can make a compute-bound kernel. The scheduler's default
is groups of 8.

One gap is left. When a tile's last MMA is done, everything stops for the epilogue, and then the
ring has to fill again from empty.

## Exercises

**14.1** Work out the deepest ring that fits in a CTA's 232,448 bytes of shared memory. Remember the
tile of D.
"""

# %%
stages = 8

with exercise("14.1"):
    deepest = step05_pipeline.gemm.specialize(stages=stages)
    spare = 232_448 - ww.compile(deepest).resources.shared_bytes
    assert spare < 32 * 1024, f"{spare:,} bytes are left, which is room for another stage"

# %% [markdown]
"""
**14.2** This copy of rung 6 restarts its counters at each tile. It passes the test below. Change
the test's sizes, so that the test catches the mistake.
"""

# %%
restarting = edited(
    step06_persistent.gemm,
    "    for m, n in tiles:\n",
    "    for m, n in tiles:\n        loads = multiplies = 0\n",
)
m, n, k = 256, 128, 512

with exercise("14.2"):
    run = ww.compile(restarting).simulate(*operands(m, n, k), sm_count=1, on_error="continue")
    assert run.errors, "the test passes, and so hides the mistake"
