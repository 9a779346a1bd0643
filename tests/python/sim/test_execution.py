"""Control flow, scheduling across CTAs, and what a run gives back."""

import os
import signal
import threading

import ml_dtypes
import numpy as np
import pytest
from handwritten import kernel, registers
from samples import SEEDS, assert_no

import warpwright as ww

WORDS = {"x": "uint32[n]"}
STORE_MINE = "GLOBAL(%d0, %x, %t, 4); st.global.b32 [%d0], %r0;"


def words(count=32):
    return np.zeros(count, np.uint32)


def test_lanes_leave_a_loop_one_by_one_and_meet_again():
    x = words()
    kernel(
        f"""add.u32 %r1, %t, 1; mov.b32 %r0, 0;
        step: setp.eq.u32 %p0, %r1, 1; @%p0 bra done;
        add.u32 %r0, %r0, 1; and.b32 %r2, %r1, 1; setp.eq.u32 %p0, %r2, 1; @%p0 bra odd;
        shr.u32 %r1, %r1, 1; bra step;
        done: shfl.sync.bfly.b32 %r0, %r0, 31, 31, -1; {STORE_MINE} exit;
        odd: mad.lo.u32 %r1, %r1, 3, 1; bra step;""",
        WORDS,
    )(x)

    def collatz(n):
        return 0 if n == 1 else 1 + collatz(3 * n + 1 if n % 2 else n // 2)

    assert x.tolist() == [collatz(n) for n in range(32, 0, -1)]


def test_an_indexed_branch_and_a_local_array():
    x = words()
    kernel(
        f"""{{ .local .align 4 .b8 table[12]; targets: .branchtargets zero, one, two;
        mov.u64 %d1, table; rem.u32 %r1, %t, 3; GLOBAL(%d1, %d1, %r1, 4); brx.idx %r1, targets;
        zero: st.local.b32 [table], 10; bra join;
        one: st.local.b32 [table + 4], %t; bra join;
        two: st.local.b32 [table + 8], 30;
        join: cvta.local.u64 %d1, %d1; ld.b32 %r0, [%d1]; }} {STORE_MINE}""",
        WORDS,
    )(x)
    assert x.tolist() == [(10, t, 30)[t % 3] for t in range(32)]


def test_a_lock_can_be_fought_over_by_lanes_warps_and_ctas():
    locked = kernel(
        """take: atom.acquire.gpu.global.cas.b32 %r0, [%x], 0, 1; setp.ne.u32 %p0, %r0, 0;
        @%p0 bra take;
        ld.global.b32 %r1, [%x + 4]; add.u32 %r1, %r1, 1; st.global.b32 [%x + 4], %r1;
        st.release.gpu.global.b32 [%x], 0;""",
        WORDS,
        threads=40,
        grid=3,
    )
    x = words()
    assert_no(locked.simulate(x).findings)
    assert x[:2].tolist() == [0, 120]


# Each CTA writes its word, waits for all, and copies its neighbour's.
GRID_BARRIER = """GLOBAL(%d0, %x, %cta, 8); @%first st.global.b32 [%d0 + 8], %cta; bar.sync 0;
    mov.u32 %r2, %nctaid.x; @!%first bra met;
    red.release.gpu.global.add.u32 [%x], 1;
    spin: ld.acquire.gpu.global.b32 %r0, [%x]; setp.lt.u32 %p0, %r0, %r2; @%p0 bra spin;
    met: bar.sync 0; add.u32 %r1, %cta, 1; rem.u32 %r1, %r1, %r2; GLOBAL(%d1, %x, %r1, 8);
    ld.global.b32 %r1, [%d1 + 8]; setp.eq.u32 %p0, %t, 33; @%p0 st.global.b32 [%d0 + 12], %r1;"""


def test_ctas_can_wait_for_each_other_if_all_are_resident():
    barrier, x = kernel(GRID_BARRIER, WORDS, grid=100, threads=64), words(202)
    assert_no(barrier.simulate(x).findings)
    assert x[3::2].tolist() == [*range(1, 100), 0]

    with pytest.raises(ww.KernelError, match="70 clusters cannot start") as error:
        barrier.simulate(words(202), sm_count=10)
    assert error.value.kind == "deadlock"


def test_a_seed_fixes_the_result_on_any_number_of_threads():
    tickets = kernel(
        """atom.global.add.u32 %r0, [%x], 1; mad.lo.u32 %r1, %cta, 64, %t;
        GLOBAL(%d0, %x, %r1, 4); st.global.b32 [%d0 + 4], %r0;""",
        WORDS,
        grid=50,
        threads=64,
    )

    def order(**options):
        x = words(3201)
        tickets.simulate(x, **options)
        assert sorted(x) == list(range(3201))
        return x.tolist()

    assert order(seed=1, threads=1) == order(seed=1, threads=2) == order(seed=1, threads=7)
    assert order(seed=1) != order(seed=2)


def launch_control(leave="@!%p0 exit;"):
    return kernel(
        f"""{{ .reg .b128 reply; mbarrier.init.shared.b64 [%smem + 16], 1; mov.b32 %r1, 0;
        mov.b32 %r0, %cta;
        work: GLOBAL(%d0, %x, %r0, 8); red.global.add.u32 [%d0], 1; st.global.b32 [%d0 + 4], %cta;
        ask: mbarrier.arrive.expect_tx.shared.b64 _, [%smem + 16], 16;
        clusterlaunchcontrol.try_cancel.async.shared::cta.mbarrier::complete_tx::bytes.b128
            [%smem], [%smem + 16];
        WAIT(%smem + 16, %r1); xor.b32 %r1, %r1, 1;
        ld.shared.b128 reply, [%smem]; fence.proxy.async;
        clusterlaunchcontrol.query_cancel.is_canceled.pred.b128 %p0, reply; {leave}
        clusterlaunchcontrol.query_cancel.get_first_ctaid.v4.b32.b128 {{%r0, _, _, _}}, reply;
        bra work; }}""",
        WORDS,
        grid=40,
        threads=1,
        target="sm_100a",
    )


def test_under_launch_control_each_cluster_runs_or_is_taken_exactly_once():
    scheduler, owners = launch_control(), set()
    for seed in SEEDS:
        x = words(80)
        assert_no(scheduler.simulate(x, seed=seed).findings)
        assert (x[::2] == 1).all()
        assert len(set(x[1::2])) < 40
        owners.add(tuple(x[1::2]))
    assert len(owners) > 1


def test_asking_again_after_a_failed_cancel_is_misuse():
    with pytest.raises(ww.KernelError, match="launch-control"):
        launch_control(leave="@!%p0 bra ask;")(words(80))


def test_an_endless_loop_meets_the_budget():
    with pytest.raises(ww.KernelError, match="still running after 50000 instructions"):
        kernel("forever: bra forever;", WORDS).simulate(words(), instruction_budget=50_000)


def test_ctrl_c_stops_a_run(request):
    # A shell's background job starts with SIGINT ignored, and Python then leaves it so.
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, inherited))
    # It counts, or the checker would name the loop before the signal came.
    count = "count: add.u64 %d0, %d0, 1; setp.ne.u64 %p0, %d0, 0; @%p0 bra count;"
    endless = kernel(f"mov.u64 %d0, 0; {count}", WORDS)
    started = threading.Event()
    threading.Thread(target=lambda: started.wait() and os.kill(os.getpid(), signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt):
        endless.simulate(words(), instruction_budget=2**32, progress=lambda *_: started.set())


def test_progress_counts_ctas():
    seen = []
    kernel("", WORDS, grid=100).simulate(words(), progress=lambda *counts: seen.append(counts))
    assert len(seen) > 1
    assert seen == sorted(seen)
    assert seen[-1] == (100, 100)


def test_printf_reaches_standard_output(capsys):
    text = ", ".join(map(str, b"%d: %-+ 010.2f%% %llx\n\0"))
    kernel(
        """{ .local .align 8 .b8 values[24]; .param .b64 a; .param .b64 b; .param .b32 count;
        st.local.b32 [values], %t; st.local.f64 [values + 8], 1.5; st.local.b64 [values + 16], -1;
        cvta.global.u64 %d0, text; st.param.b64 [a], %d0;
        cvta.local.u64 %d0, values; st.param.b64 [b], %d0;
        call.uni (count), vprintf, (a, b); }""",
        WORDS,
        threads=2,
        module=f""".extern .func (.param .b32 r) vprintf(.param .b64 a, .param .b64 b);
            .global .b8 text[] = {{{text}}};""",
    )(words())
    assert capsys.readouterr().out == "".join(f"{t}: +1.50     % {'f' * 16}\n" for t in range(2))


def test_counters_are_kept_for_each_line():
    run = kernel(
        """GLOBAL(%d0, %x, %t, 64); SHARED(%r1, %t, 16);
        ld.global.b32 %r0, [%d0];
        st.shared.b32 [%r1], %r0;""",
        WORDS,
        threads=64,
    ).simulate(words(1024))
    load, store = (
        next(line.counters for line in run.lines if line.source.startswith(opcode))
        for opcode in ("ld.global", "st.shared")
    )
    assert (load.instructions, load.global_bytes_read, load.global_sectors) == (2, 256, 64)
    assert (store.shared_bytes_written, store.bank_conflicts) == (256, 6)
    assert run.counters.instructions == sum(line.counters.instructions for line in run.lines)


def test_record_gathers_the_runs_inside_it():
    nothing = kernel("", WORDS)
    with ww.record() as outer:
        nothing(words())
        with ww.record() as inner:
            nothing.simulate(words(), seed=5)
    nothing(words())
    assert ([run.seed for run in outer], [run.seed for run in inner]) == ([0, 5], [5])


def test_overlapping_tensors_are_one_memory():
    copy = kernel(
        """ld.global.b32 %r0, [%x + 16]; SHARED(%r1, %t, 4); st.shared.b32 [%r1], %r0;
        @%first st.global.b32 [%y], %r0;""",
        WORDS | {"y": "uint32[m]"},
    )
    x = words()
    assert_no(copy.simulate(x, x[8:]).findings)
    with pytest.raises(ww.KernelError, match=r"race on x\[4\]"):
        copy(x, x[4:])


def test_a_copy_of_an_accumulator_in_flight_is_no_use_of_it():
    body = f"""SHARED(%r0, %t, 16); st.shared.v4.b32 [%r0], {{0, 0, 0, 0}};
        fence.proxy.async; bar.sync 0; shr.u32 %r1, %smem, 4; cvt.u64.u32 %d1, %r1;
        wgmma.fence.sync.aligned;
        wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16
            {registers(4, 4)}, %d1, %d1, 0, 1, 1, 0, 0;
        wgmma.commit_group.sync.aligned; mov.b32 %r0, %r4;
        wgmma.wait_group.sync.aligned PENDING; {STORE_MINE}"""
    assert_no(
        kernel(body.replace("PENDING", "0"), WORDS, threads=128).simulate(words(128)).findings
    )
    with pytest.raises(ww.KernelError, match="register-in-flight"):
        kernel(body.replace("PENDING", "1"), WORDS, threads=128)(words(128))


def test_an_unwritten_register_matters_only_once_it_is_stored():
    compute = "add.u32 %r1, %r9, 1; selp.b32 %r0, %t, %r1, 1;"
    assert_no(kernel(compute + STORE_MINE, WORDS).simulate(words()).findings)
    with pytest.raises(ww.KernelError, match="unwritten-register"):
        kernel(compute + "add.u32 %r0, %r0, %r1;" + STORE_MINE, WORDS)(words())


@pytest.mark.parametrize(
    ("name", "dtype"),
    [
        ("e4m3", ml_dtypes.float8_e4m3fn),
        ("e5m2", ml_dtypes.float8_e5m2),
        ("e2m3", ml_dtypes.float6_e2m3fn),
        ("e3m2", ml_dtypes.float6_e3m2fn),
        ("e2m1", ml_dtypes.float4_e2m1fn),
    ],
)
def test_every_half_rounds_to_a_narrow_float_as_in_ml_dtypes(name, dtype):
    there_and_back = kernel(
        f"""{{ .reg .b{8 if name == "e2m1" else 16} narrow; mad.lo.u32 %r0, %cta, 32, %t;
        GLOBAL(%d0, %x, %r0, 8); ld.global.v2.b32 {{%r1, %r2}}, [%d0];
        cvt.rn.satfinite.{name}x2.f32 narrow, %r2, %r1; cvt.rn.f16x2.{name}x2 %r1, narrow;
        GLOBAL(%d0, %y, %r0, 4); st.global.b32 [%d0], %r1; }}""",
        {"x": "float32[n]", "y": "float16[n]"},
        grid="n // 64",
        target="sm_100a",
    )
    halves = np.arange(2**16, dtype=np.uint16).view(np.float16)
    x = np.where(np.isnan(halves), 0, halves).astype(np.float32)
    y = np.empty_like(halves)
    there_and_back(x, y)
    largest = float(ml_dtypes.finfo(dtype).max)
    assert y.tobytes() == x.clip(-largest, largest).astype(dtype).astype(np.float16).tobytes()


def test_scales_round_to_a_power_of_two_in_the_direction_asked():
    convert = kernel(
        """GLOBAL(%d0, %x, %t, 4); ld.global.b32 %r0, [%d0];
        cvt.rz.satfinite.ue8m0x2.f32 %h0, 0f00000000, %r0;
        cvt.rp.satfinite.ue8m0x2.f32 %h1, %r0, %r0;
        and.b16 %h1, %h1, 0xFF00; and.b16 %h0, %h0, 0xFF; or.b16 %h0, %h0, %h1;
        cvt.rn.bf16x2.ue8m0x2 %r0, %h0; st.global.b32 [%d0], %r0;""",
        {"x": "float32[4]"},
        threads=4,
        target="sm_100a",
    )
    x = np.array([1, 1.5, 0.3, 3e38], np.float32)
    convert(x)
    assert x.view(ml_dtypes.bfloat16).tolist() == [1, 1, 1, 2, 0.25, 0.5, 2.0**127, 2.0**127]


def test_mixed_precision_widens_its_half_inputs():
    mixed = kernel(
        """mov.b16 %h0, 0x3E00; mov.b16 %h1, 0x4040; mov.b32 %r0, 0f3E800000;
        fma.rn.f32.f16 %r1, %h0, %h0, %r0; sub.rn.f32.bf16 %r2, %h1, %r0;
        st.global.v2.b32 [%x], {%r1, %r2};""",
        {"x": "float32[2]"},
        target="sm_100a",
    )
    x = np.zeros(2, np.float32)
    mixed(x)
    assert x.tolist() == [1.5 * 1.5 + 0.25, 3 - 0.25]


def test_an_atomic_that_keeps_changing_nothing_is_not_taken_for_a_spin():
    maximum = kernel(
        """mov.b32 %r0, 1;
        next: GLOBAL(%d0, %x, %r0, 4); ld.global.b32 %r1, [%d0]; atom.global.max.u32 %r1, [%x], %r1;
        add.u32 %r0, %r0, 1; setp.lt.u32 %p0, %r0, 5000; @%p0 bra next;""",
        WORDS,
        threads=1,
    )
    x = words(5000)
    x[-1] = 9
    maximum(x)
    assert x[0] == 9


def test_ex2_is_within_an_ulp_over_its_whole_range():
    power = kernel(
        """mad.lo.u32 %r0, %cta, 32, %t; GLOBAL(%d0, %x, %r0, 4); ld.global.b32 %r0, [%d0];
        ex2.approx.f32 %r0, %r0; st.global.b32 [%d0], %r0;""",
        {"x": "float32[n]"},
        grid="n // 32",
    )
    x = np.linspace(-160, 127.99, 4096, dtype=np.float32)
    x[:6] = [-np.inf, np.inf, 128, np.nan, 0, 10]
    exact = np.exp2(x[6:].astype(float))
    power(x)
    np.testing.assert_array_equal(x[:6], [0, np.inf, np.inf, np.nan, 1, 1024])
    np.testing.assert_array_max_ulp(x[6:], exact.astype(np.float32))


def test_a_pair_of_floats_rounds_and_flushes_each_half():
    add = kernel(
        """ld.global.v2.b64 {%d0, %d1}, [%x];
        add.rm.ftz.f32x2 %d0, %d0, %d1; st.global.b64 [%x], %d0;""",
        {"x": "float32[4]"},
        threads=1,
        target="sm_100a",
    )
    x = np.array([2**23, 1e-40, 0.75, 2e-40], np.float32)
    add(x)
    assert x[:2].tolist() == [2**23, 0]


def test_fns_counts_set_bits_in_either_direction():
    body = """sub.s32 %r0, %t, 3; fns.b32 %r0, 0xA6, 2, %r0;
        GLOBAL(%d0, %y, %t, 4); st.global.b32 [%d0], %r0;"""
    y = np.zeros(8, np.int32)
    kernel(body, {"y": "int32[8]"}, threads=8)(y)
    assert y.tolist() == [-1, 1, 2, 2, 2, 5, 7, -1]
