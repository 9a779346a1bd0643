"""Each usual mistake, seeded into a working GEMM, is named under every seed."""

import numpy as np
import pytest
from pipelines import COMMIT, DONE, EMPTY, FREE, FULL, ROWS, STEPS, N, gemm, operands
from samples import SEEDS, assert_no

import warpwright as ww

HOPPER, BLACKWELL = "sm_90a", "sm_100a"


def common_faults(target):
    consumers, count = {HOPPER: 4, BLACKWELL: 1}[target], (ROWS[target] + N) * 128
    arrivals, expected = f"{consumers}; // consumers", f"{count}; // both"
    return {
        "arrival count too high": (
            [(arrivals, f"{consumers + 1}; //")],
            {"deadlock"},
            "arrival count is too high",
        ),
        "expect_tx too high": (
            [(expected, f"{count + 128}; //")],
            {"deadlock"},
            "asks for 128 bytes more",
        ),
        "expect_tx a little too low": (
            [(expected, f"{count - 128}; //")],
            {"deadlock"},
            "asks for 128 bytes fewer",
        ),
        "expect_tx a tile too low": (
            [(expected, f"{count - N * 128}; //")],
            {"barrier-bytes", "barrier-overrun", "unwritten-memory", "deadlock"},
            "expect_tx",
        ),
        "barriers initialised under a guard that no thread passes": (
            [("@!%first bra initialised;", "setp.ne.u32 %p0, %t, 200; @%p0 bra initialised;")],
            {"barrier-uninitialized"},
            "outside any role's branch",
        ),
        "no sync after initialising": (
            [
                ("@!%first bra initialised;", "bar.sync 0; @!%first bra initialised;"),
                ("bar.sync 0; // set up", ""),
            ],
            {"barrier-uninitialized"},
            "synchronise the CTA",
        ),
        "a CTA sync in one role's loop": (
            [("@%p0 bra multiply;", "bar.sync 0; @%p0 bra multiply;")],
            {"deadlock"},
            "CTA-wide sync",
        ),
        "the producer stops a step early": (
            [(f"{STEPS}; // loads", f"{STEPS - 1};")],
            {"deadlock"},
            "trip count",
        ),
        "the consumer skips a tile": (
            [(f"{STEPS}; // loads", f"{2 * STEPS};")],
            {"deadlock"},
            "sequence of tiles",
        ),
        "wrong initial phase": ([("xor.b32 %r2, %r2, 1;", "")], {"deadlock"}, "initial phases"),
        "the phase is never flipped": (
            [(f"WAIT(%r3 + {FULL}, %r2);", f"WAIT(%r3 + {FULL}, 0);")],
            {"data-race", "deadlock", "barrier-late-wait", "barrier-overrun"},
            "phase",
        ),
        "a stage is refilled without waiting": (
            [(f"WAIT(%r3 + {EMPTY}, %r2);", "")],
            {"barrier-overrun", "data-race"},
            "signaller does not wait|race on|more arrivals",
        ),
        "no proxy fence before the TMA store": (
            [("fence.proxy.async;", "")],
            {"missing-proxy-fence"},
            "fence.proxy.async",
        ),
        "the staging buffer is reused too soon": (
            [("@%first cp.async.bulk.wait_group.read 0; // half 0", "")],
            {"data-race"},
            "cp.async.bulk.wait_group",
        ),
        "the first MMA accumulates": (
            [("setp.ne.u32 %p1, %r0, 0;", "setp.eq.u32 %p1, 0, 0;")],
            {"unwritten-register", "unwritten-memory"},
            "must not accumulate",
        ),
        "the last store is not waited for": (
            [("@%first cp.async.bulk.wait_group.read 0; // half 1", "")],
            {"unwaited-store"},
            "before the CTA ends",
        ),
    }


RELEASE = f"@%leader mbarrier.arrive.shared.b64 _, [%r3 + {EMPTY}];"
RETIRE = "wgmma.wait_group.sync.aligned 0;"
HOPPER_FAULTS = {
    "arrival count too low": (
        [("4; // consumers", "2;")],
        {"barrier-overrun", "barrier-late-wait", "deadlock"},
        "count is too low",
    ),
    "a stage is released before its MMA is done": (
        [(RELEASE, ""), (RETIRE, RELEASE + RETIRE)],
        {"data-race"},
        "wgmma.wait_group",
    ),
    "the accumulator is read before the wait": (
        [(RETIRE, "add.f32 %r9, %r16, %r17;" + RETIRE)],
        {"register-in-flight"},
        "wgmma.wait_group",
    ),
    "no wgmma.fence": ([("wgmma.fence.sync.aligned;", "")], {"wgmma-fence"}, "wgmma.fence"),
    "one warp skips the wgmma": (
        [("warpgroup:", "warpgroup: setp.eq.u32 %p0, %warp, 3; @%p0 exit;")],
        {"deadlock"},
        "all four warps",
    ),
}

WAIT_LOAD = "tcgen05.wait::ld.sync.aligned;"
OWN_LANES = "mad.lo.u32 %r8, %warp, 0x200000, %r7;"
BLACKWELL_FAULTS = {
    "a whole warp commits": (
        [(f"@%leader {COMMIT}", COMMIT)],
        {"barrier-overrun", "data-race", "barrier-late-wait"},
        "commit",
    ),
    "the wrong thread commits": (
        [(f"@%leader {COMMIT}", f"setp.eq.u32 %p2, %lane, 1; @%p2 {COMMIT}")],
        {"data-race"},
        "the same thread that issued",
    ),
    "the accumulator is loaded before the MMA is done": (
        [(f"WAIT(%smem + {DONE}, 0);", "")],
        {"data-race", "unwritten-memory"},
        "tensor memory",
    ),
    "the load is used before its wait": ([(WAIT_LOAD, "")], {"tmem-load-wait"}, "tcgen05.wait::ld"),
    "no fence after the wait": (
        [("tcgen05.fence::after_thread_sync;", "")],
        {"tcgen05-fence"},
        "after_thread_sync",
    ),
    "one lane allocates": (
        [("%p5, %warp, 5;", "%p5, %t, 160;")],
        {"divergent-collective"},
        "needs the whole warp",
    ),
    "one lane branches to the allocation": (
        [
            ("@%p5 tcgen05.alloc", "@!%first bra skip; tcgen05.alloc"),
            ("@!%first bra initialised;", "skip: @!%first bra initialised;"),
        ],
        {"divergent-collective"},
        "waits at tcgen05.alloc",
    ),
    "freed twice": ([(FREE, f"{FREE} @%p5 {FREE}")], {"tmem-allocation"}, "freed twice"),
    "freed while in use": ([("bar.sync 0; // all", "//")], {"tmem-in-use"}, "freed"),
    "never freed": ([(f"@%p5 {FREE}", "")], {"tmem-allocation"}, "without freeing"),
    "another warp's lanes": (
        [(OWN_LANES, "add.u32 %r8, %r7, 0x400000;")],
        {"tmem-lanes"},
        "reaches only lanes",
    ),
    "the warp's lanes are left out": (
        [(OWN_LANES, "mov.b32 %r8, %r7;")],
        {"tmem-implicit-lanes"},
        "reaches only lanes",
    ),
    "a column past the allocation": (
        [(OWN_LANES, OWN_LANES + "add.u32 %r8, %r8, 24;")],
        {"out-of-bounds"},
        "column 32",
    ),
    "a Hopper descriptor": (
        [("0x4000404000010000", "0x4000004000010000")],
        {"invalid-operand"},
        "matrix descriptor",
    ),
    "an M that does not exist": ([("0x08040010", "0x06040010")], {"invalid-operand"}, "M = 96"),
}

FAULTS = [
    pytest.param(target, *fault, id=f"{target}: {name}")
    for target, own in [(HOPPER, HOPPER_FAULTS), (BLACKWELL, BLACKWELL_FAULTS)]
    for name, fault in (common_faults(target) | own).items()
]


@pytest.mark.parametrize("target", [HOPPER, BLACKWELL])
def test_the_unbroken_gemm_is_right_and_clean(target):
    kernel = gemm(target)
    for seed in SEEDS:
        a, b, c = operands(target)
        assert_no(kernel.simulate(a, b, c, seed=seed, on_error="continue").findings)
        np.testing.assert_array_equal(c, a.astype(float) @ b.astype(float).T)


@pytest.mark.filterwarnings("error::warpwright.KernelWarning")
@pytest.mark.parametrize(("target", "edits", "names", "explanation"), FAULTS)
def test_a_fault_is_named_and_explained(target, edits, names, explanation):
    """Where several names are allowed, the seed decides which symptom is met first."""
    kernel = gemm(target, *edits)
    for seed in SEEDS:
        with (
            ww.record() as runs,
            pytest.raises((ww.KernelError, ww.KernelWarning), match=explanation),
        ):
            kernel.simulate(*operands(target), seed=seed)
        assert {finding.name for finding in runs[0].findings} <= names
