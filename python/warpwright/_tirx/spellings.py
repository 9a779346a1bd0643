"""What TIRx spells differently from `warpwright.lang`."""

from __future__ import annotations

import operator
from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from typing import Any, Self

from warpwright import lang as T
from warpwright import scheduler
from warpwright._frontend.statements import InlineFunction
from warpwright._frontend.values import Expr, Scalar, Value, is_pointer, type_name
from warpwright._jit.kernels import source_of

__all__ = [
    "alloc_scalar",
    "cta_id_in_cluster",
    "evaluate",
    "inline",
    "jit",
    "prim_func",
    "reinterpret",
    "shared_scalar",
]


def prim_func(function: Callable[..., Any]) -> T.Kernel:
    return T.Kernel(source_of(function, is_tirx=True), {}, {})


def jit(function: Callable[..., Any]) -> T.JitKernel:
    return T.JitKernel(source_of(function, is_tirx=True))


def inline(function: Callable[..., Any]) -> InlineFunction:
    return InlineFunction.of(function, is_tirx=True)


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


def alloc_scalar(dtype: object = "float32", scope: str = "local") -> Scalar:
    """A variable that is read and assigned by name, in registers or in shared memory."""
    return Scalar.within(T.alloc_buffer((1,), dtype, scope=scope, align=1)._buffer)


def shared_scalar(dtype: object = "float32") -> Scalar:
    """One variable for the whole CTA."""
    return alloc_scalar(dtype, "shared")


def cta_id_in_cluster(extents: Any = (), preferred: object = None) -> Any:
    """Clusters are always launched with `extents`, which is what TIRx falls back on."""
    return T.cta_id_in_cluster(extents)


def evaluate(call: object) -> None:
    """An instruction has been written by the time that it is an argument."""


class ClusterPersistentScheduler2D(scheduler.ClusterPersistentScheduler2D):
    @property
    def tile_count(self) -> Any:
        """How many tiles this cluster has finished."""
        return self.work_idx // self._stride

    tile_idx = tile_count


def any_of(first: Value, *others: Value) -> Any:
    return reduce(operator.or_, map(T.bool, (first, *others)))


def all_of(first: Value, *others: Value) -> Any:
    return reduce(operator.and_, map(T.bool, (first, *others)))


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
