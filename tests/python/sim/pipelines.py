"""A correct warp-specialised GEMM for each target, in PTX, for tests to break.

A loader warp fills a ring of two stages by TMA. Warps 0 to 3 multiply on Hopper; on Blackwell
warp 5 does. Warps 0 to 3 then store the result in two halves, through one staging buffer.
"""

import numpy as np
from handwritten import kernel, registers
from samples import small_integers

import warpwright as ww

STEPS = 6
N = 16
ROWS = {"sm_90a": 64, "sm_100a": 128}

# Offsets in shared memory. Stage s of A is at 16384 s, and of B at B_TILES + 16384 s.
B_TILES, STAGING, FULL, EMPTY, DONE, TMEM_SLOT = 32768, 57344, 61440, 61456, 61472, 61480

# %r0 counts the steps. This gives the parity in %r2, and the stage's barriers and tiles from %r3
# and %r4.
STAGE = """and.b32 %r1, %r0, 1; bfe.u32 %r2, %r0, 1, 1;
    SHARED(%r3, %r1, 8); SHARED(%r4, %r1, 16384);"""
LOAD = "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"


def set_up(consumers):
    return f"""
    @!%first bra initialised;
    mbarrier.init.shared.b64 [%smem + {FULL}], 1;
    mbarrier.init.shared.b64 [%smem + {FULL + 8}], 1;
    mbarrier.init.shared.b64 [%smem + {EMPTY}], {consumers}; // consumers
    mbarrier.init.shared.b64 [%smem + {EMPTY + 8}], {consumers}; // consumers
    mbarrier.init.shared.b64 [%smem + {DONE}], 1;
    initialised:
    bar.sync 0; // set up
    mov.b32 %r0, 0;
    setp.lt.u32 %p0, %warp, 4; @%p0 bra warpgroup;
    setp.eq.u32 %p0, %warp, 5; @%p0 bra warp5;
    """


def loader(rows):
    return f"""
    @!%leader bra end;
    load: {STAGE}
    xor.b32 %r2, %r2, 1; // a fresh stage is empty
    WAIT(%r3 + {EMPTY}, %r2); // for the stage to be free
    mbarrier.arrive.expect_tx.shared.b64 _, [%r3 + {FULL}], {(rows + N) * 128}; // both tiles
    shl.b32 %r5, %r0, 6;
    {LOAD} [%r4], [%map0, {{%r5, 0}}], [%r3 + {FULL}];
    {LOAD} [%r4 + {B_TILES}], [%map1, {{%r5, 0}}], [%r3 + {FULL}];
    add.u32 %r0, %r0, 1;
    setp.lt.u32 %p0, %r0, {STEPS}; // loads
    @%p0 bra load;
    bra end;
    """


def multiply(version_bits, instruction):
    """Waits for a stage, and runs the instruction four times along K."""
    describe = f"""shr.u32 %r5, %r4, 4; cvt.u64.u32 %d1, %r5;
    add.u64 %d1, %d1, {0x4000004000010000 | version_bits:#x}; add.u64 %d2, %d1, {B_TILES >> 4};
    setp.ne.u32 %p1, %r0, 0; // the first MMA overwrites
    """
    along_k = f"{instruction}\nadd.u64 %d1, %d1, 2; add.u64 %d2, %d2, 2; setp.eq.u32 %p1, 0, 0;\n"
    return f"multiply: {STAGE}\nWAIT(%r3 + {FULL}, %r2); // for the tiles\n", describe + along_k * 4


NEXT_STEP = f"""add.u32 %r0, %r0, 1;
    setp.lt.u32 %p0, %r0, {STEPS}; // multiplications
    @%p0 bra multiply;"""


def store_half(half, writes):
    return f"""
    {writes}
    fence.proxy.async; // the staging buffer
    bar.sync 1, 128;
    @%first cp.async.bulk.tensor.2d.global.shared::cta.bulk_group
        [%map2, {{{8 * half}, 0}}], [%smem + {STAGING}];
    @%first cp.async.bulk.commit_group;
    @%first cp.async.bulk.wait_group.read 0; // half {half}
    bar.sync 1, 128;
    """


def hopper():
    wait, mmas = multiply(
        0,
        f"wgmma.mma_async.sync.aligned.m64n16k16.f32.f16.f16 {registers(16, 8)}, %d1, %d2, %p1,"
        " 1, 1, 0, 0;",
    )
    rows = "SHARED(%r6, %warp, 512); mad.lo.u32 %r6, %lane, 8, %r6;"
    halves = [
        store_half(
            half,
            f"""st.shared.v2.b32 [%r6 + {STAGING}], {registers(16 + 4 * half, 2)};
            st.shared.v2.b32 [%r6 + {STAGING + 256}], {registers(18 + 4 * half, 2)};""",
        )
        for half in (0, 1)
    ]
    return f"""{set_up(consumers=4)} {loader(64)}
    warpgroup: {wait}
    wgmma.fence.sync.aligned;
    {mmas}
    wgmma.commit_group.sync.aligned;
    wgmma.wait_group.sync.aligned 0;
    @%leader mbarrier.arrive.shared.b64 _, [%r3 + {EMPTY}];
    {NEXT_STEP}
    {rows} {"".join(halves)}
    warp5: end:
    """


COMMIT = "tcgen05.commit.cta_group::1.mbarrier::arrive::one.shared::cluster.b64"
FREE = "tcgen05.dealloc.cta_group::1.sync.aligned.b32 %r7, 32;"


def blackwell():
    wait, mmas = multiply(
        1 << 46, "@%leader tcgen05.mma.cta_group::1.kind::f16 [%r7], %d1, %d2, 0x08040010, %p1;"
    )
    halves = [
        store_half(
            half,
            f"""st.shared.v4.b32 [%r6 + {STAGING}], {registers(16 + 8 * half, 4)};
            st.shared.v4.b32 [%r6 + {STAGING + 16}], {registers(20 + 8 * half, 4)};""",
        )
        for half in (0, 1)
    ]
    return f"""
    setp.eq.u32 %p5, %warp, 5; // allocates
    @%p5 tcgen05.alloc.cta_group::1.sync.aligned.shared::cta.b32 [%smem + {TMEM_SLOT}], 32;
    {set_up(consumers=1)} {loader(128)}
    warp5: ld.shared.b32 %r7, [%smem + {TMEM_SLOT}];
    {wait} {mmas}
    @%leader {COMMIT} [%r3 + {EMPTY}];
    {NEXT_STEP}
    @%leader {COMMIT} [%smem + {DONE}];
    bra end;

    warpgroup: ld.shared.b32 %r7, [%smem + {TMEM_SLOT}];
    WAIT(%smem + {DONE}, 0);
    tcgen05.fence::after_thread_sync;
    mad.lo.u32 %r8, %warp, 0x200000, %r7;
    tcgen05.ld.sync.aligned.32x32b.x16.b32 {registers(16, 16)}, [%r8];
    tcgen05.wait::ld.sync.aligned;
    SHARED(%r6, %t, 32); {"".join(halves)}

    end: bar.sync 0; // all are done
    @%p5 {FREE}
    """


def gemm(target, *edits):
    """The kernel, with each (old, new) pair of texts exchanged."""
    body = {"sm_90a": hopper, "sm_100a": blackwell}[target]()
    for old, new in edits:
        assert old in body
        body = body.replace(old, new)
    rows = ROWS[target]
    return kernel(
        body,
        {"a": "float16[M, K]", "b": "float16[N, K]", "c": "float32[M, N]"},
        maps=[
            ww.TensorMap("a", (rows, 64), 128),
            ww.TensorMap("b", (N, 64), 128),
            ww.TensorMap("c", (rows, 8)),
        ],
        outputs=["c"],
        threads=192,
        target=target,
    )


def operands(target):
    a = small_integers((ROWS[target], 64 * STEPS), "float16")
    b = small_integers((N, 64 * STEPS), "float16", seed=1)
    return a, b, np.full((len(a), N), np.nan, np.float32)
