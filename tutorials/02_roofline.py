# %% [markdown]
"""
# 2. What makes a kernel fast

Before making a kernel faster, find out how fast it could possibly be. Two counts, which fit on the
back of an envelope, give the answer. They also tell you which kind of work is worth doing.

## Two limits

A kernel does arithmetic, which we count in floating-point operations, or **FLOPs**. It also moves
bytes between global memory and the SMs. The GPU has a top speed for each. In round numbers, NVIDIA
gives these for an H100:

| | Top speed |
|---|---|
| 16-bit matrix products, on the tensor cores | 990 × 10¹² FLOPs a second, or 990 TFLOP/s |
| float32 arithmetic, by ordinary threads | 67 TFLOP/s |
| global memory | 3.35 × 10¹² bytes a second, or 3.35 TB/s |

Computing and moving can go on at the same time, so at best a kernel takes as long as the slower of
the two. Which one that is depends on a single ratio, the kernel's **arithmetic intensity**: FLOPs
for each byte moved. The two take equally long at 990 / 3.35, about 296 FLOPs a byte. Below that a
kernel is **memory-bound**, and above it **compute-bound**.

Plot the best possible speed against intensity, and it climbs along a slope and then goes flat. That
shape is called the **roofline**.

![The roofline of an H100](figures/roofline.svg)

## Some kernels under the roof

The kernel that matters most in machine learning is the matrix product, or **GEMM** (general matrix
multiply). An M × K matrix times a K × N one takes a multiply and an add for each of M × N × K
terms. At the least, it reads both matrices and writes the M × N result, at 2 bytes for each number.
The table gives sizes as M × N × K.
"""

# %%
import numpy as np
from course import edited, exercise, small_integers, table

import warpwright as ww
from warpwright import lang as T

FLOPS_A_SECOND = 990e12
BYTES_A_SECOND = 3.35e12


def gemm_work(m, n, k):
    return 2 * m * n * k, 2 * (m * k + k * n + m * n)


def best_case(flops, moved):
    computing, moving = flops / FLOPS_A_SECOND, moved / BYTES_A_SECOND
    limit = "compute" if computing > moving else "memory"
    return f"{flops / moved:.1f}", limit, f"{max(computing, moving) * 1e6:.0f}"


work = {
    "add two vectors of 4096 × 4096": (4096**2, 3 * 2 * 4096**2),
    "GEMM, 1 × 4096 × 4096": gemm_work(1, 4096, 4096),
    "GEMM, 64 × 4096 × 4096": gemm_work(64, 4096, 4096),
    "GEMM, 4096 × 4096 × 4096": gemm_work(4096, 4096, 4096),
}
table(
    ["Kernel", "FLOPs a byte", "Bound by", "At best, µs"],
    [(name, *best_case(*counts)) for name, counts in work.items()],
)

# %% [markdown]
"""
Look at the two middle rows. With 64 times the arithmetic, the second takes hardly any longer,
because both spend their time reading the same large matrix. That is why a model's server answers
many users at once, with a row for each: a **batch**.

## When memory is the limit: move less

No cleverness with arithmetic helps a memory-bound kernel. Moving fewer bytes does. Suppose that we
want `max(x + y, 0)`. Two kernels would write the sum to global memory and read it straight back.
One **fused** kernel keeps it in a register.

The simulator gives no timings, but it counts every byte. `with ww.record() as runs` collects the
counts of each kernel that runs inside it. For input we take the course's `small_integers`: random
whole numbers, whose sums never round.
"""

# %%
Vector = T.Buffer((1024,), "float32")


@T.prim_func
def add(x: Vector, y: Vector, out: Vector):
    T.device_entry()
    i = T.thread_id([1024])
    out[i] = x[i] + y[i]


@T.prim_func
def clip(x: Vector):
    T.device_entry()
    i = T.thread_id([1024])
    x[i] = T.max(x[i], 0.0)


add_and_clip = edited(add, "x[i] + y[i]", "T.max(x[i] + y[i], 0.0)")


def bytes_moved(runs):
    return sum(run.counters.global_bytes_read + run.counters.global_bytes_written for run in runs)


x, y, out = (small_integers(1024, dtype="float32") for _ in range(3))
with ww.record() as separate:
    add(x, y, out)
    clip(out)
with ww.record() as fused:
    add_and_clip(x, y, out)

assert (out == np.maximum(x + y, 0)).all()
assert bytes_moved(fused) * 5 == bytes_moved(separate) * 3
print(f"two kernels move {bytes_moved(separate):,} bytes, and one {bytes_moved(fused):,}")

# %% [markdown]
"""
Five trips have become three. The other way to move less is to use smaller numbers, which is why
models have gone from 32 bits to 16, 8 and even 4.

## When it should not be: reuse

The table said that a large GEMM is compute-bound. But it assumed that each input is read only once.
The obvious kernel gives each thread one element of the result, and has it read a whole row and a
whole column. That is two numbers read for every two FLOPs, however large the matrices are.

The cure is to work in **tiles**. A CTA takes a 16 × 16 tile of the result. It copies a 16 × 16 tile
of each input to shared memory, where each number is then used by 16 threads, and moves on along K.

Three new things appear below. Ids can have two dimensions, of which the first changes fastest. A
`@T.jit` kernel has `T.constexpr` parameters, which are fixed when it is compiled, so they can
decide sizes; `specialize` sets them. And `@` is NumPy's matrix product, with which we check.
"""

# %%
SIZE = 64
Matrix = T.Buffer((SIZE, SIZE), "float32")


@T.jit
def matmul(A: Matrix, B: Matrix, D: Matrix, tile: T.constexpr):
    T.device_entry()
    across, down = T.cta_id([SIZE // tile, SIZE // tile])
    j, i = T.thread_id([tile, tile])
    row, column = down * tile + i, across * tile + j
    a = T.alloc_shared((tile, tile), "float32")
    b = T.alloc_shared((tile, tile), "float32")
    total = 0.0
    for start in range(0, SIZE, tile):
        a[i, j] = A[row, start + j]
        b[i, j] = B[start + i, column]
        T.cuda.cta_sync()  # the tiles are whole
        for k in range(tile):
            total += a[i, k] * b[k, j]
        T.cuda.cta_sync()  # everyone has finished with them
    D[row, column] = total


a, b, d = (small_integers(SIZE, SIZE, dtype="float32") for _ in range(3))
rows = []
for tile in (4, 8, 16, 32):
    read = ww.compile(matmul.specialize(tile=tile)).simulate(a, b, d).counters.global_bytes_read
    assert (d == a @ b).all()
    assert 2 * SIZE**3 / read == tile / 4
    rows.append((f"{tile} × {tile}", read, 2 * SIZE**3 / read))
table(["Tile", "Bytes read", "FLOPs a byte"], rows)

# %% [markdown]
"""
Double the tile's side, and intensity doubles. In general, each step along K costs an m × n tile
m + n numbers and earns it 2 × m × n FLOPs. With 2-byte numbers, that is m × n / (m + n) FLOPs a
byte: 64 for a tile of 128 × 128, and 85 for one of 128 × 256.

Those are about the largest tiles that an SM can hold, and they are still short of 296. The L2 cache
makes up the rest. CTAs that run at the same time need many of the same inputs, so most of their
reads never reach global memory.

## Waiting is the third limit

The roofline assumes that computing and moving overlap. Our `matmul` takes turns: it loads, waits,
computes, and waits again. And a load takes long. If a byte needs 600 ns to arrive, then keeping up
3.35 TB/s means having 2 MB on the way at every moment, or 15 KB for each SM.

There are two ways to have that much on the way.

- **More CTAs on each SM**, so that some compute while others wait. How many fit, the kernel's
  **occupancy**, depends on the registers and shared memory that each takes. This suits small,
  memory-bound kernels.
- **Asking ahead**, so that one CTA loads its next tiles while it computes on these. That is a
  **pipeline**. It suits kernels whose tiles fill the SM, and most of this course is about it.

## The recipe

1. Count FLOPs and bytes, and work out the best case.
2. If memory is the limit, move less: fuse, and use smaller types. Then waste none of what you move
   (chapter 4).
3. If compute is the limit, use the tensor cores (chapter 7), with tiles large enough to feed them.
4. Overlap everything else with the unit that is the limit (chapters 5 and 6).
5. Measure, compare with the best case, and stop when you are close.

## Exercises

**2.1** A model multiplies `batch` rows by an 8192 × 8192 matrix. Find the smallest batch for which
an H100 is compute-bound. Is it above or below 296, and why?
"""

# %%
batch = 1

with exercise("2.1"):
    limits = [best_case(*gemm_work(rows, 8192, 8192))[1] for rows in (batch - 1, batch)]
    assert limits == ["memory", "compute"], f"that batch and the one before are bound by {limits}"

# %% [markdown]
"""
**2.2** `smooth` averages each element with the two after it, and so reads nearly every one three
times. Have it read each once, through shared memory.
"""


# %%
@T.prim_func
def smooth(x: Vector, out: T.Buffer((1022,), "float32")):
    T.device_entry()
    i = T.thread_id([1024])
    if i < 1022:
        out[i] = (x[i] + x[i + 1] + x[i + 2]) / 3


with exercise("2.2"):
    means = np.empty(1022, "float32")
    read = ww.compile(smooth).simulate(x, means).counters.global_bytes_read
    assert np.allclose(means, (x[:-2] + x[1:-1] + x[2:]) / 3), "the averages are wrong"
    assert read == x.nbytes, f"it reads {read:,} bytes, and x has {x.nbytes:,}"
