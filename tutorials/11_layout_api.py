# %% [markdown]
"""
# 11. The layout API

We have met layouts that lead to addresses, to lanes and registers, and to cells of tensor memory.
They are all one kind of object, and it is small enough to learn in a sitting. This chapter builds
the hardware's own layouts from nothing, and then one of our own.

## Digits and steps

A layout is a function from an element to a place. It works like reading a clock:

1. Number the tile's elements in row-major order.
2. Split that number into digits, as 3,725 seconds split into 1 hour, 2 minutes and 5 seconds. The
   layout lists how far each digit runs: its **extent**.
3. Multiply each digit by its **stride**, and add up.

`S[(4, 8) : (8, 1)]` has two digits, and puts the number back together unchanged. With more digits
than the tile has dimensions, a layout can do more than strides alone. Let us store an 8 × 8 matrix
as four 4 × 4 blocks, one after another. A row number splits into which block and where within it,
and so does a column number.
"""

# %%
import numpy as np
from course import draw, exercise, small_integers

import warpwright as ww
from warpwright import lang as T
from warpwright import pictures
from warpwright.lang import tile as Tx
from warpwright.layout import (
    R,
    S,
    TCol,
    TileLayout,
    TLane,
    laneid,
    wgmma_accumulator_layout,
    wid_in_wg,
)

blocked = TileLayout(S[(2, 4, 2, 4) : (32, 4, 16, 1)])
draw("blocked", pictures.layout(blocked, (8, 8), by="address"))
assert blocked.apply(5, 6, shape=(8, 8)) == {"m": 1 * 32 + 1 * 4 + 1 * 16 + 2 * 1}

# %% [markdown]
"""
Element (5, 6) is number 46, whose digits are (1, 1, 1, 2). Notice that the layout does not know the
tile's shape. It sees only the number, so the same layout can serve as 8 × 8, or as 64 × 1.

## Named axes

A stride can point along something other than memory. `4 @ laneid` is four steps along the lanes of
a warp. Each **axis** keeps its own sum, and a place is one number for each.

| Axis | Counts |
|---|---|
| `m`, or a bare number | elements of memory; in a register tile, a thread's registers |
| `laneid`, `wid_in_wg`, `tid_in_wg` | a warp's lanes; a warpgroup's warps, and its threads |
| `warpid`, `wgid`, `tx` | a CTA's warps, warpgroups and threads |
| `TLane`, `TCol` | the lanes and columns of tensor memory |

Now we can write down chapter 7's accumulator, for 64 × 16. Take its description a clause at a time:

| Digit | Extent | Stride | Because |
|---|---|---|---|
| row // 16 | 4 | `1 @ wid_in_wg` | each warp has 16 rows |
| row // 8 % 2 | 2 | 2 | the lower block follows the upper one's two registers |
| row % 8 | 8 | `4 @ laneid` | four lanes share a row |
| column // 8 | 2 | 4 | each eight columns take four registers |
| column // 2 % 4 | 4 | `1 @ laneid` | each of the four lanes has a pair |
| column % 2 | 2 | 1 | a pair is two neighbouring registers |
"""

# %%
ours = TileLayout(S[(4, 2, 8, 2, 4, 2) : (1 @ wid_in_wg, 2, 4 @ laneid, 4, 1 @ laneid, 1)])
theirs = wgmma_accumulator_layout((64, 16))
assert all(ours.apply(i) == theirs.apply(i) for i in range(64 * 16))
draw("registers", pictures.layout(ours, (64, 16), by="register", region=[(0, 16), (0, 16)]))

# %% [markdown]
"""
## Copies and offsets

Sometimes one element must be in several places. Each warp sees only its quarter of tensor memory,
so values that all of them need are stored four times. `R[...]` adds digits that come from no
element: every value of them is a **replica**. A plain term added at the end is an **offset**, which
moves the whole tile.
"""

# %%
in_every_quarter = TileLayout(
    S[(32, 4) : (1 @ TLane, 1 @ TCol)] + R[4 : 32 @ TLane] + 16 @ TCol  # from column 16 on
)
assert in_every_quarter.apply(3, 1) == {"TLane": 3, "TCol": 17}  # the first replica
assert in_every_quarter.size() == 128  # elements
assert in_every_quarter.span(TLane) == 128  # lanes that they cover

# %% [markdown]
"""
## Making layouts from layouts

| Method | Gives |
|---|---|
| `canonicalize()` | the same function with the fewest digits, so that two can be compared |
| `inner.tile(outer, outer_shape, inner_shape)` | a grid of copies of `inner`, ordered by `outer` |
| `slice(shape, region)` | the layout of a part, or `None` if digits cannot describe it |
| `ComposeLayout(keep, count, distance, layout)` | the swizzle of chapter 4 |

The compiler lives on these. When you write `b[stage, :, 16:32]`, it slices the buffer's layout, and
asks whether a descriptor can express the result.
"""

# %%
block, grid = TileLayout(S[4, 4]), TileLayout(S[2, 2])  # without strides, S is row-major
assert block.tile(grid, (2, 2), (4, 4)).canonicalize() == blocked.canonicalize()

corner = blocked.slice((8, 8), [(4, 8), (4, 8)])
print("the last block:", corner.canonicalize())
assert corner.apply(0) == {"m": 48}
assert blocked.slice((8, 8), [(0, 8), (1, 6)]) is None  # 3 columns of a block, 2 of the next

# %% [markdown]
"""
## A layout of one's own

A register tile can have any layout that gives each thread its share. Inside the kernel, `local()`
is this thread's registers as a plain array, and `coordinates(i)` runs the layout backwards, to say
which element register i holds. That is how to write a mask, or anything else that depends on
position, so that it works under any layout.

This kernel adds one along the diagonal of a 16 × 32 tile. We try it with two layouts.
"""

# %%
Tile = T.Buffer((16, 32), "float32")


@T.jit
def add_identity(A: Tile, out: Tile, layout: T.constexpr):
    T.device_entry()
    T.warp_id([1])
    tile = T.alloc_local((16, 32), "float32", layout=layout)
    Tx.warp.copy(tile, A)
    own = tile.local()
    for i in T.unroll(own.shape[0]):
        row, column = tile.coordinates(i)
        if row == column:
            own[i] += 1.0
    Tx.warp.copy(out, tile)


def traffic(layout):
    a, out = small_integers(16, 32, dtype="float32"), np.empty((16, 32), "float32")
    compiled = ww.compile(add_identity.specialize(layout=layout))
    sectors = compiled.simulate(a, out).counters.global_sectors
    assert (out == a + np.eye(16, 32)).all()
    return compiled.ptx.count("ld.global"), sectors


a_column_each = TileLayout(S[(16, 32) : (1, 1 @ laneid)])
half_a_row_each = TileLayout(S[(32, 16) : (1 @ laneid, 1)])
draw("half-rows", pictures.layout(half_a_row_each, (16, 32), region=[(0, 6), (0, 32)]))
assert traffic(a_column_each) == (16, 128)
assert traffic(half_a_row_each) == (4, 256)

# %% [markdown]
"""
Both give the same answer, at different costs. With a column each, the lanes are coalesced, but each
moves 4 bytes at a time, in 16 loads. With half a row each, 4 loads of 16 bytes will do, but each
load uses only half of every sector that it touches.

To look at any layout from a shell, use [`warpwright layout`](../docs/cli.md#layout).

## Exercises

**11.1** Have both. Write a layout that needs only 4 loads, and touches only 128 sectors in all.
"""

# %%
best = half_a_row_each

with exercise("11.1"):
    loads, sectors = traffic(best)
    assert (loads, sectors) == (4, 128), f"that takes {loads} loads and {sectors} sectors"

# %% [markdown]
"""
**11.2** Write the layout of a 64 × 8 accumulator in tensor memory. As chapter 8 said, its rows fill
the first 16 lanes of each quarter.
"""

# %%
half_height = TileLayout(S[(64, 8) : (1 @ TLane, 1 @ TCol)])

with exercise("11.2"):
    for row, column in np.ndindex(64, 8):
        place = half_height.apply(row, column, shape=(64, 8))
        wanted = {"TLane": 32 * (row // 16) + row % 16, "TCol": column}
        assert place == wanted, f"element {row, column} is at {place}, and belongs at {wanted}"
