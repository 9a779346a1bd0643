# %% [markdown]
"""
# 4. Data layout: coalescing, banks and swizzles

Chapter 2 counted bytes as though any byte were as cheap as any other. But when a warp executes a
load, its 32 lanes ask for 32 addresses at once, and the cost depends on how those addresses lie.
The same number of bytes can take eight times the traffic in global memory, or 32 times the turns in
shared memory.

## Shapes and strides

Memory is a line, and a matrix is not. A **layout** is the rule that places each element on the
line. The usual rule gives each dimension a **stride**: how far you move for one step along it.

A 32 × 32 matrix stored row after row, or **row-major**, has the strides (32, 1). Element (2, 5) is
at 2 × 32 + 5 × 1 = 69. With the strides (1, 32), the matrix is column-major, and that element is at
162. Warpwright writes a layout as `S[shape : strides]`, and its `apply` method gives an element's
position in memory, under the name `m`.
"""

# %%
import numpy as np
from course import draw, exercise, report, table

import warpwright as ww
from warpwright import lang as T
from warpwright import pictures
from warpwright.layout import ComposeLayout, S, SwizzleMode, TileLayout, mma_shared_layout

row_major = TileLayout(S[(32, 32) : (32, 1)])
column_major = TileLayout(S[(32, 32) : (1, 32)])
assert row_major.apply(2, 5) == {"m": 69}
assert column_major.apply(2, 5) == {"m": 162}

# %% [markdown]
"""
## Global memory comes in sectors

Global memory is read and written in **sectors** of 32 bytes. If a warp's lanes ask for 32
neighbouring float32 values, those 128 bytes lie in 4 sectors, and every byte fetched is wanted. The
access is **coalesced**. If the lanes go down a column instead, each lands in a sector of its own:
32 sectors, of which seven eighths are thrown away.

Transposing a matrix meets this head on, since what is a row on one side is a column on the other.
Here one warp transposes a 32 × 32 tile. A run's `lines` hold the counters of each line of source.
The next section explains bank conflicts.
"""

# %%
Tile = T.Buffer((32, 32), "float32")


@T.prim_func
def transpose_directly(A: Tile, out: Tile):
    T.device_entry()
    lane = T.thread_id([32])
    for i in range(32):
        value = A[i, lane]
        out[lane, i] = value


def costs(kernel):
    """Checks a transpose, and shows what each of its lines costs."""
    a, out = np.arange(1024, dtype="float32").reshape(32, 32), np.empty((32, 32), "float32")
    run = ww.compile(kernel).simulate(a, out)
    assert (out == a.T).all()
    rows = [
        (f"`{line.source}`", line.counters.global_sectors, line.counters.bank_conflicts)
        for line in run.lines
        if line.counters.global_sectors
    ]
    table(["Line", "Sectors", "Bank conflicts"], rows)
    return run.counters


assert costs(transpose_directly).global_sectors == 32 * (4 + 32)

# %% [markdown]
"""
The two lines move the same 4,096 bytes, and the second touches eight times the sectors. The way out
is to turn the corner in shared memory: read rows from global memory, and write rows to it.
"""


# %%
@T.jit
def transpose(A: Tile, out: Tile, layout: T.constexpr):
    T.device_entry()
    lane = T.thread_id([32])
    tile = T.alloc_shared((32, 32), "float32", layout=layout)
    for i in range(32):
        tile[i, lane] = A[i, lane]
    T.cuda.cta_sync()
    for i in range(32):
        out[i, lane] = tile[lane, i]


plain = costs(transpose.specialize(layout=row_major))
assert (plain.global_sectors, plain.bank_conflicts) == (32 * (4 + 4), 32 * 31)

# %% [markdown]
"""
The sectors are as few as they can be. But a new cost has appeared.

## Shared memory comes in banks

Shared memory is built from 32 **banks**, each one **word** of 4 bytes wide. Words are dealt out to
them like cards: word 0 to bank 0, word 31 to bank 31, and word 32 to bank 0 again. In one turn,
each bank can serve one word. Lanes that want the same word share it, but lanes that want
*different* words of one bank must queue. Each extra turn is a **bank conflict**.

A row of our tile covers all 32 banks, and takes one turn. But the elements of a column are 32 words
apart, so they are all in one bank. A column takes 32 turns, 31 more than it should, and 32 columns
make the 992 conflicts above. Here are the first rows, with each element's bank.
"""

# %%
corner = [(0, 8), (0, 32)]
draw("banks-plain", pictures.layout(row_major, (32, 32), region=corner))

# %% [markdown]
"""
## The first cure: padding

Leave one unused word after each row. Element (i, j) is then at 33 × i + j, in bank (i + j) % 32, so
a column goes through all the banks too. The kernel does not change, only its layout.
"""

# %%
padded = TileLayout(S[(32, 32) : (33, 1)])
draw("banks-padded", pictures.layout(padded, (32, 32), region=corner))
assert costs(transpose.specialize(layout=padded)).bank_conflicts == 0

# %% [markdown]
"""
## The second cure: swizzling

Padding wastes a little space. Worse, the copy engine and the tensor cores want tiles without gaps.
So instead of shifting each row, shuffle it, and shuffle every row differently. That is a
**swizzle**.

The shuffle is exclusive or, Python's `^`, which flips those bits of one number that are set in
another. Store element (i, j) in column `j ^ i` of its row. For a fixed i, that only reorders the
row. For a fixed j, every i gives a different column, and so a different bank. On a 4 × 4 tile:

| `j ^ i` | j = 0 | j = 1 | j = 2 | j = 3 |
|---|---|---|---|---|
| **i = 0** | 0 | 1 | 2 | 3 |
| **i = 1** | 1 | 0 | 3 | 2 |
| **i = 2** | 2 | 3 | 0 | 1 |
| **i = 3** | 3 | 2 | 1 | 0 |

No number appears twice in a row or in a column. In the address 32 × i + j, the lowest five bits are
j and the next five are i, so the swizzle flips one group of an address's bits by another.
`ComposeLayout(keep, count, distance, layout)` leaves the lowest `keep` bits alone, and flips the
next `count` by those that are `distance` places higher.
"""

# %%
swizzled = ComposeLayout(0, 5, 5, row_major)
assert swizzled.apply(3, 5, shape=(32, 32)) == {"m": 3 * 32 + (5 ^ 3)}
draw("banks-swizzled", pictures.layout(swizzled, (32, 32), region=corner))
assert costs(transpose.specialize(layout=swizzled)).bank_conflicts == 0

# %% [markdown]
"""
## The swizzle that the hardware knows

The tensor cores read a tile in pieces of 16 bytes, from eight rows at a time. Eight such pieces are
128 bytes, exactly one turn of the banks, provided that no two fall in the same four banks.

Take a tile of 2-byte floats, or float16, with 64 columns. Its rows are 128 bytes long, so stored
plainly, the first piece of every row is in banks 0 to 3, and the read takes eight turns. The
**128-byte swizzle** keeps each piece whole, and stores piece p of row i in place `p ^ (i % 8)`.
`mma_shared_layout` gives that layout; MMA, matrix multiply-accumulate, is what tensor cores do.
"""

# %%
shape = (8, 64)
operand = mma_shared_layout("float16", SwizzleMode.SWIZZLE_128B_ATOM, shape)
draw("banks-operand", pictures.layout(operand, shape, dtype="float16"))
first_banks = [operand.apply(i, 0, shape=shape)["m"] * 2 // 4 % 32 for i in range(8)]
print("the first piece of each row starts in bank", first_banks)
assert first_banks == [0, 4, 8, 12, 16, 20, 24, 28]

# %% [markdown]
"""
There are 64-byte and 32-byte swizzles too, for narrower tiles. The copy engine applies them as it
writes, and the tensor cores undo them as they read, at no cost. All that you must do is tell both
the same thing. In Warpwright you say it once, in the tile's layout.

## Break it

A layout has to give every element a place of its own. With a row stride of 31, the last element of
each row is also the first of the next. Two lanes then write one place, and even within a warp,
nothing but a barrier promises an order. So the checker sees a race, and names the two elements that
share the place. No sync would cure it.
"""

# %%
a, out = np.arange(1024, dtype="float32").reshape(32, 32), np.empty((32, 32), "float32")
overlapping = TileLayout(S[(32, 32) : (31, 1)])
report("data-race", transpose.specialize(layout=overlapping), a, out)

# %% [markdown]
"""
## Exercises

**4.1** Each thread of `negate` takes eight neighbouring elements, as a CPU's thread would. Deal the
elements out differently, so that each access of the warp is coalesced.
"""


# %%
@T.prim_func
def negate(x: T.Buffer((256,), "float32")):
    T.device_entry()
    lane = T.thread_id([32])
    for step in T.serial(8, unroll=False):  # range(8), kept as a loop
        i = lane * 8 + step
        x[i] = -x[i]


with exercise("4.1"):
    x = np.arange(256, dtype="float32")
    sectors = ww.compile(negate).simulate(x).counters.global_sectors
    assert (x == -np.arange(256)).all(), "not every element is negated"
    assert sectors == 64, f"it touches {sectors} sectors, and 64 would do"

# %% [markdown]
"""
**4.2** This tile has 8 columns, so four rows share one turn of the banks, and lanes that go down a
column queue eight deep. Find a swizzle with no conflicts. Which bits of the address choose the
column, and which tell apart the rows that collide?
"""

# %%
narrow = ComposeLayout(0, 3, 3, TileLayout(S[(32, 8) : (8, 1)]))

with exercise("4.2"):
    places = np.array([narrow.apply(element)["m"] for element in range(256)]).reshape(32, 8)
    assert (np.sort(places).ravel() == np.arange(256)).all(), "it must only shuffle each row"
    for j in range(8):
        banks = set(places[:, j] % 32)
        assert len(banks) == 32, f"column {j} lies in only {len(banks)} banks"
