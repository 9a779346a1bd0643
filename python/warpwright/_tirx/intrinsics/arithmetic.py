"""Instructions on a thread's own values. TIRx holds a pair of floats in one integer."""

from __future__ import annotations

from functools import partial
from typing import Any

from warpwright import _compiler
from warpwright import lang as T
from warpwright._base.errors import CompileError
from warpwright._frontend.values import Expr, Value
from warpwright._tirx.intrinsics.operands import dotted, numbered, read, typed, write
from warpwright._tirx.intrinsics.table import spelled


def _rounded(op: str, form: str, values: list[Expr], rounding: Any, ftz: bool, sat: bool) -> Any:
    if form != "f64" and not ftz and not sat:
        return getattr(T.ptx, op)(*values, rounding or "rn")
    modifiers = dotted(rounding, ftz and "ftz", sat and "sat", form)
    text = f"{op}{modifiers} {numbered(0, len(values) + 1)};"
    return T.ptx.inline(text, *values, return_type=values[0].dtype)


def _on_floats(
    op: str, form: str, d: Expr, *values: Value, rounding: str = "rn", ftz: bool = False,
    sat: bool = False,
) -> None:  # fmt: skip
    operands = [T.cast(each, f"float{form[1:]}") for each in values]
    write(d, _rounded(op, form, operands, rounding, ftz, sat))


def _on_pairs(
    op: str, *args: Expr, rounding: str = "rn", ftz: bool = False, dps: bool = True,
    return_dtype: str = "uint64",
) -> Any:  # fmt: skip
    """With `dps`, the first argument is where the result goes."""
    pairs = [T.reinterpret("float32x2", each) for each in args[dps:]]
    result = T.reinterpret(return_dtype, _rounded(op, "f32x2", pairs, rounding, ftz, False))
    return write(args[0], result) if dps else result


for _op in ("add", "sub", "mul", "fma"):
    spelled(f"ptx.{_op}_f32")(partial(_on_floats, _op, "f32"))
    spelled(f"ptx.{_op}_f64")(partial(_on_floats, _op, "f64"))
    spelled(f"ptx.{_op}_f32x2")(partial(_on_pairs, _op))
spelled("cuda.fadd2_rn")(partial(_on_pairs, "add", dps=False))
spelled("cuda.fmul2_rn")(partial(_on_pairs, "mul", dps=False))


@spelled("ptx.max_f32")
def max_f32(a: Value, b: Value, *, ftz: bool = False, nan: bool = False) -> Any:
    text = f"max{dotted(ftz and 'ftz', nan and 'NaN')}.f32 %0, %1, %2;"
    return T.ptx.inline(text, T.float32(a), T.float32(b), return_type="float32")


spelled("ptx.reduce3_max_f32")(lambda a, b, c: T.max(T.max(a, b), c))
spelled("ptx.reduce3_min_f32")(lambda a, b, c: T.min(T.min(a, b), c))


@spelled("cuda.fdividef")
def fdividef(x: Value, y: Value) -> Any:
    operands = T.float32(x), T.float32(y)
    return T.ptx.inline("div.approx.ftz.f32 %0, %1, %2;", *operands, return_type="float32")


@spelled("ptx.add_rn_f32_bf16")
def add_bfloat16(total: Value, bits: Value) -> Any:
    return T.ptx.add(T.float32(T.reinterpret("bfloat16", T.uint16(bits))), total)


@spelled("ptx.fns_b32")
def nth_set_bit(mask: Value, base: Value, offset: Value) -> Any:
    operands = T.uint32(mask), T.uint32(base), T.int32(offset)
    return T.ptx.inline("fns.b32 %0, %1, %2, %3;", *operands, return_type="uint32")


@spelled("cuda.ffs_u32")
def first_set_bit(value: Value) -> Any:
    bits = T.uint32(value)
    return 32 - T.clz(bits & (~bits + 1))


def _pair(dtype: str, x: Value, y: Value) -> Expr:
    bits = 2 * _compiler.bits_of(dtype)
    return T.reinterpret(f"uint{bits}", T.vector(T.cast(x, dtype), T.cast(y, dtype)))


def _floats(pair: Value) -> Expr:
    return T.reinterpret("float32x2", pair)


def _bfloats(pair: Value) -> Expr:
    return T.reinterpret("bfloat16x2", T.uint32(pair))


spelled("cuda.make_float2")(partial(_pair, "float32"))
spelled("cuda.float2_x")(lambda packed: _floats(packed)[0])
spelled("cuda.float2_y")(lambda packed: _floats(packed)[1])
spelled("cuda.uint_as_float")(lambda bits: T.reinterpret("float32", T.uint32(bits)))
spelled("cuda.float_as_uint")(lambda x: T.reinterpret("uint32", T.float32(x)))
spelled("cuda.half2float", "cuda.bfloat162float")(T.float32)
spelled("cuda.hmin2")(lambda a, b: T.reinterpret("uint32", T.min(_bfloats(a), _bfloats(b))))
spelled("cuda.hmax2")(lambda a, b: T.reinterpret("uint32", T.max(_bfloats(a), _bfloats(b))))


@spelled("cuda.float22bfloat162_rn_from_float2")
def to_bfloats(packed: Value) -> Expr:
    return T.reinterpret("uint32", T.cast(_floats(packed), "bfloat16x2"))


@spelled("cuda.bfloat1622float2")
def from_bfloats(packed: Value) -> Expr:
    return T.reinterpret("uint64", T.cast(_bfloats(packed), "float32x2"))


spelled("cuda.float22bfloat162_rn")(lambda v0, v1: to_bfloats(_pair("float32", v0, v1)))


def _convert_pairs(source: str, result: str, pairs: int, src: Expr, dst: Expr) -> None:
    for i in range(pairs):
        floats = T.vector(read(src, source, 2 * i), read(src, source, 2 * i + 1))
        converted = T.cast(floats, f"{result}x2")
        for lane in range(2):
            write(dst, converted[lane], 2 * i + lane)


spelled("cuda.float22half2")(lambda dst, src: _convert_pairs("float32", "float16", 1, src, dst))
spelled("cuda.half8tofloat8")(partial(_convert_pairs, "float16", "float32", 4))
spelled("cuda.float8tohalf8")(partial(_convert_pairs, "float32", "float16", 4))


@spelled("cuda.fp8x4_e4m3_from_float4")
def four_fp8s(x: Value, y: Value, z: Value, w: Value) -> Expr:
    pair = partial(cvt, dtype="e4m3x2", atype="f32", rounding="rn", satfinite=True)
    return T.reinterpret("uint32", T.vector(pair(y, x), pair(w, z)))


_HELD_AS = {
    **{f"u{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
    **{f"s{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    "f32": "float32",
    "f64": "float64",
    "e2m1x2": "uint8",
    **dict.fromkeys(("f16", "bf16", "e4m3x2", "e5m2x2", "e2m3x2", "e3m2x2", "ue8m0x2"), "uint16"),
    **dict.fromkeys(("tf32", "f16x2", "bf16x2"), "uint32"),
}


def _register_for(form: str) -> str:
    if form not in _HELD_AS:
        raise CompileError(f"T.ptx.cvt has no type {form!r}", fix=f"use {', '.join(_HELD_AS)}")
    return _HELD_AS[form].replace("int8", "int16")


@spelled("ptx.cvt")
def cvt(
    *values: Value, dtype: str, atype: str, rounding: str = "", ftz: bool = False,
    sat: bool = False, relu: bool = False, satfinite: bool = False,
) -> Expr:  # fmt: skip
    """Narrow floats are given and returned as their bits."""
    held = _register_for(atype)
    operands = [
        T.reinterpret(held, each)
        if "int" in held and "int" not in each.dtype
        else T.cast(each, held)
        for each in map(typed, values)
    ]
    flags = {"ftz": ftz, "sat": sat, "relu": relu, "satfinite": satfinite}
    name = "cvt" + dotted(rounding, *(flag for flag, on in flags.items() if on), dtype, atype)
    sources = numbered(1, len(values))
    text = f"{name} %0, {sources};"
    if atype == "e2m1x2":  # PTX wants a register of one byte
        text = f"{{ .reg .b8 pair; cvt.u8.u16 pair, %1; {name} %0, pair; }}"
    elif dtype == "e2m1x2":
        text = f"{{ .reg .b8 pair; {name} pair, {sources}; cvt.u16.u8 %0, pair; }}"
    result: Expr = T.ptx.inline(text, *operands, return_type=_register_for(dtype))
    return T.cast(result, _HELD_AS[dtype])


@spelled("ptx.fetch_register")
def fetch_register(bits: int, reg_name: str) -> Any:
    """A special register, such as "cluster_ctarank"."""
    if bits not in (32, 64) or not reg_name.replace(".", "_").isidentifier():
        raise CompileError(f"there is no {bits}-bit special register {reg_name!r}")
    if reg_name == "cluster_ctarank":  # whose range the compiler knows
        return T.cuda.cluster_rank()
    return T.ptx.inline(f"mov.u{bits} %0, %%{reg_name};", return_type=f"int{bits}", volatile=True)


spelled("cuda.clock64")(lambda: T.uint64(fetch_register(64, "clock64")))
spelled("cuda.nano_sleep")(lambda time: T.ptx.inline("nanosleep.u32 %0;", T.uint32(time)))
spelled("cuda.printf")(T.printf)
