"""Races between lanes, warps, CTAs and clusters. Each kernel is clean once it is repaired."""

import numpy as np
import pytest
from handwritten import kernel
from samples import SEEDS, assert_no


# Thread t writes word t, and reads word t ^ distance.
def exchange(distance):
    return f"""SHARED(%r0, %t, 4); st.shared.b32 [%r0], %t;
    REPAIR
    xor.b32 %r1, %t, {distance}; SHARED(%r1, %r1, 4); ld.shared.b32 %r2, [%r1];"""


ZERO_FIRST = "SHARED(%r0, %t, 4); st.shared.b32 [%r0], -1; bar.sync 0;"
BARRIER = "%smem + 4096"
PEER = "xor.b32 %r5, %rank, 1; mapa.shared::cluster.u32 %r6, %smem, %r5;"
PAIR = {"grid": 2, "cluster": 2}


def barrier(count):
    return f"@%first mbarrier.init.shared.b64 [{BARRIER}], {count}; bar.sync 0;"


def message_passing(publish, observe):
    """CTA 1 writes x[1] and raises the flag x[0]; CTA 0 spins on the flag, then reads x[1]."""
    return f"""setp.eq.u32 %p0, %cta, 0; @%p0 bra consume;
    st.global.b32 [%x + 4], 7; {publish} exit;
    consume: {observe[0]} setp.eq.u32 %p0, %r0, 0; @%p0 bra consume; {observe[1]}
    ld.global.b32 %r1, [%x + 4]; st.global.b32 [%x + 8], %r1;"""


RELEASE, ACQUIRE = "st.release.gpu.global.b32 [%x], 1;", "ld.acquire.gpu.global.b32 %r0, [%x];"
TWO = {"grid": 2, "threads": 1}

# The body, what stands for REPAIR in the faulty and in the repaired kernel, the finding, options.
CASES = {
    "a load whose value another warp goes on to store": (
        "ld.global.b32 %r0, [%x]; add.u32 %r1, %r0, 1; @%first st.global.b32 [%x], %r1; REPAIR",
        "setp.eq.u32 %p0, %t, 32; @%p0 st.global.b32 [%x + 4], %r0;",
        "setp.eq.u32 %p0, %t, 0; @%p0 st.global.b32 [%x + 4], %r0;",
        "data-race",
        {"threads": 64},
    ),
    "lanes that store one sum, each with its own rounding": (
        """cvt.rn.f32.u32 %r0, %t; mul.rn.f32 %r1, %r0, 0.1;
        shfl.sync.bfly.b32 %r2, %r1, REPAIR, 31, -1;
        fma.rn.f32 %r3, %r0, 0.1, %r2; and.b32 %r4, %t, 15; SHARED(%r5, %r4, 4);
        st.shared.b32 [%r5], %r3;""",
        "8",
        "16",
        "data-race",
        {"threads": 32},
    ),
    "another warp's store": (
        ZERO_FIRST + exchange(32),
        "",
        "bar.sync 0;",
        "data-race",
        {"threads": 64},
    ),
    "another warp's store, after only a warp sync": (
        ZERO_FIRST + exchange(32),
        "bar.warp.sync -1;",
        "bar.sync 0;",
        "data-race",
        {"threads": 64},
    ),
    "another lane's store": (ZERO_FIRST + exchange(1), "", "bar.warp.sync -1;", "data-race", {}),
    "a lane outside the synchronised half": (
        ZERO_FIRST + exchange(16),
        "setp.lt.u32 %p0, %t, 16; @%p0 bar.warp.sync 0xFFFF; @!%p0 bar.warp.sync 0xFFFF0000;",
        """setp.lt.u32 %p0, %t, 16; @%p0 bra low;
        bar.warp.sync -1; bra met; low: bar.warp.sync -1; met:""",
        "data-race",
        {},
    ),
    "overwriting what another lane read": (
        ZERO_FIRST + "ld.shared.b32 %r2, [%smem]; REPAIR @%first st.shared.b32 [%smem], 5;",
        "",
        "bar.warp.sync -1;",
        "data-race",
        {},
    ),
    "two lanes store different values to one word": (
        "st.shared.b32 [%smem], REPAIR;",
        "%t",
        "%warp",
        "data-race",
        {},
    ),
    "bytes of one word": (
        "SHARED(%r0, %t, 1); REPAIR",
        "st.shared.u8 [%r0], %t; @%first ld.shared.b32 %r1, [%r0];",
        "st.shared.u8 [%r0], %t; ld.shared.u8 %r1, [%r0];",
        "data-race",
        {},
    ),
    "one lane arrives for a warp that has not synchronised": (
        ZERO_FIRST
        + barrier(2)
        + exchange(32).replace(
            "REPAIR",
            f"REPAIR @%leader mbarrier.arrive.shared.b64 _, [{BARRIER}]; WAIT({BARRIER}, 0);",
        ),
        "",
        "bar.warp.sync -1;",
        "data-race",
        {"threads": 64},
    ),
    "one lane waits for a warp that then does not synchronise": (
        ZERO_FIRST
        + barrier(64)
        + exchange(32).replace(
            "REPAIR",
            f"""mbarrier.arrive.shared.b64 _, [{BARRIER}];
            @!%leader bra on; WAIT({BARRIER}, 0); on: REPAIR""",
        ),
        "",
        "bar.warp.sync -1;",
        "data-race",
        {"threads": 64},
    ),
    "a relaxed arrival": (
        ZERO_FIRST
        + barrier(64)
        + exchange(32).replace(
            "REPAIR",
            f"REPAIR mbarrier.arrive.relaxed.cta.shared.b64 _, [{BARRIER}]; WAIT({BARRIER}, 0);",
        ),
        "",
        "fence.acq_rel.cta;",
        "data-race",
        {"threads": 64},
    ),
    "bar.arrive acquires nothing": (
        ZERO_FIRST + exchange(32),
        "bar.arrive 1, 64;",
        "bar.sync 1, 64;",
        "data-race",
        {"threads": 64},
    ),
    "two live uses of one named barrier": (
        "shr.u32 %r0, %warp, 1; add.u32 %r0, %r0, 1; bar.sync REPAIR, 64;",
        "1",
        "%r0",
        "named-barrier-clash",
        {"threads": 128},
    ),
    "cp.async that is not waited for": (
        """SHARED(%r0, %t, 4); cp.async.ca.shared.global [%r0], [%x], 4; cp.async.commit_group;
        cp.async.commit_group; cp.async.wait_group REPAIR; ld.shared.b32 %r1, [%r0];""",
        "2",
        "1",
        "data-race",
        {},
    ),
    "a plain read beside atomics": (
        "red.global.add.u32 [%x], 1; REPAIR %r0, [%x];",
        "ld.global.b32",
        "ld.relaxed.gpu.global.b32",
        "data-race",
        {"grid": 3},
    ),
    "atomics of too narrow a scope": (
        "red.relaxed.REPAIR.global.add.u32 [%x], 1;",
        "cta",
        "gpu",
        "data-race",
        {"grid": 2},
    ),
    "two CTAs write one element": (
        "GLOBAL(%d0, %x, %cta, REPAIR); st.global.b32 [%d0], %cta;",
        "0",
        "4",
        "data-race",
        TWO,
    ),
    "a flag raised without release": (
        message_passing("REPAIR st.relaxed.gpu.global.b32 [%x], 1;", (ACQUIRE, "")),
        "fence.acq_rel.cta;",
        "fence.acq_rel.gpu;",
        "data-race",
        TWO,
    ),
    "a flag read without acquire": (
        message_passing(RELEASE, ("ld.volatile.global.b32 %r0, [%x];", "REPAIR")),
        "",
        "membar.gl;",
        "data-race",
        TWO,
    ),
    "an MMA reads what threads wrote, unfenced": (
        """SHARED(%r0, %t, 16); st.shared.v4.b32 [%r0], {0, 0, 0, 0}; REPAIR bar.sync 0;
        shr.u32 %r1, %smem, 4; cvt.u64.u32 %d0, %r1; or.b64 %d0, %d0, 0x1000080000;
        wgmma.fence.sync.aligned;
        wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16
            {%r4, %r5, %r6, %r7}, %d0, %d0, 0, 1, 1, 0, 0;
        wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;""",
        "@%first fence.proxy.async;",
        "fence.proxy.async;",
        "missing-proxy-fence",
        {"threads": 128},
    ),
    "a buffer passes back to TMA unfenced": (
        f"""{ZERO_FIRST} {barrier(1)} REPAIR
        @%first mbarrier.arrive.expect_tx.shared.b64 _, [{BARRIER}], 128;
        @%first cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes
            [%smem], [%x], 128, [{BARRIER}];
        WAIT({BARRIER}, 0);""",
        "fence.proxy.async.global;",
        "fence.proxy.async.shared::cta;",
        "reuse-proxy-fence",
        {},
    ),
    "a CTA exits with a load in flight": (
        f"""{barrier(1)} @%first mbarrier.arrive.expect_tx.shared.b64 _, [{BARRIER}], 128;
        @%first cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes
            [%smem], [%x], 128, [{BARRIER}];
        REPAIR""",
        "",
        f"WAIT({BARRIER}, 0);",
        "exit-in-flight",
        {},
    ),
    "a peer's barrier is used before the cluster has synchronised": (
        f"""{barrier(1)} REPAIR {PEER}
        @%first mbarrier.arrive.release.cluster.shared::cluster.b64 _, [%r6 + 4096];
        WAIT_CLUSTER({BARRIER}, 0);""",
        "",
        """fence.mbarrier_init.release.cluster;
        barrier.cluster.arrive.relaxed.aligned; barrier.cluster.wait.aligned;""",
        "barrier-uninitialized",
        PAIR,
    ),
    "a peer's barrier is signalled at CTA scope": (
        f"""{barrier(1)} CLUSTER_SYNC(); {PEER}
        @%first mbarrier.arrive.release.REPAIR.shared::cluster.b64 _, [%r6 + 4096];
        WAIT_CLUSTER({BARRIER}, 0);""",
        "cta",
        "cluster",
        "cluster-scope",
        PAIR,
    ),
    "a CTA exits while its peer reads its shared memory": (
        f"{ZERO_FIRST} CLUSTER_SYNC(); {PEER} ld.shared::cluster.b32 %r1, [%r6]; REPAIR",
        "",
        "CLUSTER_SYNC();",
        "peer-lifetime",
        PAIR,
    ),
    "a peer that may not have started is written to": (
        f"REPAIR {PEER} @%first st.shared::cluster.b32 [%r6], 1; CLUSTER_SYNC();",
        "",
        "CLUSTER_SYNC();",
        "peer-lifetime",
        PAIR,
    ),
    "a waiter can fall two phases behind": (
        f"""{barrier(1)}
        @%first mbarrier.arrive.shared.b64 _, [{BARRIER}]; WAIT({BARRIER}, 0); REPAIR
        setp.ne.u32 %p0, %warp, 0; @%p0 exit;
        dawdle: add.u32 %t, %t, 32; setp.lt.u32 %p0, %t, 100000; @%p0 bra dawdle;
        @%first mbarrier.arrive.shared.b64 _, [{BARRIER}];""",
        "",
        "bar.sync 0;",
        "barrier-late-wait",
        {"threads": 64},
    ),
    "a waiter can run a phase ahead": (
        f"""{barrier(1)} setp.ne.u32 %p0, %warp, 0; @%p0 bra dawdle;
        @%first mbarrier.arrive.shared.b64 _, [{BARRIER}]; WAIT({BARRIER}, 0);
        @%first mbarrier.arrive.shared.b64 _, [{BARRIER}]; bra join;
        dawdle: add.u32 %t, %t, 32; setp.lt.u32 %p1, %t, 100000; @%p1 bra dawdle;
        join: REPAIR WAIT({BARRIER}, 1);""",
        "",
        "bar.sync 0;",
        "barrier-early-wait",
        {"threads": 64},
    ),
    "a barrier is overwritten": (
        f"{barrier(1)} REPAIR @%first st.shared.b32 [{BARRIER}], 0;",
        "",
        f"@%first mbarrier.inval.shared.b64 [{BARRIER}];",
        "barrier-overwritten",
        {},
    ),
    "a CTA sync that one warp skips": (
        "setp.eq.u32 %p0, %warp, 1; @%p0 exit; bar.sync REPAIR;",
        "0",
        "1, 32",
        "barrier-skipped",
        {"threads": 64},
    ),
}


@pytest.mark.parametrize(
    ("body", "faulty", "repaired", "name", "options"), CASES.values(), ids=CASES
)
def test_a_race_is_named_under_every_seed_and_its_repair_is_clean(
    body, faulty, repaired, name, options
):
    broken, mended = (
        kernel(body.replace("REPAIR", text), {"x": "uint32[64]"}, **options)
        for text in (faulty, repaired)
    )
    for seed in SEEDS:
        run = broken.simulate(np.zeros(64, np.uint32), seed=seed, on_error="continue")
        assert run.findings[0].name == name, run.findings[0]
        assert_no(mended.simulate(np.zeros(64, np.uint32), seed=seed, on_error="continue").findings)


@pytest.mark.parametrize(("told_by", "names"), [(96, []), (64, ["barrier-early-wait"])])
def test_having_met_every_arriver_shows_that_a_phase_has_completed(told_by, names):
    """Warp 0 skips the first phase of a barrier on which warps 1 and 2 arrive."""
    arrive = "mbarrier.arrive.shared.b64 _, [%smem];"
    body = f"""@%first mbarrier.init.shared.b64 [%smem], 64; bar.sync 0;
        setp.eq.u32 %p0, %warp, 0; setp.lt.u32 %p1, %t, {told_by}; @%p0 bra waiter;
        {arrive} @%p1 bar.arrive 1, {told_by}; WAIT(%smem, 0); bar.sync 2, 64; {arrive} ret;
        waiter: bar.sync 1, {told_by}; mov.u32 %r0, 0;
        pause: add.u32 %r0, %r0, 1; nanosleep.u32 100; setp.lt.u32 %p2, %r0, 2000; @%p2 bra pause;
        WAIT(%smem, 1);"""
    run = kernel(body, {}, threads=96).simulate(on_error="continue")
    assert [finding.name for finding in run.findings] == names
