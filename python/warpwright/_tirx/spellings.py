"""What TIRx's expressions spell differently from `warpwright.lang`."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from typing import TYPE_CHECKING, Any

from warpwright import _compiler
from warpwright import lang as T
from warpwright._base.errors import CompileError
from warpwright._frontend.values import Expr, Value, is_pointer, type_name
from warpwright._tirx.absent import lacking
from warpwright._tirx.intrinsics import copies
from warpwright._tirx.intrinsics.operands import constant, typed

if TYPE_CHECKING:
    from typing_extensions import Self


class PrimType(str):
    __slots__ = ()

    def __new__(cls, dtype: object) -> Self:
        return super().__new__(cls, type_name(dtype))

    @property
    def dtype(self) -> str:
        return str(self)


@dataclass(frozen=True)
class PointerType:
    element_type: str
    storage_scope: str = "global"


def reinterpret(dtype: object, value: Value) -> Expr:
    """As `T.reinterpret`. Pointers have no element type, and each knows its memory already."""
    if not isinstance(dtype, PointerType):
        return T.reinterpret(dtype, value)
    space = (dtype.storage_scope or "global").removesuffix(".dyn")
    return T.reinterpret("handle" if is_pointer(value) else f"{space} pointer", value)


def evaluate(call: object) -> None:
    """An instruction has been written by the time that it is an argument."""


def call_intrin(dtype: object, func_name: str, *args: Any) -> None:
    if func_name.replace(".", "_") != "tirx_ptx_cp_async_bulk_tensor_g2s_cluster":
        raise CompileError(
            lacking(f"the intrinsic {func_name}"), fix="call it by its name in T.ptx"
        )
    copies.tensor_load(*args)


def static_assert(condition: Value, message: str = "") -> None:
    if not constant(condition):
        raise CompileError(message or f"{condition} is not known to hold")


def shuffled(vectors: Sequence[Value], indices: Sequence[int]) -> Expr:
    """Some of the lanes of these vectors and scalars, counted on from one to the next."""
    lanes: list[Expr] = []
    for each in map(typed, vectors):
        count = int(each.dtype.partition("x")[2] or 0)
        lanes += [each[i] for i in range(count)] or [each]
    return T.vector(*(lanes[i] for i in indices))


def _extreme(dtype: object, sign: int) -> Expr:
    name = type_name(dtype)
    bits = _compiler.bits_of(name)
    if "float" in name:
        below_infinity = T.reinterpret(f"uint{bits}", T.cast(sign * math.inf, name)) - 1
        return T.reinterpret(name, below_infinity)
    least = 0 if name.startswith("u") else -(1 << bits - 1)
    return T.cast(least + ((1 << bits) - 1) * (sign > 0), name)


def _converted(dtype: object, value: Value) -> Any:
    return T.cast(value, dtype)


def _byte_offset(pointer: Expr, offset: Value, dtype: object = None) -> Any:
    return T.byte_offset(pointer, offset)


def any_of(first: Value, *others: Value) -> Any:
    return reduce(operator.or_, map(T.bool, (first, *others)))


def all_of(first: Value, *others: Value) -> Any:
    return reduce(operator.and_, map(T.bool, (first, *others)))


EXPRESSIONS = {
    "And": all_of,
    "Broadcast": lambda value, lanes: T.vector(*[value] * lanes),
    "Cast": _converted,
    "FloatImm": _converted,
    "IntImm": _converted,
    "Not": lambda value: ~T.bool(value),
    "Or": any_of,
    "Shuffle": shuffled,
    "Var": lambda name, ty: ty,  # as in `p: T.let[T.Var("p", ty)]`, where it only gives a type
    "call_intrin": call_intrin,
    "const": lambda value, dtype=None: T.cast(value, dtype) if dtype else typed(value),
    "evaluate": evaluate,
    "fabs": T.abs,
    "floordiv": operator.floordiv,
    "floormod": operator.mod,
    "handle_add_byte_offset": _byte_offset,
    "infinity": lambda dtype: T.cast(math.inf, dtype),
    "likely": lambda condition: condition,
    "max_value": lambda dtype: _extreme(dtype, 1),
    "min_value": lambda dtype: _extreme(dtype, -1),
    "ptr_byte_offset": _byte_offset,
    "reinterpret": reinterpret,
    "static_assert": static_assert,
    "tvm_storage_sync": lambda scope: T.cuda.warp_sync() if scope == "warp" else T.cuda.cta_sync(),
    **{
        f"{kind[0]}{n}": getattr(T, f"{kind}{n}")
        for kind in ("int", "uint")
        for n in (8, 16, 32, 64)
    },
    "f16": T.float16,
    "bf16": T.bfloat16,
    "f64": T.float64,
}


class IketProfiler:
    """Marks for TVM's in-kernel tracer. Those that nest are ww.profile's, and emit nothing
    otherwise; a range that is held in a token is not recorded."""

    def __init__(self) -> None:
        self._open: list[str] = []

    def mark(self, name: str, payload: object = None) -> None:
        T.cuda.profile_event(name)

    def range_push(self, name: str, payload: object = None) -> None:
        self._open.append(name)
        T.cuda.profile_event(name, "begin")

    def range_pop(self) -> None:
        if self._open:
            T.cuda.profile_event(self._open.pop(), "end")

    def range_start(self, *args: object, **options: object) -> Expr:
        return T.uint32(0)

    def range_end(self, *args: object, **options: object) -> None:
        pass

    sentinel_token = range_start
