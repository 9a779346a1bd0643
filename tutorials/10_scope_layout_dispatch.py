# %% [markdown]
"""
# 10. Scope, layout and dispatch

Part I used tile operations without asking how one line could stand for so many different
instructions. This chapter answers that. There is no search and no guessing in it. Three things
decide what a tile operation becomes, and you write all three.

| | The question | Where you answer it |
|---|---|---|
| **Scope** | Who does it? | `Tx.copy`, `Tx.warp.copy`, `Tx.wg.copy` or `Tx.cta.copy` |
| **Layout** | Where is each element? | on the buffer, when you allocate it |
| **Dispatch** | Which unit does it? | it follows from those two, or you name it with `dispatch=` |

What a tile operation never does is choose a tile size, build a pipeline, or wait for an
asynchronous unit. Those are the design of a kernel, and they stay yours.

## Scope

A scope is a promise that all its threads reach the operation together. In return, the compiler
divides the work among them. Take a copy of a 64 × 64 tile of float16. It has 8,192 bytes, and a
thread moves at most 16 at a time, so there are 512 pieces.
"""

# %%
import re

import numpy as np
from course import edited, exercise, refused, small_integers, table

import warpwright as ww
from warpwright import lang as T
from warpwright.lang import tile as Tx
from warpwright.layout import wg_local_layout, wgmma_accumulator_layout

Tile = T.Buffer((64, 64), "float16")


@T.jit
def load(A: Tile, scope: T.constexpr):
    T.device_entry()
    T.thread_id([256])
    tile = T.SMEMPool().alloc_mma((64, 64), "float16")
    scope.copy(tile, A)


a = small_integers(64, 64)
rows = []
for name, scope, threads in [("cta", Tx.cta, 256), ("wg", Tx.wg, 128), ("warp", Tx.warp, 32)]:
    run = ww.compile(load.specialize(scope=scope)).simulate(a, check=False)
    copies = run.counters.global_bytes_read // a.nbytes
    assert copies == 256 // threads
    rows.append((f"`Tx.{name}.copy`", 512 // threads, copies))
table(["Operation", "Pieces for each thread", "Times the tile is copied"], rows)

# %% [markdown]
"""
Mind the last column. A scope says who *shares* the work, and not who is *chosen* for it. Every warp
that reaches `Tx.warp.copy` does the whole copy. To have it done once, put it in a role or under an
`if`. That is why a TMA copy, whose scope is one thread, always stands under a test such as
`elect_sync`.

Where the compiler can see that a promise is broken, it refuses the kernel.
"""


# %%
@T.prim_func
def impatient(A: Tile):
    T.device_entry()
    with T.role("loader"):
        T.cuda.cta_sync()
    with T.role("idler"):
        pass


with refused():
    ww.compile(impatient)

# %% [markdown]
"""
## Layout

This kernel takes a tile from global memory to registers, from there to shared memory, and back out.
We will change only the registers' layout, and look in the PTX for the instructions that the middle
copy becomes.
"""


# %%
@T.jit
def round_trip(
    A: T.Buffer((128, 64), "float16"), out: T.Buffer((128, 64), "float16"), layout: T.constexpr
):
    T.device_entry()
    T.warpgroup_id([1])
    held = T.alloc_local((128, 64), "float16", layout=layout)
    staged = T.SMEMPool().alloc_mma((128, 64), "float16")
    Tx.wg.copy(held, A)
    Tx.wg.copy(staged, held)
    T.cuda.cta_sync()
    Tx.wg.copy(out, staged)


def shared_stores(kernel):
    a, out = small_integers(128, 64), np.empty((128, 64), "float16")
    compiled = ww.compile(kernel)
    compiled(a, out)
    assert (out == a).all()
    stores = re.findall(r"(?:st\.shared|stmatrix)\S*", compiled.ptx)
    return len(stores), stores[0]


by_rows = shared_stores(round_trip.specialize(layout=wg_local_layout(64)))
fragment = wgmma_accumulator_layout((128, 64))
by_blocks = shared_stores(round_trip.specialize(layout=fragment))
print("a row to each thread:", *by_rows)
print("wgmma's 8 × 8 blocks:", *by_blocks)
assert by_rows[0] == 64 * 2 // 16
assert "stmatrix" in by_blocks[1]

# %% [markdown]
"""
A thread that holds a whole row can store it 16 bytes at a time. A thread of a wgmma fragment holds
only pairs, but there is an instruction made for that pattern, `stmatrix`, with which a warp stores
four 8 × 8 blocks at once. The compiler did not recognise the layout by its name. It evaluated it,
and found that it fits.

## Dispatch

Each way to carry out an operation is a **rule**. The compiler tries an operation's rules from the
best down, and takes the first that fits. `dispatch=` names one instead. Plain stores can serve the
fragment too, four bytes at a time.
"""

# %%
plain = edited(round_trip, "copy(staged, held)", 'copy(staged, held, dispatch="registers")')
by_pairs = shared_stores(plain.specialize(layout=fragment))
print("the same blocks, without stmatrix:", *by_pairs)
assert by_pairs[0] == 4 * by_blocks[0]

# %% [markdown]
"""
Naming a rule is also a way to insist on it. If a later change to a layout made it impossible, you
would get an error, and not a slower kernel. And when no rule fits, each says why. Here is a product
whose operands were allocated without `alloc_mma`.
"""


# %%
@T.prim_func
def product(A: Tile, B: Tile, D: T.Buffer((64, 64), "float32")):
    T.device_entry()
    T.warpgroup_id([1])
    pool = T.SMEMPool()
    a = pool.alloc((64, 64), "float16")
    b = pool.alloc((64, 64), "float16")
    total = T.alloc_local((64, 64), "float32", layout=wgmma_accumulator_layout((64, 64)))
    Tx.wg.gemm_async(total, a, b)


with refused():
    ww.compile(product, "sm_90a")

# %% [markdown]
"""
## Arithmetic on tiles

Elementwise operations and reductions follow the same three answers. In registers, each thread works
on the elements that it holds. If the layout spreads a row over several lanes, a sum along it has
them exchange values by shuffles; over several warps, through shared memory.

Here is a softmax over rows: subtract each row's maximum, exponentiate, and divide by the row's sum.
With a row to each thread, no thread ever talks to another.
"""


# %%
@T.prim_func
def softmax(X: T.Buffer((128, 32), "float32"), out: T.Buffer((128, 32), "float32")):
    T.device_entry()
    T.warpgroup_id([1])
    tile, per_row = T.wg_reg_tile(32), T.wg_reg_tile(1)
    Tx.wg.copy(tile, X)
    Tx.wg.max(per_row, tile)
    Tx.wg.sub(tile, tile, per_row)  # (128, 1) is broadcast, as in NumPy
    Tx.wg.exp(tile, tile)
    Tx.wg.sum(per_row, tile)
    Tx.wg.fdiv(tile, tile, per_row)
    Tx.wg.copy(out, tile)


x, y = small_integers(128, 32, dtype="float32"), np.empty((128, 32), "float32")
softmax(x, y)
assert np.allclose(y, np.exp(x) / np.exp(x).sum(1, keepdims=True))

# %% [markdown]
"""
[The language](../docs/language.md#tile-operations) lists every rule, and what each leaves to you.

## Exercises

**10.1** Finish `normalise`, which should divide each row by its length, the square root of the sum
of its squares. `Tx.wg.mul` and `Tx.wg.sqrt` will help.
"""


# %%
@T.prim_func
def normalise(X: T.Buffer((128, 32), "float32"), out: T.Buffer((128, 32), "float32")):
    T.device_entry()
    T.warpgroup_id([1])
    tile, squares, length = T.wg_reg_tile(32), T.wg_reg_tile(32), T.wg_reg_tile(1)
    Tx.wg.copy(tile, X)
    Tx.wg.copy(out, tile)


with exercise("10.1"):
    normalise(x, y)
    assert np.allclose(y, x / np.linalg.norm(x, axis=1, keepdims=True)), "the rows are not unit"

# %% [markdown]
"""
**10.2** Two warpgroups should each copy half of a matrix, but the scope is wrong, and the halves
are left full of holes. Why holes? Mend it.
"""


# %%
@T.prim_func
def copy_halves(A: Tile, out: Tile):
    T.device_entry()
    group = T.warpgroup_id([2])
    half = slice(group * 32, group * 32 + 32)
    Tx.cta.copy(out[half], A[half])


with exercise("10.2"):
    copied = np.full((64, 64), np.nan, "float16")
    read = ww.compile(copy_halves).simulate(a, copied).counters.global_bytes_read
    assert (copied == a).all(), f"{np.isnan(copied).sum()} elements were not copied"
    assert read == a.nbytes, f"each element is copied {read // a.nbytes} times"
