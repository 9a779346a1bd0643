# %% [markdown]
"""
# 1. The GPU, and a first kernel

A **thread** is one run through a program, step by step. A CPU spends its transistors on making a
few threads quick. A GPU spends them on running a quarter of a million at once, each of them slow.
When one has to wait for memory, which takes hundreds of clock cycles, the hardware runs another. To
program a GPU is to divide work among those threads, and to decide where its data sits while they do
it.

You need Python and a little NumPy for this course, and no GPU. Every kernel here runs in
Warpwright's simulator, which executes the instructions that a GPU would, and also watches for
mistakes that a GPU would let pass.

## Who does the work

A **kernel** is a function that many threads run at the same time. The threads come in groups, and
each group matches something in the chip.

| Group | Size | What its members share |
|---|---|---|
| **thread** | 1 | nothing; it has its own variables |
| **warp** | 32 threads, called its **lanes** | one instruction at a time, done by all of them |
| **warpgroup** | 4 warps | the large matrix instructions of chapter 7 |
| **CTA** | up to 1,024 threads | one processor, its fast memory, and a way to wait for each other |
| **grid** | any number of CTAs | the kernel's arguments |

CTA stands for cooperative thread array; CUDA, NVIDIA's own toolkit, calls it a thread block. The
processor that runs one is a streaming multiprocessor, or **SM**. We will meet two generations of
NVIDIA's GPUs: **Hopper**, whose H100 has 132 SMs, and its successor **Blackwell**, whose B200
has 148.

To **launch** a kernel is to ask for a grid. The hardware hands CTAs to SMs as room appears, in no
promised order, and a CTA stays on its SM until it ends.

## A first kernel

To add two vectors of 1,000 numbers, give each thread one element. With 128 threads in a CTA, that
takes 8 CTAs. Thread 5 of CTA 2 takes element 2 × 128 + 5 = 261. There are 1,024 threads in all, so
the last 24 must do nothing.
"""

# %%
import numpy as np
from course import edited, exercise, report

import warpwright as ww
from warpwright import lang as T

Vector = T.Buffer(("n",), "float32")  # an array argument, whose length n each call sets


@T.prim_func
def add(x: Vector, y: Vector, out: Vector):
    n = x.shape[0]
    T.device_entry()
    cta = T.cta_id([T.ceildiv(n, 128)])  # ceildiv divides, and rounds up
    thread = T.thread_id([128])
    i = cta * 128 + thread
    if i < n:
        out[i] = x[i] + y[i]


x = np.arange(1000, dtype="float32")
y = np.ones(1000, dtype="float32")
out = np.empty(1000, dtype="float32")
add(x, y, out)
assert (out == x + y).all()
print(out[:5])

# %% [markdown]
"""
Python never runs the body of `add`. The decorator `@T.prim_func` reads it and translates it for the
GPU.

- What comes before `T.device_entry()` is worked out once for each call, on the CPU, or **host**.
  What comes after is run by every thread on the GPU, or **device**.
- `T.thread_id([128])` does two things. It declares that a CTA has 128 threads, and it tells this
  thread which of them it is. `T.cta_id` does the same for the CTAs of the grid; without it, there
  is one CTA.
- A kernel returns nothing. It writes into an array, or **tensor**, that the caller gives it.

We passed NumPy arrays, so the simulator ran it. Given PyTorch tensors on a GPU, the same call would
launch there.

## Break it

What is `if i < n` for? The course's helper `edited` makes a copy of a kernel with one piece of text
replaced, and `report` runs that copy and prints what the simulator's **checker** finds.
"""

# %%
report("out-of-bounds", edited(add, "if i < n:", "if True:"), x, y, out)

# %% [markdown]
"""
A report says what went wrong, who did it, and at which line. Element 1,000 falls to thread 104 of
CTA 7, and 104 is 3 × 32 + 8: lane 8 of warp 3. On a GPU, that thread would most likely have read
and overwritten whatever lay next to the arrays, and said nothing.

## Where the data lives

![SMs that hold CTAs of warps, above the L2 cache and global memory](figures/gpu.svg)

| Memory | Who sees it | On an H100 | A read takes roughly |
|---|---|---|---|
| **registers** | one thread | 256 KB in each SM; at most 255 of 4 bytes for a thread | no time |
| **shared memory** | one CTA | up to 227 KB in each SM | tens of cycles |
| **L2 cache** | every SM | 50 MB | a few hundred cycles |
| **global memory** | every SM, and the host | 80 GB | many hundreds of cycles |

A kernel's tensors are in global memory, and its variables, such as `i`, are in registers. The L2
cache keeps recently used global memory without being asked. Shared memory is different: it holds
only what the kernel puts there. It is how the threads of a CTA pass data to each other, and how
they avoid fetching the same bytes twice.

## Threads that cooperate

To reverse 64 numbers in place, each thread puts its own in shared memory and takes another's out.
`T.alloc_shared` gives one array for the whole CTA. Thread 0 needs what thread 63 wrote. But they
are in different warps, and warps advance independently. A **barrier** puts them in order: no thread
passes `T.cuda.cta_sync()` until every thread of the CTA has reached it. So it must not be in an
`if` that some of them skip.
"""


# %%
@T.prim_func
def reverse(x: T.Buffer((64,), "float32")):
    T.device_entry()
    me = T.thread_id([64])
    scratch = T.alloc_shared((64,), "float32")
    scratch[me] = x[me]
    T.cuda.cta_sync()
    x[me] = scratch[63 - me]


numbers = np.arange(64, dtype="float32")
reverse(numbers)
assert numbers.tolist() == list(range(63, -1, -1))

# %% [markdown]
"""
Without the barrier, the result depends on which warp happens to be ahead. That is a **race**.
"""

# %%
report("data-race", edited(reverse, "T.cuda.cta_sync()", "pass"), numbers)

# %% [markdown]
"""
On a GPU, a kernel with a race can give the right answer a million times and then a wrong one. The
checker does not wait for bad luck. For every two accesses to one place, of which one writes, it
asks whether anything *forces* one to come first. So a single run finds the race, and shows both of
its sides. (The advice on counts and phases is for chapter 5's barriers. A **seed**, where a report
names one, picks the order in which the simulator runs the warps.)

## A warp moves as one

A warp has one instruction in hand at a time. If an `if` sends some lanes one way and some the
other, the warp **diverges**: it goes down both arms in turn, with part of its lanes switched off.

We can count the cost. `ww.compile` gives the translated kernel, and its `simulate` method runs it
and returns counters. Both kernels below send 64 threads into each arm. In the first, whole warps
go each way. In the second, neighbouring lanes part.
"""


# %%
@T.prim_func
def by_warp(x: T.Buffer((128,), "float32")):
    T.device_entry()
    me = T.thread_id([128])
    if me // 32 % 2 == 0:
        x[me] = T.exp(x[me])
    else:
        x[me] = T.log(x[me])


by_lane = edited(by_warp, "me // 32 % 2", "me % 2")
together, apart = (
    ww.compile(kernel).simulate(np.ones(128, "float32")).counters.instructions
    for kernel in (by_warp, by_lane)
)
print(f"warps that agree: {together} instructions; warps that diverge: {apart}")
assert apart > 1.4 * together

# %% [markdown]
"""
A branch is cheap as long as each warp agrees on it. The fastest kernels lean on that: they give
different warps entirely different jobs.

## What comes next

So far, threads did everything, and used the SM's ordinary arithmetic units. An SM also has
specialists: **tensor cores**, which multiply small matrices, and a copy engine called **TMA**. A
fast kernel's threads mostly give orders to those and wait. The next chapter shows why, and the
rest of Part I shows how.

## Exercises

Edit the cell and run it again, until it says that it is solved. [Solutions](solutions.md) are there
if you want them.

**1.1** `total` adds up 128 numbers in seven rounds. In each, the first half of those that are left
take in the second half. It has a race. Read the report, and add the line that is missing.
"""


# %%
@T.prim_func
def total(x: T.Buffer((128,), "float32"), out: T.Buffer((1,), "float32")):
    T.device_entry()
    me = T.thread_id([128])
    partial = T.alloc_shared((128,), "float32")
    partial[me] = x[me]
    T.cuda.cta_sync()
    half = 64
    while half > 0:
        if me < half:
            partial[me] += partial[me + half]
        half //= 2
    if me == 0:
        out[0] = partial[0]


with exercise("1.1"):
    result = np.zeros(1, "float32")
    total(np.arange(128, dtype="float32"), result)
    assert result[0] == 127 * 128 / 2, "the sum is wrong"

# %% [markdown]
"""
**1.2** `double` has only two CTAs, however long its vector is. Make each thread loop over every
256th element. `for` and `range` work in a kernel as they do in Python.
"""


# %%
@T.prim_func
def double(x: Vector):
    T.device_entry()
    first = T.cta_id([2]) * 128 + T.thread_id([128])
    x[first] *= 2


with exercise("1.2"):
    for length in (1000, 100, 3000):
        ones = np.ones(length, "float32")
        double(ones)
        assert (ones == 2).all(), f"{(ones == 2).sum()} of {length} elements are doubled"
