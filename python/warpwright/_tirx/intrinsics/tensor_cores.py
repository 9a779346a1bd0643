"""mma.sync, wgmma and tcgen05, on registers that are named one by one."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from warpwright import _compiler
from warpwright import lang as T
from warpwright._base.errors import CompileError
from warpwright._frontend.values import Expr, Value
from warpwright._tirx.intrinsics.descriptors import kind_of, scaled_kind_of
from warpwright._tirx.intrinsics.operands import (
    constant,
    dotted,
    in_cluster,
    multicast_mask,
    numbered,
    only_if,
    read,
    run_of,
    shared,
    words_holding,
    write,
)
from warpwright._tirx.intrinsics.table import spelled

_PTX_TYPES = {
    "float16": "f16", "bfloat16": "bf16", "float32": "f32", "float64": "f64", "tf32": "tf32",
    "tensor_float32": "tf32", "float8_e4m3fn": "e4m3", "float8_e5m2": "e5m2", "int32": "s32",
    "int8": "s8", "uint8": "u8", "int4": "s4", "uint4": "u4",
}  # fmt: skip


def _ptx_type(dtype: str) -> str:
    if dtype not in _PTX_TYPES:
        raise CompileError(f"the tensor cores take no {dtype}")
    return _PTX_TYPES[dtype]


def mma_sync(name: str, sums: Sequence[Expr], a: Sequence[Expr], b: Sequence[Expr]) -> Any:
    """`sums + a @ b`, by the mma.sync that has this shape, layouts and types."""
    first, groups = 0, []
    for registers in (sums, a, b, sums):
        groups.append(f"{{{numbered(first, len(registers))}}}")
        first += len(registers)
    text = f"mma.sync.aligned{name} {', '.join(groups)};"
    types = tuple(each.dtype for each in sums)
    return T.ptx.inline(text, *a, *b, *sums, return_type=types, volatile=True)


@spelled("ptx.mma")
def mma(
    shape: str, a_layout: str, b_layout: str, d_type: str, a_type: str, b_type: str, c_type: str,
    d_ptrs: Sequence[Expr], a_ptrs: Sequence[Expr], b_ptrs: Sequence[Expr],
    c_ptrs: Sequence[Expr] | None = None, saturate: bool = False,
) -> None:  # fmt: skip
    """Each pointer is to one register. Without `c_ptrs`, the sums start from zero."""
    if c_type != d_type:
        raise CompileError(f"T.ptx.mma sums in one type, but is given {c_type} and {d_type}")
    word, total = (t if t in ("float32", "float64") else "uint32" for t in (a_type, d_type))
    a, b = ([read(each, word) for each in pointers] for pointers in (a_ptrs, b_ptrs))
    sums = [read(each, total) for each in c_ptrs] if c_ptrs else [T.cast(0, total)] * len(d_ptrs)
    types = map(_ptx_type, (d_type, a_type, b_type, c_type))
    T.cuda.warp_sync()
    results = mma_sync(
        dotted(shape, a_layout, b_layout, saturate and "satfinite", *types), sums, a, b
    )
    for pointer, result in zip(d_ptrs, results, strict=True):
        write(pointer, result)


def _wgmma(
    a: Any, b: Value, sums: Sequence[Expr], *, M: int, N: int, K: int, in_dtype: str,
    out_dtype: str, transA: bool, transB: bool, scaleA: float, scaleB: float, scaleD: Value,
) -> None:  # fmt: skip
    if (M, out_dtype, scaleA, scaleB) != (64, "float32", 1, 1):
        raise CompileError("Warpwright's wgmma takes M=64, float32 sums, and scaleA=scaleB=1")
    if (registers := run_of(sums)) is None:
        raise CompileError("wgmma's sums must follow each other in one local array")
    name = "tf32" if in_dtype == "float32" else _ptx_type(in_dtype)
    flips = {"trans_b": int(transB)} | ({} if isinstance(a, T.Tile) else {"trans_a": int(transA)})
    options: dict[str, Any] = {"types": f"{name}.{name}"} | (flips if "f16" in name else {})
    T.ptx.wgmma.mma_async(registers, a, b, scaleD, N, **options)


@spelled("ptx.wgmma.mma_async.ss")
def wgmma_from_shared(descA: Value, descB: Value, *accums: Expr, **options: Any) -> None:
    _wgmma(descA, descB, accums, **options)


@spelled("ptx.wgmma.mma_async.rs")
def wgmma_from_registers(descB: Value, *registers: Expr, **options: Any) -> None:
    if (a := run_of(registers[:4])) is None:
        raise CompileError("wgmma's four registers of A must follow each other in one local array")
    _wgmma(a, descB, registers[4:], **options)


@spelled("ptx.wgmma.noop_barrier")
def noop_barrier(reg: Expr) -> None:
    """The compiler ties a wgmma's registers to its fences and waits by itself."""


@spelled("cuda.get_tmem_addr")
def tmem_address(addr: Value, row_offset: Value, col_offset: Value) -> Expr:
    return T.uint32(addr) + (T.uint32(row_offset) << 16) + T.uint32(col_offset)


@spelled("ptx.tcgen05.alloc")
def alloc(dst_ptr: Any, n_cols: int, cta_group: int = 1) -> None:
    T.ptx.tcgen05.alloc(shared(dst_ptr), n_cols, cta_group)


@spelled("ptx.tcgen05.commit")
def commit(bar: Any, cta_group: int = 1, cta_mask: Value = 0, *, pred: Value | None = None) -> None:
    with only_if(pred):
        T.ptx.tcgen05.commit(in_cluster(bar), cta_group, multicast_mask(cta_mask))


@spelled("ptx.tcgen05.cp")
def cp(
    taddr: Value, src_desc: Value, *, shape: str, cta_group: int = 1, multicast: str = "",
    decompress: str = "", row: Value = 0, col: Value = 0,
) -> None:  # fmt: skip
    if decompress:
        raise CompileError("Warpwright's tcgen05.cp cannot decompress", fix="use T.ptx.inline")
    form: Any = f"{shape}.{multicast.removeprefix('warpx2::')}" if shape == "64x128b" else shape
    T.ptx.tcgen05.cp(tmem_address(taddr, row, col), src_desc, form, cta_group)


def _check_words(regs: Sequence[Expr], is_packed: bool) -> None:
    if is_packed:
        raise CompileError("Warpwright's tcgen05.ld and st neither pack nor unpack 16-bit values")
    if not regs or any(_compiler.bits_of(each.dtype) != 32 for each in regs):
        raise CompileError("tcgen05.ld and st take registers of 32 bits")


@spelled("ptx.tcgen05.ld")
def ld(
    src_addr: Value, *regs: Expr, shape: Any, num: int, row: Value = 0, col: Value = 0,
    pack: bool = False,
) -> None:  # fmt: skip
    _check_words(regs, pack)
    run = run_of(regs)
    words = T.alloc_local((len(regs),), "uint32") if run is None else run
    T.ptx.tcgen05.ld(words, tmem_address(src_addr, row, col), shape, num)
    if run is None:  # they can be moved to their places only once they have landed
        T.ptx.tcgen05.wait.ld()
        for i, each in enumerate(regs):
            write(T.address_of(each), words[i])


@spelled("ptx.tcgen05.st")
def st(
    dst_addr: Value, *regs: Expr, shape: Any, num: int, row: Value = 0, col: Value = 0,
    unpack: bool = False,
) -> None:  # fmt: skip
    _check_words(regs, unpack)
    T.ptx.tcgen05.st(tmem_address(dst_addr, row, col), words_holding(regs), shape, num)


@spelled("ptx.tcgen05.mma")
def tcgen05_mma(
    d_tmem_addr: Value, a_operand: Value, b_desc: Value, i_desc: Value, *disable_output_lane: Value,
    d_dtype: str, a_dtype: str, b_dtype: str, use_a_tmem: bool, cta_group: int,
    enable_input_d: Value = 1, scale_input_d: int = 0, weight_stationary: bool = False,
    pred: Value | None = None,
) -> None:  # fmt: skip
    if scale_input_d or any(constant(mask) != 0 for mask in disable_output_lane):
        raise CompileError(
            "Warpwright's tcgen05.mma has neither scale_input_d nor disable_output_lane",
            fix="use T.ptx.inline",
        )
    form: Any = T.ptx.tcgen05.mma.ws if weight_stationary else T.ptx.tcgen05.mma
    operands = d_tmem_addr, a_operand, b_desc, i_desc, enable_input_d, kind_of(a_dtype, b_dtype)
    with only_if(pred):
        (form.tmem_a if use_a_tmem else form)(*operands, *[cta_group] * (not weight_stationary))


@spelled("ptx.tcgen05.mma.block_scale")
def scaled_mma(
    d_tmem_addr: Value, a_operand: Value, b_desc: Value, sfa_tmem_addr: Value,
    sfb_tmem_addr: Value, i_desc: Value, *, d_dtype: str, a_dtype: str, b_dtype: str,
    sfa_dtype: str, sfb_dtype: str, use_a_tmem: bool, cta_group: int, enable_input_d: Value = 1,
) -> None:  # fmt: skip
    form: Any = T.ptx.tcgen05.mma.block_scale
    kind = scaled_kind_of(a_dtype, b_dtype, sfa_dtype)
    operands = d_tmem_addr, a_operand, b_desc, i_desc, sfa_tmem_addr, sfb_tmem_addr, enable_input_d
    (form.tmem_a if use_a_tmem else form)(*operands, kind, cta_group)
