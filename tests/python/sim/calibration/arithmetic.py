"""Instructions on registers, each on 8,192 sets of awkward and random operands."""

import re
from functools import cache
from itertools import product

import numpy as np

from calibration.case import Case, noise

THREADS = 8192
EDGES = 64  # values, each of which meets every other

# A form is an opcode and its operands, the result first: h, r and d are registers of 16, 32 and 64
# bits, and p a predicate. [a|b] stands for each choice in turn.
FORMS = """
[add|sub|min|max|mul.lo|mul.hi].[s|u]16 h h h
[add|sub|min|max|mul.lo|mul.hi|div|rem].[s|u]32 r r r
[add|sub|min|max|mul.lo|mul.hi].[s|u]64 d d d
[add|sub].sat.s32 r r r
[add|min|max].[s|u]16x2 r r r
[min|max].relu.[s32|s16x2] r r r
mul.wide.[s|u]16 r h h
mul.wide.[s|u]32 d r r
mad.wide.[s|u]32 d r r d
[mad.lo|mad.hi|mad24.lo|mad24.hi|sad].[s|u]32 r r r r
mad.[lo|hi].[s|u]64 d d d d
mul24.[lo|hi].[s|u]32 r r r
[dp4a|dp2a.lo|dp2a.hi].[s|u]32.[s|u]32 r r r r
[abs|neg].s16 h h
[abs|neg].s32 r r
[abs|neg].s64 d d
[and|or|xor].pred p p p
[and|or|xor|shl].b32 r r r
[not|cnot|brev|popc|clz].b32 r r
[not|brev].b64 d d
[popc|clz].b64 r d
[shl.b|shr.s|shr.u]16 h h r
shr.[s|u]32 r r r
[shl.b|shr.s|shr.u]64 d d r
shf.[l|r].[clamp|wrap].b32 r r r r
lop3.b32 r r r r [0x1E|0xCA]
bfe.[s|u]32 r r r r
bfe.[s|u]64 d d [5|60] [7|40]
bfi.b32 r r r r r
bfi.b64 d d d [5|60] [7|40]
bfind[|.shiftamt].[s|u]32 r r
bfind[|.shiftamt].[s|u]64 r d
[bmsk.clamp.b|bmsk.wrap.b|szext.clamp.s|szext.wrap.s|szext.clamp.u]32 r r r
prmt.b32[|.f4e|.b4e|.rc8|.ecl|.ecr|.rc16] r r r r
setp.[eq|ne|lt|le|gt|ge].[s32|u32|f32] p r r
setp.[equ|neu|ltu|leu|gtu|geu|num|nan|lt.ftz].f32 p r r
setp.[lt|ge].[s16|u16|f16|bf16] p h h
setp.[lt|ge].[s64|u64|f64] p d d
setp.lt.[and|or|xor].s32 p r r p
set.[lt|neu].[u32.f32|f32.f32|f16x2.f16x2|u32.f16x2|bf16x2.bf16x2] r r r
selp.b32 r r r p
selp.b64 d d d p
slct.b32.[s32|f32] r r r r
[add|sub|mul].[rn|rz|rm|rp|rn.ftz|rn.sat].f32 r r r
fma.[rn|rz|rm|rp|rn.ftz|rn.sat].f32 r r r r
div.[rn|rz|rm|rp|rn.ftz].f32 r r r
[sqrt|rcp].[rn|rz|rm|rp].f32 r r
[min|max][|.NaN|.ftz|.xorsign.abs].f32 r r r
[abs|neg][|.ftz].f32 r r
copysign.f32 r r r
testp.[finite|infinite|number|notanumber|normal|subnormal].f32 p r
[add.rn|sub.rz|mul.rm|div.rn|div.rp|min|max].f64 d d d
fma.[rn|rz].f64 d d d d
[sqrt.rn|rcp.rn|abs|neg].f64 d d
[add.rn|sub.rn|mul.rn|min|max|max.NaN].[f16|bf16] h h h
[add.rn|sub.rn|mul.rn|min|max|min.NaN].[f16x2|bf16x2] r r r
[add|mul].rn.[ftz|sat].f16x2 r r r
fma.rn[|.relu].[f16x2|bf16x2] r r r r
[abs|neg].[f16x2|bf16x2] r r
cvt[|.sat].[s8|u8|s16|u16].[s32|u32] r r
cvt.[s32|u32].[s8|u8|s16|u16] r r
cvt.[s64|u64].[s32|u32] d r
cvt[|.sat].[s32|u32].[s64|u64] r d
cvt.[rn|rz|rm|rp].f32.[s32|u32] r r
cvt.[rn|rz|rm|rp].f32.[s64|u64|f64] r d
cvt.[rn|rp].f64.[s64|u64] d d
cvt.[rn|rz].[f16|bf16].[s32|u32|f32] h r
cvt.rn.[f16|bf16].f64 h d
cvt.[rni|rzi|rmi|rpi].[s32|u32|f32].f32 r r
cvt.rzi.[s16|u16|s8|u8].f32 h r
cvt.rzi.[s64|u64].f32 d r
cvt.rni.[s32|u32].f64 r d
cvt.[rni|rzi].[s64|u64|f64].f64 d d
cvt.rzi.s32.[f16|bf16] r h
cvt.[ftz|sat].f32.f32 r r
cvt.f64.f32 d r
cvt.f32.[f16|bf16] r h
cvt.[rn|rz][|.relu|.satfinite].[f16x2|bf16x2].f32 r r r
cvt.[rna|rn|rz|rna.satfinite].tf32.f32 r r
cvt.rn.satfinite[|.relu].[e4m3x2|e5m2x2].f32 h r r
cvt.rn.satfinite.[e4m3x2|e5m2x2].f16x2 h r
cvt.rn[|.relu].f16x2.[e4m3x2|e5m2x2] r h
cvt.pack.sat.[s16|u16].s32 r r r
cvt.pack.sat.[s8|u8].s32.b32 r r r r
shfl.sync.[up|down|bfly|idx].b32 r r r [0|31|0x181F|0x1800] -1
vote.sync.ballot.b32 r p -1
vote.sync.[all|any|uni].pred p p -1
match.[any|all].sync.b32 r r -1
redux.sync.[add.s|min.s|max.u|and.b|or.b|xor.b]32 r r -1
movmatrix.sync.aligned.m8n8.trans.b16 r r
"""

# Sequences that one form cannot spell. They read %r1 to %r4, and write %r0.
SEQUENCES = {
    "carry of add": "add.cc.u32 %r0, %r1, %r2; addc.u32 %r0, %r3, %r4;",
    "borrow of sub": "sub.cc.u32 %r0, %r1, %r2; subc.u32 %r0, %r3, %r4;",
    "carry of mad": "mad.lo.cc.u32 %r0, %r1, %r2, %r3; madc.hi.u32 %r0, %r1, %r2, %r4;",
    "elect": "elect.sync %r0|%p0, -1; @%p0 add.u32 %r0, %r0, 100;",
    "pack and unpack": "mov.b32 {%h0, %h1}, %r1; mov.b32 %r0, {%h1, %h0};",
}

# Atomics work on the result's own word, which starts as the first operand.
ATOMICS = """
[add.u|min.s|max.u|inc.u|dec.u|and.b|or.b|xor.b|exch.b|add.f]32 r
add.noftz.[f16x2|bf16x2] r
[add.u|min.s|max.u|add.f]64 d
"""


def expand(pattern):
    parts = [part.split("|") for part in pattern.replace("]", "[").split("[")]
    return ["".join(choice) for choice in product(*parts)]


@cache
def pool(bits):
    """EDGES awkward integers and floats of this width, then random ones of every size."""
    unsigned, top = np.dtype(f"u{bits // 8}"), 1 << (bits - 1)
    numbers = [0.5, 1, -1, 1.5, -2.5, 3, 0.1, 255.5, 448, 464, 65504, np.inf, -np.inf, np.nan]
    wide = [2.0**31, -(2.0**31), 2.0**32, 2.0**63, 65520, 1 + 2**-8, 1 + 2**-11, 2**-25, 2**-126]
    edges = [0, 1, 2, 3, 7, 8, 15, 16, 24, 31, 32, 33, 63, 64, 127, 128, 255, 256, top - 1, top]
    edges += [top + 1, 2 * top - 1, 2 * top - 2, 2 * top - 128]
    edges += np.array(numbers + wide * (bits > 16), f"f{bits // 8}").view(unsigned).tolist()
    halves = [0x7F80, 0xFF80, 0x7FC0, 0x3F80, 0x0080, 0x7F7F, 0x7C00, 0x7BFF, 0x0400, 0x3C00]
    edges += [half * (0x10001 if bits == 32 else 1) for half in halves]
    random = noise(THREADS, bits)
    moderate = ((random % 2**20).astype(float) - 2**19) / 2.0 ** (4 + random % 19)
    mixed = np.where(
        random >> 62 == 0, random.astype(unsigned), moderate.astype(f"f{bits // 8}").view(unsigned)
    )
    return np.concatenate([np.array(edges, unsigned), mixed])


def operands(kinds):
    """The first half of the threads cross the edges, and the second half draw on the whole pool."""
    thread = np.arange(THREADS)
    columns = np.zeros((THREADS, 4), np.uint64)
    for i, kind in enumerate(kinds):
        drawn = noise(THREADS, 100 + i).astype(np.int64)
        crossed = (thread // EDGES**i if i < 2 else drawn) % EDGES
        values = pool({"h": 16, "d": 64}.get(kind, 32))
        columns[:, i] = values[np.where(thread < EDGES**2, crossed, drawn % len(values))]
    return {"x": columns, "out": np.zeros(THREADS, np.uint64)}


def is_nan(bits, width):
    return np.isnan(bits.astype(f"u{width // 8}").view(f"f{width // 8}"))


def open_bits(opcode, kinds):
    """The manual does not say which NaN a double gives, and Hopper's cvt.rna may give none."""
    if opcode.startswith("cvt.rna"):
        return lambda out: out * ~is_nan(operands(kinds)["x"][:, 0], 32)
    if re.fullmatch(r"cvt\.\w+\.b?f\d+\.f64", opcode):
        return lambda out: out * ~is_nan(operands(kinds)["x"][:, 0], 64)
    if re.fullmatch(r"cvt\.f64\.f32|(?!cvt|setp).*\.f64", opcode):
        return lambda out: np.where(is_nan(out, 64), np.uint64(1), out)
    return lambda out: out


STORES = {
    "p": "selp.b32 %r0, 1, 0, %p0; st.global.b32 [%d9], %r0;",
    "h": "st.global.b16 [%d9], %h0;",
    "r": "st.global.b32 [%d9], %r0;",
    "d": "st.global.b64 [%d9], %d0;",
}


def case(name, statements, kinds):
    """Operand i is in register i of each width, and %d9 points at the thread's result."""
    loads = "".join(
        f"ld.global.b64 %d{i}, [%d8 + {8 * i - 8}]; cvt.u32.u64 %r{i}, %d{i};"
        f" cvt.u16.u64 %h{i}, %d{i}; and.b32 %r9, %r{i}, 1; setp.ne.u32 %p{i}, %r9, 0;"
        for i in range(1, len(kinds) + 1)
    )
    body = f"""
        mad.lo.u32 %r8, %cta, 256, %t; GLOBAL(%d8, %x, %r8, 32); GLOBAL(%d9, %out, %r8, 8);
        {loads}
        {statements}"""
    options = {"grid": THREADS // 256, "threads": 256}
    return Case(name, body, lambda: operands(kinds), options, open_bits(name, kinds))


def cases():
    for pattern in FORMS.strip().splitlines():
        for opcode, result, *sources in map(str.split, expand(pattern)):
            names = [f"%{s}{i}" if s.isalpha() else s for i, s in enumerate([result, *sources])]
            yield case(
                " ".join([opcode, *(s for s in sources if not s.isalpha())]),
                f"{opcode} {', '.join(names)}; {STORES[result]}",
                [s for s in sources if s.isalpha()],
            )
    for name, statements in SEQUENCES.items():
        yield case(name, statements + STORES["r"], "rrrr")
    for pattern in ATOMICS.strip().splitlines():
        for opcode, kind in map(str.split, expand(pattern)):
            start = STORES[kind].replace("0;", "1;")
            atomic = f"atom.global.{opcode} %{kind}0, [%d9], %{kind}2;"
            yield case(f"atom.{opcode}", start + atomic, kind * 2)
