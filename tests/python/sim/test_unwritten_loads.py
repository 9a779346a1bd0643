"""A value loaded from unwritten memory is followed, and reported only where it matters."""

import numpy as np
import pytest
from handwritten import kernel

WORDS = {"x": "uint32[32]"}
# Only the first 16 words are written, each with its own number.
HALF_WRITTEN = """setp.lt.u32 %p0, %t, 16; SHARED(%r1, %t, 4); @%p0 st.shared.b32 [%r1], %t;
    GLOBAL(%d0, %x, %t, 4); bar.sync 0;
"""
LOADS = {
    "ld": "ld.shared.b32 %r0, [%r1];",
    "ld.volatile": "ld.volatile.shared.b32 %r0, [%r1];",
    "ldmatrix": "SHARED(%r2, %t, 16); ldmatrix.sync.aligned.x1.m8n8.shared.b16 {%r0}, [%r2];",
}
KEEP = ".func (.reg .b32 same) keep(.reg .b32 value) { mov.b32 same, value; }"


def run(body, **options):
    x = np.zeros(32, "uint32")
    built = kernel(HALF_WRITTEN + body, WORDS, module=KEEP, **options)
    return built.simulate(x, on_error="continue").findings, x


@pytest.mark.parametrize("load", LOADS.values(), ids=LOADS)
def test_lanes_that_drop_the_value_are_not_reported(load):
    findings, x = run(f"{load} selp.b32 %r0, %r0, 0, %p0; st.global.b32 [%d0], %r0;")
    assert findings == []
    assert x.tolist() == [*range(16), *[0] * 16]


@pytest.mark.parametrize("load", LOADS.values(), ids=LOADS)
@pytest.mark.parametrize(
    ("use", "words"),
    [
        ("st.global.b32 [%d0], %r0;", "stored"),
        ("and.b32 %r0, %r0, 4; add.u32 %r0, %r0, %smem; ld.shared.b32 %r3, [%r0];", "an address"),
        ("setp.eq.u32 %p1, %r0, 0; @%p1 exit;", "branched on"),
        ("call (%r3), keep, (%r0); st.global.b32 [%d0], %r3;", "stored"),
    ],
)
def test_a_use_is_reported_with_the_load(load, use, words):
    [finding], _ = run(f"{load}\n{use}")
    assert finding.name == "unwritten-memory"
    assert finding.message.endswith(words)
    assert [place.source for place in finding.places][1] == use


@pytest.mark.parametrize(
    ("then", "is_reported"),
    [
        ("@%p0 ld.shared.b32 %r0, [%r1 + 256]; @%p0 st.global.b32 [%d0], %r0;", False),
        ("st.shared.b32 [%r1 + 256], 1; red.shared.add.u32 [%r1 + 256], 1;", False),
        ("ld.shared.b32 %r0, [%r1 + 256]; st.global.b32 [%d0], %r0;", True),
        ("red.shared.add.u32 [%r1 + 256], 1;", True),
    ],
)
def test_shared_memory_carries_an_unwritten_value_on(then, is_reported):
    store = "@%p0 mov.b32 %r9, 1; st.shared.b32 [%r1 + 256], %r9;"
    findings, _ = run(f"{store}\n{then}")
    assert [each.places[1].source for each in findings] == [store] * is_reported


@pytest.mark.parametrize(("word", "is_reported"), [(1, False), (2, True)])
def test_stmatrix_carries_it_to_the_places_that_it_stores(word, is_reported):
    # Lanes 0 to 15 hold rows 0 to 3, which become the first two words of every row.
    body = f"""@%p0 mov.b32 %r9, 1; SHARED(%r2, %t, 16);
        stmatrix.sync.aligned.x1.trans.m8n8.shared.b16 [%r2 + 256], {{%r9}};
        ld.shared.b32 %r0, [%smem + {256 + 7 * 16 + 4 * word}]; st.global.b32 [%d0], %r0;"""
    assert len(run(body)[0]) == is_reported


def test_a_store_of_an_unwritten_value_can_still_race():
    body = "@%first st.shared.b32 [%smem + 256], %r9; @!%first st.shared.b32 [%smem + 256], 1;"
    assert [each.name for each in run(body)[0]] == ["data-race"]


def test_the_written_bytes_of_a_word_may_be_used():
    body = """@%first st.shared.b8 [%smem + 256], 7; bar.sync 0; ld.shared.b32 %r0, [%smem + 256];
        and.b32 %r0, %r0, MASK; st.global.b32 [%d0], %r0;"""
    assert run(body.replace("MASK", "0xFF"))[0] == []
    [finding], _ = run(body.replace("MASK", "0x1FF"))
    assert finding.message.startswith("shared+257 is read")


@pytest.mark.parametrize(
    ("stored", "expected"),
    [("%r4", []), ("%r5", ["unwritten-memory"]), ("%r6", ["unwritten-memory"])],
)
def test_tensor_memory_is_followed_too(stored, expected):
    body = f"""tcgen05.alloc.cta_group::1.sync.aligned.shared::cta.b32 [%smem + 512], 32;
        bar.sync 0; ld.shared.b32 %r3, [%smem + 512];
        tcgen05.st.sync.aligned.32x32b.x2.b32 [%r3], {{%t, %r9}}; tcgen05.wait::st.sync.aligned;
        tcgen05.ld.sync.aligned.32x32b.x4.b32 {{%r4, %r5, %r6, %r7}}, [%r3];
        tcgen05.wait::ld.sync.aligned;
        st.global.b32 [%d0], {stored};
        tcgen05.dealloc.cta_group::1.sync.aligned.b32 %r3, 32;"""
    assert [each.name for each in run(body, target="sm_100a")[0]] == expected
