# %% [markdown]
"""
# 5. mbarriers and phases

`T.cuda.cta_sync()` makes everyone wait for everyone. A pipeline needs something finer. The warp
that produces a tile should say "it is ready" and go straight on to the next, and only the warp that
consumes it should wait. Later, the producer will not even be a thread, but a copy engine.

The tool for this is the **mbarrier**, eight bytes of shared memory that separate *arriving* from
*waiting*. Every fast kernel in this course is held together by them, and most of the ways in which
such a kernel can hang come from them.

## A counter that starts over

An mbarrier is set up with a number of arrivals to expect. Each arrival counts one down. At zero,
the barrier's current **phase** is complete, and in the same instant the next phase begins with a
full count. For a barrier that expects 2:

| Event | Still expected | Current phase |
|---|---|---|
| `init(2)` | 2 | 0 |
| `arrive` | 1 | 0 |
| `arrive` | 2 again | 1 |
| `arrive` | 1 | 1 |
| `arrive` | 2 again | 2 |

Arriving never blocks. Waiting does not count as arriving, so any number of threads may wait. And
whatever a thread wrote before it arrived can be seen by those whose wait then passes.

## One handoff

`with T.role(name):` gives its body to a warp of its own. Roles run side by side, and together they
make up the CTA. Here all 32 lanes of one warp write and arrive, while the other warp waits for
phase 0.
"""

# %%
import numpy as np
from course import edited, exercise, report, timeline

from warpwright import lang as T
from warpwright.pipeline import Ring, Warps


@T.prim_func
def hand_over(out: T.Buffer((32,), "int32")):
    T.device_entry()
    box = T.alloc_shared((32,), "int32")
    full = T.alloc_shared((1,), "uint64")
    if T.thread_id() == 0:  # with no size, since the roles decide that
        T.ptx.mbarrier.init(full.data, 32)  # `.data` is a buffer's address
    T.cuda.cta_sync()  # nobody may use the barrier before it is set up

    with T.role("producer") as producer:
        box[producer.thread] = producer.thread**2
        T.ptx.mbarrier.arrive(full.data)

    with T.role("consumer") as consumer:
        T.ptx.mbarrier.try_wait(full.data, 0)
        out[consumer.thread] = box[31 - consumer.thread]


squares = np.empty(32, "int32")
hand_over(squares)
assert squares.tolist() == [i**2 for i in range(31, -1, -1)]

# %% [markdown]
"""
`T.ptx` holds single instructions of **PTX**, the GPU's assembly language, under their own names.
Despite its name, `try_wait` here keeps trying until it succeeds.

The count has to be exact. Expect one arrival too many, and the phase never completes. A GPU would
hang in silence. The simulator sees that no warp can move, and says what each is waiting for.
"""

# %%
report("deadlock", edited(hand_over, "full.data, 32)", "full.data, 33)"), squares)

# %% [markdown]
"""
## Only the parity is kept

To send many messages through the same box, use one phase for each. There is a catch: the hardware
does not keep the phase's number, only whether it is even or odd. `try_wait(barrier, p)` means "wait
while the current phase has parity p". So to wait for the end of phase n, pass `n % 2`.

That works only if a waiter is never far from the barrier. Were the producer to complete two phases
while the consumer looked away, the parity would be back where it was, and the consumer would wait
for something that had already happened. The producer must be held back anyway, or it would
overwrite a message that has not been read. So a second barrier, `empty`, runs the other way.

| Message | The producer waits on `empty` for | The consumer waits on `full` for |
|---|---|---|
| 0 | nothing; parity 1 | phase 0; parity 0 |
| 1 | phase 0; parity 0 | phase 1; parity 1 |
| 2 | phase 1; parity 1 | phase 2; parity 0 |

The first row hides a neat trick. A new barrier is in phase 0, so a wait on parity 1 passes at once,
as though a phase −1 had just ended. The producer needs no special case for its first turn.

## A ring

With one box, the two warps take turns, and we have gained nothing. With several, the producer can
run ahead. The boxes are called **stages**, and they are used in a circle, or **ring**. Each has its
own `full` and `empty`. Message i goes in stage `i % STAGES`, on lap `i // STAGES`, and the lap is
the phase.
"""

# %%
STAGES = 2
Rows = T.Buffer(("rows", 32), "float32")
Row = T.Buffer((32,), "float32")


@T.prim_func
def column_sums(A: Rows, out: Row):
    T.device_entry()
    boxes = T.alloc_shared((STAGES, 32), "float32")
    full = T.alloc_shared((STAGES,), "uint64")
    empty = T.alloc_shared((STAGES,), "uint64")
    if T.thread_id() == 0:
        for stage in range(STAGES):
            T.ptx.mbarrier.init(full.ptr_to([stage]), 32)  # `.ptr_to` is an element's address
            T.ptx.mbarrier.init(empty.ptr_to([stage]), 32)
    T.cuda.cta_sync()

    with T.role("loader") as loader:
        for i in range(A.shape[0]):
            stage, lap = i % STAGES, i // STAGES
            T.ptx.mbarrier.try_wait(empty.ptr_to([stage]), (lap - 1) % 2)
            boxes[stage, loader.thread] = A[i, loader.thread]
            T.ptx.mbarrier.arrive(full.ptr_to([stage]))

    with T.role("adder") as adder:
        total = 0.0
        for i in range(A.shape[0]):
            stage, lap = i % STAGES, i // STAGES
            T.ptx.mbarrier.try_wait(full.ptr_to([stage]), lap % 2)
            total += boxes[stage, adder.thread]
            T.ptx.mbarrier.arrive(empty.ptr_to([stage]))
        out[adder.thread] = total


a, sums = np.arange(6 * 32, dtype="float32").reshape(6, 32), np.empty(32, "float32")
column_sums(a, sums)
assert (sums == a.sum(0)).all()

# %% [markdown]
"""
The simulator can draw a run. Each role has a row, and its waits are marked with the barrier that
they are for. The picture shows the *order* of events, and not how long they would take.
"""

# %%
timeline("ring", column_sums, a, sums)

# %% [markdown]
"""
## Break it

There are two classic ways to get a parity wrong. If the producer starts on the consumer's parity,
each waits for the other to go first.
"""

# %%
report("deadlock", edited(column_sums, "(lap - 1) % 2", "lap % 2"), a, sums)

# %% [markdown]
"""
If the consumer never flips its parity, the first lap goes well. On the second, its wait is
satisfied by the *first* lap's phase, so nothing holds it back any more. It reads a stage that may
not have been refilled, and hands it back too soon. The checker keeps whole phase numbers, which the
hardware does not, so it can tell.
"""

# %%
stuck_parity = edited(column_sums, "[stage]), lap % 2)", "[stage]), 0)")
report("barrier-overrun", stuck_parity, a, sums)

# %% [markdown]
"""
A test with two rows would never have reached the second lap. Always test a ring with enough work to
go round it at least twice.

## The same, without the arithmetic

Stages, laps and counts are the same in every ring, so `Ring` keeps them for you. It takes its
barriers from a `T.SMEMPool`, which hands out a kernel's shared memory in order. `Warps(1)` tells it
that one warp is on each side. `with ring.fill()` and `with ring.drain()` wait on the way in, and
arrive on the way out.
"""


# %%
@T.prim_func
def column_sums_by_ring(A: Rows, out: Row):
    T.device_entry()
    pool = T.SMEMPool()
    boxes = pool.alloc((STAGES, 32), "float32")
    ring = Ring(pool, STAGES, filled_by=Warps(1), drained_by=Warps(1))
    T.cuda.cta_sync()

    with T.role("loader") as loader:
        for i in range(A.shape[0]):
            with ring.fill() as slot:
                boxes[slot.stage, loader.thread] = A[i, loader.thread]

    with T.role("adder") as adder:
        total = 0.0
        for _ in range(A.shape[0]):
            with ring.drain() as slot:
                total += boxes[slot.stage, adder.thread]
        out[adder.thread] = total


sums[:] = np.nan
column_sums_by_ring(a, sums)
assert (sums == a.sum(0)).all()

# %% [markdown]
"""
## Exercises

**5.1** Two warps now produce, and the consumer's wait passes too soon. Mend it.
"""


# %%
@T.prim_func
def gather(out: T.Buffer((32,), "int32")):
    T.device_entry()
    box = T.alloc_shared((64,), "int32")
    full = T.alloc_shared((1,), "uint64")
    if T.thread_id() == 0:
        T.ptx.mbarrier.init(full.data, 32)
    T.cuda.cta_sync()

    with T.role("producers", warps=2) as producers:
        box[producers.thread] = producers.thread
        T.ptx.mbarrier.arrive(full.data)

    with T.role("consumer") as consumer:
        T.ptx.mbarrier.try_wait(full.data, 0)
        out[consumer.thread] = box[consumer.thread] + box[consumer.thread + 32]


with exercise("5.1"):
    pairs = np.empty(32, "int32")
    gather(pairs)
    assert (pairs == 2 * np.arange(32) + 32).all(), "the sums are wrong"

# %% [markdown]
"""
**5.2** In a ring of three stages, which stage does message 10 use, and which parities do its
producer and its consumer wait on? The check plays the ring's first ten messages to see.
"""

# %%
stage, producer_parity, consumer_parity = 0, 0, 0

with exercise("5.2"):
    phases = [0, 0, 0]  # of each stage's two barriers, once a message has been sent and read
    for message in range(10):
        phases[message % 3] += 1
    assert phases[stage] == min(phases) < phases[stage - 1], "another stage is next"
    assert producer_parity == 1 - phases[stage] % 2, "the producer would block on a free stage"
    assert consumer_parity == phases[stage] % 2, "the consumer would not wait for the message"
