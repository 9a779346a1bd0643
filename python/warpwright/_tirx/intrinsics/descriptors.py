"""The bit fields that tell the tensor cores of their operands, as the PTX manual lays them out."""

from __future__ import annotations

from functools import partial
from typing import Any

from warpwright import lang as T
from warpwright._base.errors import CompileError
from warpwright._frontend.values import Expr, Value
from warpwright._tirx.intrinsics.memory import shared_address
from warpwright._tirx.intrinsics.operands import constant, read, write
from warpwright._tirx.intrinsics.table import spelled

# For each kind of tcgen05.mma, the codes of the types that it multiplies.
_NARROW = {
    "float8_e4m3fn": 0, "float8_e5m2": 1, "float6_e2m3fn": 3, "float6_e3m2fn": 4,
    "float4_e2m1fn": 5,
}  # fmt: skip
_FORMATS = {
    "f16": {"float16": 0, "bfloat16": 1},
    "tf32": {"tf32": 2, "tensor_float32": 2},
    "f8f6f4": _NARROW,
    "i8": {"uint8": 0, "int8": 1},
}
_SUMS = {"float16": 0, "float32": 1, "int32": 2}
_SCALES = {"float8_e4m3fn": 0, "float8_e8m0fnu": 1}


def kind_of(a_dtype: str, b_dtype: str) -> str:
    for kind, formats in _FORMATS.items():
        if a_dtype in formats and b_dtype in formats:
            return kind
    raise CompileError(f"no kind of tcgen05.mma multiplies {a_dtype} by {b_dtype}")


def scaled_kind_of(a_dtype: str, b_dtype: str, sf_dtype: str) -> str:
    if kind_of(a_dtype, b_dtype) != "f8f6f4" or sf_dtype not in _SCALES:
        raise CompileError(f"no kind of tcgen05.mma scales {a_dtype} by {sf_dtype}")
    if not a_dtype == b_dtype == "float4_e2m1fn":
        return "mxf8f6f4"
    return "mxf4" if sf_dtype == "float8_e8m0fnu" else "mxf4nvf4"


def matrix_descriptor(
    swizzles: tuple[int, ...], version: int, addr: Any, ldo: Value, sdo: Value, swizzle: int
) -> Expr:
    """`ldo` and `sdo` count 16 bytes. `swizzles` are the codes of TIRx's modes."""
    if constant(swizzle) not in range(len(swizzles)):
        raise CompileError(f"the swizzle must be a constant below {len(swizzles)}, not {swizzle}")
    low = shared_address(addr) >> 4 & 0x3FFF | (T.uint32(ldo) & 0x3FFF) << 16
    high = T.uint32(sdo) & 0x3FFF | T.uint32(version << 14 | swizzles[constant(swizzle)] << 29)
    return T.reinterpret("uint64", T.vector(low, high))


tcgen05_descriptor = partial(matrix_descriptor, (0, 6, 4, 2, 1), 1)


@spelled("ptx.tcgen05.encode_matrix_descriptor")
def encode_for_tcgen05(desc: Expr, addr: Any, ldo: Value, sdo: Value, swizzle: int) -> None:
    write(desc, tcgen05_descriptor(addr, ldo, sdo, swizzle))


@spelled("ptx.wgmma.encode_matrix_descriptor")
def encode_for_wgmma(desc: Expr, addr: Any, ldo: Value, sdo: Value, swizzle: int) -> None:
    write(desc, matrix_descriptor((0, 6, 4, 2), 0, addr, ldo, sdo, swizzle))


def _common_fields(
    a: int, b: int, *, M: int, N: int, K: int, trans_a: bool, trans_b: bool, n_cta_groups: int = 1,
    neg_a: bool = False, neg_b: bool = False, is_sparse: bool = False,
) -> int:  # fmt: skip
    if M not in (32, 64, 128, 256) or N % 8 or not 8 <= N <= 256:
        raise CompileError(f"tcgen05.mma has no shape of {M} x {N}")
    flags = is_sparse << 2 | neg_a << 13 | neg_b << 14 | trans_a << 15 | trans_b << 16
    return flags | a << 7 | b << 10 | N >> 3 << 17 | M >> 4 << 24


@spelled("ptx.tcgen05.encode_instr_descriptor")
def encode_instruction(
    desc: Expr, *, d_dtype: str, a_dtype: str, b_dtype: str, sat_d: bool = False, **shape: Any
) -> None:
    if d_dtype not in _SUMS:
        raise CompileError(f"tcgen05.mma sums in {', '.join(_SUMS)}, not in {d_dtype}")
    formats = _FORMATS[kind_of(a_dtype, b_dtype)]
    fields = _common_fields(formats[a_dtype], formats[b_dtype], **shape)
    write(desc, T.uint32(fields | sat_d << 3 | _SUMS[d_dtype] << 4))


@spelled("ptx.tcgen05.encode_instr_descriptor_block_scaled")
def encode_scaled_instruction(
    desc: Expr, *, d_dtype: str, a_dtype: str, b_dtype: str, sfa_dtype: str, sfb_dtype: str,
    sfa_tmem_addr: Value, sfb_tmem_addr: Value, **shape: Any,
) -> None:  # fmt: skip
    is_packed = scaled_kind_of(a_dtype, b_dtype, sfa_dtype) != "mxf8f6f4"
    a, b = (1, 1) if is_packed else (_NARROW[a_dtype], _NARROW[b_dtype])
    write(desc, T.uint32(_common_fields(a, b, **shape) | _SCALES[sfa_dtype] << 23))


@spelled("cuda.runtime_instr_desc")
def choose_scale_byte(desc: Expr, sf_id: Value) -> None:
    both = 1 << 29 | 1 << 4
    write(desc, read(desc, "uint32") & ~T.uint32(3 * both) | T.uint32(sf_id) * both)
