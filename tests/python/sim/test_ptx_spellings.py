"""PTX that our compiler never writes, but that ptxas takes."""

import numpy as np
import pytest
from handwritten import kernel, source

import warpwright as ww

WORD = {"x": "uint32[1]"}


def result(body, **options):
    """What the body leaves in %r0."""
    x = np.zeros(1, "uint32")
    run = kernel(f"{body} @%first st.global.b32 [%x], %r0;", WORD, **options).simulate(x)
    assert not run.findings
    return int(x[0])


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("mov.b32 %r0, (1 << 4) + 2 * 3 - ~0;", 23),
        ("mov.b32 %r0, WARP_SZ - !0;", 31),
        ("mov.b32 %r0, -7 / 2 & 0xFF;", 0xFD),
        ("mov.f32 %r0, .5;", 0x3F000000),
        ("{ .reg .b32 %q1<3>; mov.b32 %q12, 5; mov.b32 %r0, %q12; };", 5),
        (
            "{ .reg .v2.b32 v; mov.v2.b32 v, {3, 4}; mov.v2.b32 v, {v.y, v.x}; mov.b32 %r0, v.x;}",
            4,
        ),
        ("vote.ballot.sync.b32 %r0, !%first, -1;", 0xFFFFFFFE),
        ("shfl.down.sync.b32 %r0, %t, 3, 31, -1;", 3),
        ("redux.add.sync.u32 %r0, %t, -1;", 496),
        ("lop3.and.b32 %r1|%p0, 6, 3, 0, 0xC0, %first; selp.b32 %r0, %r1, 9, %p0;", 2),
        ("mad.hi.sat.s32 %r0, 0x40000000, 8, 0x7FFFFFFF;", 0x7FFFFFFF),
        ("vabsdiff4.u32.u32.u32.add %r0, 0x01FF0203, 0x04000200, 1;", 3 + 255 + 3 + 1),
        ("vsub4.s32.s32.s32.sat %r0, 0x80017F00, 0x0102FF00, 0;", 0x80FF7F00),
        ("vset2.s32.s32.lt %r0.h1, 0xFFFF0000, 0x00000001, 0x22223333;", 0x00013333),
        ("mov.b32 %r1, 0x80FF; vadd.s32.u32.s32.sat %r0.b1, %r1.b0, %r1.b1, -1;", 0xFFFF7FFF),
        ("vshr.u32.u32.u32.clamp.add %r0, 64, 3, 1;", 9),
        (
            """stacksave.u64 %d0; alloca.u64 %d1, 4; alloca.u64 %d2, 4;
            st.local.b32 [%d1], 1; st.local.b32 [%d2], 2; ld.local.b32 %r0, [%d1];
            stackrestore.u64 %d0;""",
            1,
        ),
    ],
)
def test_a_spelling_means_what_the_manual_says(body, expected):
    assert result(body) == expected


def test_a_function_may_take_registers_and_have_another_name():
    module = """.func (.reg .b32 sum) plus(.reg .b32 a, .reg .b32 b) { add.u32 sum, a, b; }
        .func (.reg .b32 sum) add_up(.reg .b32 a, .reg .b32 b);
        .alias add_up, plus;"""
    assert result("call (%r0), add_up, (%t, 7);", module=module) == 7


def test_an_initial_value_may_hold_an_address_byte_by_byte():
    parts = ", ".join(f"0xFF{'00' * i}(generic(numbers) + 4)" for i in range(8))
    module = f""".global .attribute(.managed) .u32 numbers[] = {{5, 6}};
        .const .align 8 .u8 pointer[8] = {{{parts}}};"""
    assert result("ld.const.u64 %d0, [pointer]; ld.u32 %r0, [%d0];", module=module) == 6


OTHERS = """.global .texref picture;
    .shared .b8 large[200000];
    .func unreadable() { mov.b32 %r0, ? ; }
    .entry other(.param .texref t) { call unreadable; }
    .entry greedy() { st.shared.b8 [large], 0; }"""


def test_what_other_kernels_use_does_not_matter():
    assert result("mov.b32 %r0, 1;", module=OTHERS, entry="test") == 1


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("call unreadable;", r"expected an operand, but found '\?'"),
        ("call elsewhere;", "elsewhere is not defined in this PTX"),
        ("mov.u64 %d0, greedy;", "launches from the device are not modelled"),
        ("mov.b32 %r0, 1 / 0;", "divided by zero"),
    ],
)
def test_what_this_kernel_uses_is_refused_with_its_cause(body, cause):
    with pytest.raises(ww.CompileError, match=cause):
        result(body, module=OTHERS, entry="test")


def test_an_entry_that_cannot_be_read_is_refused_when_it_is_asked_for():
    with pytest.raises(ww.ArgumentError, match="expected a type"):
        ww.load_ptx(source("", {}, module=OTHERS), {}, entry="other", block=1)
