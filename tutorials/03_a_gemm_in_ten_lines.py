# %% [markdown]
"""
# 3. A GEMM in ten lines

Chapter 2's `matmul` said what every thread does: which element it loads, and when it waits. The
idea behind it was simpler: load two tiles, multiply them, and add that to a total. You can write
just the idea, and let the compiler deal the work out to the threads.

## Tiles as values

`Tx.cta.load` reads a slice of a tensor, and gives a **tile**: an array that the CTA's threads hold
between them, in their registers. You compute on it as on a NumPy array. Every thread runs the same
lines, and none needs to know its own number. `slice(a, b)` is Python's name for the index `a:b`.
"""

# %%
import re

import numpy as np
from course import edited, exercise, show, small_integers, table

import warpwright as ww
from warpwright import lang as T
from warpwright.lang import tile as Tx

Left, Right = T.Buffer(("M", "K"), "float16"), T.Buffer(("K", "N"), "float16")
Result = T.Buffer(("M", "N"), "float16")


@T.prim_func
def gemm(A: Left, B: Right, D: Result):
    T.device_entry()
    i, j = T.cta_id([T.ceildiv(D.shape[0], 128), T.ceildiv(D.shape[1], 128)])
    T.thread_id([256])
    rows, columns = slice(i * 128, i * 128 + 128), slice(j * 128, j * 128 + 128)
    total = Tx.cta.zeros((128, 128), "float32")
    for k in T.pipelined(0, A.shape[1], 64, stages=3):
        a = Tx.cta.load(A[rows, k : k + 64])
        b = Tx.cta.load(B[k : k + 64, columns])
        total += a @ b
    Tx.cta.store(D[rows, columns], total)


a, b, d = small_integers(150, 328), small_integers(328, 136), np.empty((150, 136), "float16")
gemm(a, b, d)
assert (d == a.astype("float32") @ b).all()

# %% [markdown]
"""
None of those sizes is a multiple of a tile's. A load gives zeros past a tensor's edge, and a store
leaves that part out. `T.pipelined` counts as `range` does, but asks for the tiles of later rounds
while this one is being multiplied. That is chapter 2's pipeline, with three **stages**.

## What the compiler made of it

Each generation of GPU has its own way to multiply and to load ahead. Compile the same ten lines for
three of them, and look at the instructions. `like=` gives the compiler a call's tensors, from which
it learns how they are aligned.
"""

# %%
rows = []
for name, target in ("Ampere", "sm_80"), ("Hopper", "sm_90a"), ("Blackwell", "sm_100a"):
    compiled = ww.compile(gemm, target, like=(a, b, d))
    assert not compiled.simulate(a, b, d).findings
    multiplies = re.search(r"mma\.sync|wgmma\.mma_async|tcgen05\.mma", compiled.ptx)[0]
    loads = re.search(r"cp\.async\.(cg|bulk\.tensor)", compiled.ptx)[0]
    rows.append((name, f"`{multiplies}`", f"`{loads}`"))
assert len({multiplies for _, multiplies, _ in rows}) == 3
table(["GPU", "Multiplies with", "Loads with"], rows)

# %% [markdown]
"""
The compiler gets there in steps, and after each, the kernel is still a program in this language.
`warpwright compile --emit stages` prints them all. Here is the loop on Hopper, after the last step
that knows of tiles as values. Do not try to follow it yet.
"""

# %%
explicit = gemm.stages("sm_90a", like=(a, b, d))["place_temporaries"]
loop = re.search(r"(?m)^    for k in .*\n(        .*\n)+", explicit)[0]
show(f"```python\n{loop}```")
assert "gemm_async" in loop
assert "mbarrier" in loop

# %% [markdown]
"""
Your three lines are in there: two `Tx.copy_async` and a `Tx.cta.gemm_async`. Everything around them
is a decision that the compiler took for you, and each has a chapter.

| In the listing | What it decides | Chapter |
|---|---|---|
| `a[stage, :, :]`, in shared memory | where each element lies, so that reading it is quick | 4 |
| `mbarrier`, `a_full`, `a_empty` | how threads learn that a stage has arrived, or is free | 5 |
| `Tx.copy_async` | that a copy engine loads the tiles, and no thread does | 6 |
| `wgmma`, `Tx.cta.gemm_async` | how the tensor cores are started, and waited for | 7 |

The listing is source. You could paste it into a file, and change any of those decisions.

## Taking over one part

More often, you want to change one thing and leave the rest. The store is the simplest part, so let
us do that by hand. A tile's `local()` is the calling thread's own share of it, as a plain array,
and `coordinates(r)` says which element is at `local()[r]`. `T.unroll` repeats its body for each
`r`.
"""


# %%
@T.inline
def store_by_hand(D, top, left, tile):
    own = tile.local()
    for r in T.unroll(own.shape[0]):
        row, column = tile.coordinates(r)
        if top + row < D.shape[0] and left + column < D.shape[1]:
            D[top + row, left + column] = own[r]


by_hand = edited(
    gemm, "Tx.cta.store(D[rows, columns], total)", "store_by_hand(D, i * 128, j * 128, total)"
)

sectors = {}
for name, kernel in ("`Tx.cta.store`", gemm), ("by hand", by_hand):
    d[:] = np.nan
    run = ww.compile(kernel, "sm_90a", like=(a, b, d)).simulate(a, b, d)
    assert (d == a.astype("float32") @ b).all()
    sectors[name] = sum(
        line.counters.global_sectors for line in run.lines if line.counters.global_bytes_written
    )
table(["Store", "Pieces of 32 bytes touched"], sectors.items())
assert sectors["by hand"] >= 3 * sectors["`Tx.cta.store`"]

# %% [markdown]
"""
Ours is right, and the loop above it is still the compiler's. But it writes the same numbers in
several times as many pieces. The tensor cores leave each thread with scattered pairs of elements,
and `Tx.cta.store` had rearranged them into long runs first.

So taking over is easy, and doing better takes knowing the hardware. The fastest kernels do take
over: they give warps different jobs, keep a CTA running from one tile to the next, and share loads
between SMs. The rest of the course is how. [The manual](../docs/tiles.md) lists all that tiles do.

## Exercises

**3.1** Fuse a bias and a ReLU into a product: `layer` should give `max(x @ w + bias, 0)`. Shapes
broadcast as in NumPy, and `T.max` takes tiles.
"""

# %%
Square = T.Buffer((64, 64), "float16")


@T.prim_func
def layer(X: Square, W: Square, bias: T.Buffer((64,), "float16"), Y: Square):
    T.device_entry()
    T.thread_id([128])
    y = Tx.cta.load(X) @ Tx.cta.load(W)
    Tx.cta.store(Y, y)


with exercise("3.1"):
    (x, w, y), bias = small_integers(3, 64, 64), small_integers(64)
    layer(x, w, bias, y)
    assert (y == np.maximum(x @ w + bias, 0)).all(), "y is not max(x @ w + bias, 0)"

# %% [markdown]
"""
**3.2** A **softmax** turns a row into positive numbers whose sum is 1. This one is right for rows
of 1,024, and wrong for shorter ones. What does the load give past the row's end, and what should
it? `load` takes a `fill=`.
"""

# %%
Rows = T.Buffer(("rows", "n"), "float32")


@T.prim_func
def softmax(X: Rows, Y: Rows):
    T.device_entry()
    row = T.cta_id([X.shape[0]])
    T.thread_id([128])
    x = Tx.cta.load(X[row, 0:1024])
    e = T.exp(x - x.max())
    Tx.cta.store(Y[row, 0:1024], e / e.sum())


with exercise("3.2"):
    x, y = small_integers(2, 3, 1000, dtype="float32") - 200
    softmax(x, y)
    assert np.allclose(y.sum(1), 1), f"the rows sum to {y.sum(1)}"
