"""What a user reads when a kernel, its PTX or a call is at fault."""

import pickle
import textwrap
from pathlib import Path

import numpy as np
import pytest
from handwritten import SHARED_BYTES, kernel, source

import warpwright as ww
from warpwright import _runtime, _simulator
from warpwright import lang as T

WORDS = {"x": "uint32[32]"}


def words():
    return np.zeros(32, np.uint32)


def test_a_race_shows_both_lines_with_their_roles_and_the_buffer(tmp_path):
    file = tmp_path / "reverse.py"
    file.write_text("def put(i):\n    scratch[i] = i\nput(me)\nout = scratch[63 - me]\n")
    body = """SHARED(%r0, %t, 4); st.shared.b32 [%r0], 0; bar.sync 0;
        .loc 1 2 1
        setp.eq.u32 %p0, %t, 3; @%p0 st.shared.b32 [%r0], %t;
        .loc 1 4 2
        setp.ne.u32 %p0, %t, 60; @%p0 exit;
        dawdle: add.u32 %t, %t, 1; setp.lt.u32 %p0, %t, 1000; @%p0 bra dawdle;
        ld.shared.b32 %r1, [%smem + 12];"""
    frames = [
        [_runtime.Frame(str(file), "put", 2, 5), _runtime.Frame(str(file), "reverse", 3, 1)],
        [_runtime.Frame(str(file), "reverse", 4, 7)],
    ]
    roles = [_runtime.Role("writer", 0, 1), _runtime.Role("reader", 1, 1)]
    artifact = _runtime.Artifact(
        entry="test",
        target="sm_90a",
        ptx=source(body, {}, threads=64),
        block=(64, 1, 1),
        shared_bytes=SHARED_BYTES,
        names=_runtime.SourceNames(
            frames, [_runtime.SharedRange("scratch", 0, 256, "int32")], roles
        ),
    )
    with pytest.raises(ww.KernelError) as error:
        ww.CompiledKernel(artifact)()

    assert error.value.kind == "race"
    [race] = pickle.loads(pickle.dumps(error.value)).findings
    assert (race.write.source, race.read.source) == ("scratch[i] = i", "out = scratch[63 - me]")
    report, _, fix = str(race).replace(f"{tmp_path}/", "").partition("  fix: ")
    assert report == textwrap.dedent("""\
        reverse.py:4:7: error: race on scratch[3]: nothing orders this read after the write \
[data-race]
          reader (warp 1, lane 28 of CTA 0) reads it, at reverse.py:4:7
            4 | out = scratch[63 - me]
              |       ^^^^^^^
          writer (warp 0, lane 3 of CTA 0) writes it, at reverse.py:2:5
            2 |     scratch[i] = i
              |     ^^^^^^^
            called from reverse.py:3, in reverse
            3 | put(me)
        """)
    assert fix.startswith("put a barrier between the two")


STORES_UNWRITTEN = "ld.shared.b32 %r0, [%smem]; st.global.b32 [%x], %r0;"
REGISTERS = """setp.lt.u32 %p0, %warp, 4; @%p0 bra give; setmaxnreg.inc.sync.aligned.u32 240; exit;
    give: setmaxnreg.dec.sync.aligned.u32 40;"""


@pytest.mark.parametrize(
    ("body", "options", "name", "text"),
    [
        ("ld.global.b32 %r0, [%x + 128];", {}, "out-of-bounds", "element 32 of x is out of bounds"),
        ("st.global.b32 [%x + -4], 0;", {}, "out-of-bounds", "element -1 of x"),
        ("st.global.b32 [%x], 0;", {"outputs": []}, "out-of-bounds", "read-only"),
        ("ld.global.b32 %r0, [0];", {}, "out-of-bounds", "address 0x0 is in no tensor"),
        (
            f"st.shared.b32 [%smem + {SHARED_BYTES}], 0;",
            {},
            "out-of-bounds",
            "65536 bytes of shared",
        ),
        ("{ .local .b32 a[4]; st.local.b32 [a + 16], 0; }", {}, "out-of-bounds", "local memory"),
        (
            "mapa.shared::cluster.u32 %r0, %smem, 1; st.shared::cluster.b32 [%r0], 0;",
            {},
            "out-of-bounds",
            "outside this cluster",
        ),
        ("ld.global.v2.b32 {%r0, %r1}, [%x + 4];", {}, "misaligned", r"x\[1\] is 4 past"),
        (
            "{ .local .b32 a; cvta.local.u64 %d0, a; cvta.local.u64 %d0, %d0; st.b32 [%d0], 0; }",
            {},
            "out-of-bounds",
            "generic already",
        ),
        (STORES_UNWRITTEN, {}, "unwritten-memory", "nothing has written it"),
        ("mbarrier.init.shared.b64 [%smem], 0;", {}, "invalid-operand", "arrival count is 0"),
        ("bar.sync 1, 64;", {}, "deadlock", "has 32 of its 64 threads"),
        ("@%first bar.sync 0;", {}, "divergent-collective", "executed by 1 lane"),
        ("shfl.sync.idx.b32 %r0, %t, 0, 31, 0xFFFF;", {}, "divergent-collective", "member mask"),
        (
            "spin: ld.volatile.global.b32 %r0, [%x]; bra spin;",
            {},
            "deadlock",
            r"spins on x\[0\]",
        ),
        ("@%first trap;", {}, "trap", "trapped"),
        (
            REGISTERS,
            {"threads": 384, "directives": ".minnctapersm 1"},
            "deadlock",
            "average at most 168",
        ),
    ],
)
def test_a_fault_says_what_and_where(body, options, name, text):
    with pytest.raises(ww.KernelError, match=text) as error:
        kernel(body, WORDS, **options)(words())
    [finding] = error.value.findings
    assert finding.name == name
    assert finding.places[0].source.split(";")[0] in " ".join(body.split())


def test_a_warning_is_issued_and_the_run_goes_on():
    unbounded = kernel(REGISTERS, WORDS, threads=384)
    with pytest.warns(ww.KernelWarning, match="ptxas drops this setmaxnreg"):
        assert unbounded.simulate(words()).errors == []


def test_findings_can_be_ignored_by_name_or_all_together():
    racy = kernel("st.global.b32 [%x], %t; st.global.b32 [%x + 4], 9;", WORDS)
    x = words()
    assert [f.name for f in racy.simulate(x, on_error="continue").findings] == ["data-race"]
    assert x[1] == 9
    assert racy.simulate(words(), ignore=["data-race"]).findings == []
    assert racy.simulate(words(), check=False).findings == []


def test_what_stops_the_kernel_cannot_be_ignored():
    with pytest.raises(ww.KernelError, match="out of bounds"):
        kernel("st.global.b32 [%x + 128], 0;", WORDS).simulate(words(), check=False)


@pytest.mark.parametrize(
    ("options", "text"),
    [
        ({"ignore": ["data_race"]}, "did you mean 'data-race'"),
        ({"on_error": "skip"}, "on_error is 'skip'"),
        ({"seed": -1}, "seed is -1"),
        ({"seed": 1.0}, "seed is 1.0"),
        ({"sm_count": 0}, "sm_count is 0"),
    ],
)
def test_a_bad_option_is_refused(options, text):
    with pytest.raises(ww.ArgumentError, match=text):
        kernel("", WORDS).simulate(words(), **options)


def test_an_option_may_be_any_kind_of_integer():
    options = dict.fromkeys(["seed", "sm_count", "threads", "instruction_budget"], np.int64(99))
    assert kernel("", WORDS).simulate(words(), **options).seed == 99


@pytest.mark.parametrize(
    ("statement", "cause"),
    [
        (
            "tex.1d.v4.f32.s32 {%r0, %r1, %r2, %r3}, [%d0, {%r0}];",
            "tex.1d.v4.f32.s32: this instruction is not modelled",
        ),
        ("add.fast.u32 %r0, %r0, 1;", "the modifier .fast is not modelled"),
        ("add.u32 %r0, %r0;", "an operand is missing"),
        ("add.u32 %r0, %r0, 1, 2;", "too many operands"),
        ("add.u32 %r0, %d0, 1;", "%d0 has 64 bits"),
        ("add.u32 %r160, %r0, 1;", "%r160 is not a register"),
        ("add.u32 %r0 %r0, 1;", "expected ';', but found '%r0'"),
        ("atom.global.cas.add.b32 %r0, [%x], 0, 1;", "the modifier .add is not modelled"),
        ("bra nowhere;", "there is no label nowhere"),
        ("mov.u32 %r0, 0x;", "expected an operand"),
        (
            "tcgen05.wait::ld.sync.aligned;",
            "it needs sm_100a, sm_103a or sm_110a, but the target is sm_90a",
        ),
    ],
)
def test_bad_ptx_is_refused_with_its_line(statement, cause):
    compiled = kernel(statement, WORDS)
    with pytest.raises(ww.CompileError) as error:
        compiled(words())
    assert cause in error.value.cause
    assert compiled.ptx.splitlines()[error.value.line - 1] == statement
    assert statement in str(error.value)


def test_the_manual_lists_every_finding():
    manual = Path(__file__).parents[3].joinpath("docs", "simulator.md").read_text()
    assert [name for name in _simulator.RULES if f"| `{name}` |" not in manual] == []


@pytest.mark.parametrize(
    ("body", "completes"), [(STORES_UNWRITTEN, True), ("bar.sync 1, 64;", False)]
)
def test_a_run_that_goes_on_past_errors_says_whether_it_completed(body, completes):
    run = kernel(body, WORDS, grid=3).simulate(words(), on_error="continue")
    assert run.errors
    assert run.completed == completes


def test_a_sound_cta_sync_is_not_blamed_for_the_warp_that_is_stuck_before_it():
    body = """@%first mbarrier.init.shared.b64 [%smem], 2; bar.sync 0;
        setp.ne.u32 %p0, %warp, 0; @%p0 bra meet;
        @%first mbarrier.arrive.shared.b64 _, [%smem]; WAIT(%smem, 0);
        meet: bar.sync 0;
        @%first mbarrier.arrive.shared.b64 _, [%smem];"""
    [deadlock] = kernel(body, WORDS, threads=64).simulate(words(), on_error="continue").findings
    assert "count is too high" in deadlock.fix


def test_a_cta_sync_in_a_branch_is_blamed_though_another_let_it_pass():
    body = """@%first mbarrier.init.shared.b64 [%smem], 1; bar.sync 0;
        setp.ne.u32 %p0, %warp, 0; @%p0 bra meet;
        bar.sync 0; WAIT(%smem, 0);
        meet: bar.sync 0; WAIT(%smem, 0);
        @%first mbarrier.arrive.shared.b64 _, [%smem];"""
    [deadlock] = kernel(body, WORDS, threads=64).simulate(words(), on_error="continue").findings
    assert deadlock.fix.startswith("two different CTA-wide syncs were taken for one")


def test_a_producer_in_its_second_lap_is_not_told_that_it_began_at_the_wrong_parity():
    body = """@%first mbarrier.init.shared.b64 [%smem], 1;
        @%first mbarrier.init.shared.b64 [%smem + 64], 1; bar.sync 0;
        setp.ne.u32 %p0, %warp, 0; @%p0 bra consume;
        WAIT(%smem, 1); WAIT(%smem, 0); exit;
        consume: WAIT(%smem + 64, 0); @%leader mbarrier.arrive.shared.b64 _, [%smem];"""
    [deadlock] = kernel(body, WORDS, threads=64).simulate(words(), on_error="continue").findings
    assert deadlock.fix.startswith("warp 0 is only held up by its consumer")


@pytest.mark.parametrize("swizzle", [0, 3])
def test_a_report_gives_a_buffers_own_indices(swizzle):
    @T.prim_func
    def stray(out: T.Buffer((1,), "float16")):
        T.device_entry()
        T.thread_id([1])
        tiles = T.SMEMPool().alloc_mma((2, 16, 128), "float16", swizzle)
        out[0] = tiles[1, 11, 83]

    with pytest.raises(ww.KernelError, match=r"tiles\[1, 11, 83\] is read"):
        ww.compile(stray, "sm_90a")(np.zeros(1, np.float16))


def test_a_report_gives_the_indices_of_a_tensor():
    racing = kernel("st.global.b32 [%x + 44], %t;", {"x": "uint32[4, 8]"})
    with pytest.raises(ww.KernelError, match=r"race on x\[1, 3\]"):
        racing(words().reshape(4, 8))


def test_a_tma_store_writes_whole_chunks_past_a_ragged_row_as_an_h100_does():
    @T.prim_func
    def fill(out: T.Buffer((2, 5), "float16", strides=(16, 1))):
        T.device_entry()
        T.thread_id([1])
        tile = T.SMEMPool().alloc((1, 16), "float16", align=128)
        for i in range(16):
            tile[0, i] = 1
        T.ptx.fence.proxy_async("shared::cta")
        T.tile.copy_async(out[0:1, 0:16], tile)
        T.ptx.cp_async.bulk.commit_group()
        T.ptx.cp_async.bulk.wait_group(0)

    whole = np.zeros((2, 16), np.float16)
    # Such a call is refused where the map is known to be stored through.
    known = ww.compile(fill, "sm_90a")._artifact
    recipe = _runtime.TensorMapRecipe(
        0, "float16", extents=[5, 2], byte_strides=[32], box=[16, 1], stored_columns=0
    )
    same = {name: getattr(known, name) for name in ("entry", "target", "ptx", "parameters")}
    arguments = [known.arguments[0], recipe]
    unchecked = ww.CompiledKernel(_runtime.Artifact(**same, arguments=arguments, shared_bytes=32))
    [error] = unchecked.simulate(whole[:, :5], on_error="continue").findings
    assert error.message == "a TMA store writes 6 bytes past out[0, 4], the end of a row"
    assert whole[0].tolist() == [1] * 8 + [0] * 8


@pytest.mark.parametrize(
    ("strides", "scope", "fix"),
    [
        ((31, 1), "shared", r"layout puts tile\[(\d+), 31\] and tile\[\d+, 0\] in one place"),
        ((0, 1), "shared", r"layout puts tile\[0, \d+\] and tile\[1, \d+\] in one place"),
        ((31, 1), "global", "from the same line, so check its index and layout"),
    ],
)
def test_a_race_between_elements_that_share_a_place_blames_the_layout(strides, scope, fix):
    @T.prim_func
    def overlapping(out: T.Buffer((1024,), "int32")):
        T.device_entry()
        row = T.thread_id([32])
        if scope == "shared":
            tile = T.alloc_shared((32, 32), "int32", strides=strides)
        else:
            tile = T.decl_buffer((32, 32), "int32", out.data, strides=strides)
        for column in T.serial(32, unroll=False):
            tile[row, column] = row
        T.cuda.cta_sync()
        out[row] = tile[row, 0]

    with pytest.raises(ww.KernelError, match=fix):
        ww.compile(overlapping, "sm_90a")(np.zeros(1024, np.int32))


def test_a_kernel_that_takes_all_of_tensor_memory_must_allocate_it_too():
    body = "mov.b32 %r0, 0; tcgen05.st.sync.aligned.32x32b.x1.b32 [%r0], {%t};"
    with pytest.raises(ww.KernelError, match=r"never allocates any \[tmem-allocation\]"):
        kernel(body, WORDS, target="sm_100a")(words())


@pytest.mark.parametrize(
    "signal",
    [
        "mbarrier.arrive.shared.b64 _, [%smem];",
        "cp.async.mbarrier.arrive.noinc.shared.b64 [%smem];",
        "st.async.shared::cluster.mbarrier::complete_tx::bytes.b32 [%smem + 16], %t, [%smem];",
        "mbarrier.complete_tx.relaxed.cta.shared.b64 [%smem], 4;",
    ],
)
def test_a_warp_that_is_stuck_before_its_next_signal_is_not_said_to_have_finished(signal):
    body = f"""@%first mbarrier.init.shared.b64 [%smem], 1; bar.sync 0;
        setp.ne.u32 %p0, %warp, 0; @%p0 bra consume;
        @%first mbarrier.arrive.shared.b64 _, [%smem]; bar.sync 1, 96; @%first {signal} exit;
        consume: WAIT(%smem, 0); WAIT(%smem, 1);"""
    [deadlock] = kernel(body, WORDS, threads=64).simulate(words(), on_error="continue").findings
    assert "has finished" not in deadlock.fix
