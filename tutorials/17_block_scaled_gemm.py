# %% [markdown]
"""
# 17. Eight bits and four: block-scaled GEMM

Halve the size of the numbers, and both roofs rise: half the bytes to move, and twice the rate on
the tensor cores. Hopper multiplies 8-bit floats, and Blackwell 4-bit ones. The trouble is how
little such a number can say.

| Type | Exponent and mantissa bits | Largest | Smallest above zero |
|---|---|---|---|
| float16 | 5 and 10 | 65,504 | 6 × 10⁻⁸ |
| fp8, as **e4m3** | 4 and 3 | 448 | 0.002 |
| fp4, as **e2m1** | 2 and 1 | 6 | 0.5 |

All that fp4 has is 0, 0.5, 1, 1.5, 2, 3, 4 and 6, and their negatives.

## A scale for each block

To fit real data in that, divide it by a **scale** first, chosen so that its largest value lands on
6. That is **quantising**. The block (0.1, −0.4, 0.75, 1.2) gets the scale 0.2, becomes (0.5, −2,
3.75, 6), and is stored as (0.5, −2, 4, 6).

But anything under a twenty-fourth of the largest value becomes zero, and the matrices that pass
between a model's layers have a few values that are far larger than the rest. With one scale for the
matrix, those wipe out everything else. With a scale for every few numbers, they harm only their
neighbours.
"""

# %%
import ml_dtypes
import numpy as np
from course import draw, exercise, source, table

import warpwright as ww
from warpwright import ops, pictures
from warpwright.kernels.gemm import block_scaled
from warpwright.layout import scale_tmem_layout

random = np.random.default_rng(0)
x = random.standard_normal((256, 256)).astype("float32")
x[random.random(x.shape) < 0.001] *= 50


def through_fp4(x, block):
    blocks = x.reshape(-1, block)
    scales = np.abs(blocks).max(1, keepdims=True) / 6
    stored = (blocks / scales).astype(ml_dtypes.float4_e2m1fn)
    return (stored.astype("float32") * scales).reshape(x.shape)


def error(result, exact):
    return np.linalg.norm(result - exact) / np.linalg.norm(exact)


errors = {block: error(through_fp4(x, block), x) for block in (x.size, 256, 32, 16)}
table(["Values for each scale", "Error"], [(block, f"{e:.0%}") for block, e in errors.items()])
assert errors[16] < errors[32] < errors[256] < errors[x.size]

# %% [markdown]
"""
The standard formats are points on that line, with scales that are themselves a single byte. MX
stands for microscaling, and NV for NVIDIA.

| Format | Data | Block | Scale | Bits for each value |
|---|---|---|---|---|
| MXFP8 | fp8 | 32 | a power of two | 8.25 |
| MXFP4 | fp4 | 32 | a power of two | 4.25 |
| NVFP4 | fp4 | 16 | an fp8, times one float32 for the matrix | 4.5 |

## Where the scales go in a product

A scale for a whole row of A factors out of the sum over K, so it can wait for the epilogue. A scale
for each block *along K* cannot. Every block's partial product has its own factor, which must be
applied before it joins the others:

```text
D[i, j] = the sum over blocks b of  scale_a[i, b] × scale_b[j, b] × (A[i, block b] · B[j, block b])
```

Hopper's tensor cores know nothing of this. Its kernel stops every 128 of K, and has the threads
multiply that step's product into a second accumulator. Blackwell's do it themselves: an MMA takes
two more operands, the scales of A and of B.

`ops.quantize` and `ops.scaled_matmul` are both kernels, and both run here in the simulator.
"""

# %%
w = random.standard_normal((256, 256)).astype("float32")


def product(format, x=x, **options):
    a, scale_a = ops.quantize(x, format, **options)
    b, scale_b = ops.quantize(w.T, format, axis=0, **options)
    with ww.record() as runs:
        d = ops.scaled_matmul(a, b, scale_a, scale_b, format, out_dtype="float32")
    return error(d, x @ w.T), runs[-1].counters.global_bytes_read


results = {format: product(format) for format in ("mxfp8", "mxfp4", "nvfp4")}
table(
    ["Format", "Error of the product", "Bytes read"],
    [(format, f"{e:.1%}", read) for format, (e, read) in results.items()],
)
assert results["mxfp8"][0] < results["nvfp4"][0] < results["mxfp4"][0]

# %% [markdown]
"""
NVFP4 beats MXFP4 twice over: its blocks are smaller, and its scales need not be powers of two.

## The scales' journey

The tensor cores read scales from tensor memory, and in a particular arrangement. The scales of row
r are in lane `r % 32`, in column `r // 32`, with four of them packed in the cell. And that is
repeated in all four quarters, which is what chapter 11's replicas were for.
"""

# %%
layout = scale_tmem_layout((128, 4))
print(layout)
assert layout.apply(70, 1, shape=(128, 4)) == {"TLane": 70 % 32, "TCol": 4 * (70 // 32) + 1}

# %% [markdown]
"""
(`TCol` counts elements, which are bytes here.) One instruction, `tcgen05.cp`, copies 512 bytes from
shared memory into that arrangement, provided that they are in the matching order. So the scales are
kept in that order all along, from the quantiser on. That is the "blocked" layout that cuBLAS and
PyTorch also ask for.

The kernel is then chapter 15's, with passengers. Each stage carries its scales, which TMA counts on
the same barrier. The thread that multiplies first moves them on to tensor memory, and then gives
each MMA its part of them as `SFA` and `SFB`.
"""

# %%
source(block_scaled.BlockScaledMainLoop.multiply)

# %% [markdown]
"""
There is a snag. Two accumulators of 256 columns fill tensor memory, and now the scales need room
too. The kernel lets its two accumulators *overlap*, by 64 columns. The epilogue reads that part
first, and the next tile's MMAs start as soon as it has. So `totals` has 2 × 256 − 64 columns in the
map, and the scales follow it.
"""

# %%
draw("block-scaled-memory", pictures.memory(ww.compile(block_scaled.gemm)))

# %% [markdown]
"""
[Low precision](../docs/low-precision.md) has every format, and Hopper's too.

## Exercises

**17.1** By default, an MX scale is rounded *down* to a power of two, as the format's specification
says. A block's largest value can then land above 448, and be clipped. For this matrix, that is most
of the error. Find the option of [`ops.quantize`](../docs/ops.md#quantize) that avoids it.
"""

# %%
options = {}

with exercise("17.1"):
    just_under_two = np.full((256, 256), 1.99, "float32")
    wrong_by, _ = product("mxfp8", just_under_two, **options)
    assert wrong_by < 0.04, f"the error is {wrong_by:.1%}"

# %% [markdown]
"""
**17.2** Write the rule that puts scale s of row r among those 512 bytes. The copy takes 16 bytes
for each lane, in order.
"""


# %%
def position(r, s):
    return 4 * r + s


with exercise("17.2"):
    for r, s in np.ndindex(128, 4):
        place = layout.apply(r, s, shape=(128, 4))
        assert position(r, s) == 16 * place["TLane"] + place["TCol"], f"row {r} is misplaced"
