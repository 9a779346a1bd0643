"""TIRx's kernels, and the statements that describe their launch and their loops."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from operator import index
from typing import TYPE_CHECKING, Any, NoReturn
from weakref import WeakKeyDictionary

from warpwright import _compiler
from warpwright import lang as T
from warpwright._base.errors import CompileError
from warpwright._frontend.assignments import Let
from warpwright._frontend.build import Build, current
from warpwright._frontend.flow import flow
from warpwright._frontend.kernels import HandleType
from warpwright._frontend.loops import Loop
from warpwright._frontend.statements import InlineFunction
from warpwright._frontend.values import Expr, Named, Value
from warpwright._jit.kernels import source_of
from warpwright._tirx.absent import lacking

if TYPE_CHECKING:
    from typing_extensions import Self

__all__ = [
    "Optional", "attr", "cta_id_in_cluster", "func_attr", "handle", "inline", "jit", "let",
    "prim_func", "serial", "thread_binding", "thread_id_in_wg", "warp_id_in_wg", "warpgroup_id",
]  # fmt: skip


class PrimFunc(T.Kernel):
    """Its attributes change nothing: the compiler works the launch out from the body."""

    attrs: Mapping[str, object] = {}

    def with_attr(self, key: str | Mapping[str, object], value: object = None) -> Self:
        changed = copy.copy(self)
        changed.attrs = {**self.attrs, **({key: value} if isinstance(key, str) else key)}
        return changed

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(lacking(f"PrimFunc.{name}"), name=name, obj=self)


class _Jit(T.JitKernel):
    _kernel_class = PrimFunc

    def specialize(self, **values: object) -> T.Kernel:
        """A tensor that is given as None is left out of the kernel's parameters."""
        absent = [name for name in self._names if values.get(name, 0) is None]
        given = {name: value for name, value in values.items() if name not in absent}
        if not absent:
            return super().specialize(**given)
        self._check_known(given)
        return self._kernel_for(given | dict.fromkeys(absent), dict.fromkeys(absent, "None"))


def _refuse_blocks(s_tir: bool) -> None:
    if s_tir:
        raise CompileError(lacking("s_tir=True, with its blocks and schedules,"))


def prim_func(
    function: Callable[..., Any] | None = None, *, private: bool = False,
    check_well_formed: bool = True, s_tir: bool = False, persistent: bool = False,
) -> Any:  # fmt: skip
    """Kernels are always checked."""
    _refuse_blocks(s_tir)
    return PrimFunc(source_of(function, is_tirx=True), {}, {}) if function else prim_func


def jit(
    function: Callable[..., Any] | None = None, *, private: bool = False,
    check_well_formed: bool = True, s_tir: bool = False, persistent: bool = False,
) -> Any:  # fmt: skip
    _refuse_blocks(s_tir)
    return _Jit(source_of(function, is_tirx=True)) if function else jit


def inline(function: Callable[..., Any]) -> InlineFunction:
    return InlineFunction.of(function, is_tirx=True)


class _Handle(HandleType):
    def __call__(self, dtype: object = None, storage_scope: str = "global") -> Self:
        """A pointer has no element type here."""
        return self


class _Let(Let):
    def __getitem__(self, dtype: object) -> Let:
        return super().__getitem__(dtype) if isinstance(dtype, str) else self


handle = _Handle("handle", "A tensor parameter that T.match_buffer describes, or a pointer.")
let = _Let()


def Optional(kind: object) -> object:
    """Marks a parameter that `specialize(name=None)` may leave out, as it may any."""
    return kind


def func_attr(attributes: Mapping[str, object]) -> None:
    """As `PrimFunc.with_attr`."""


def attr(attributes: Mapping[str, int]) -> None:
    given = dict(attributes)
    given.pop("tirx.launch_bounds_max_blocks_per_cluster", None)  # the cluster's size is fixed
    size = given.pop("tirx.dyn_smem_bytes", 0)  # which counts what T.alloc_buffer has reserved
    T.attr(given | ({"shared_bytes": size} if size and current().has_pool else {}))


_SMALL_WARPGROUP = "the threads of a warpgroup that is the whole CTA"


def warpgroup_id(extents: Any = ()) -> Any:
    """In TIRx, a CTA's only warpgroup may have fewer than four warps, as a later call says."""
    if threads := flow().lessons.values.get(_SMALL_WARPGROUP):
        T.thread_id([threads[0] if repr([*extents]) in ("[]", "[1]") else 128 * extents[0]])
        return T.warpgroup_id()
    return T.warpgroup_id(extents)


def _within_warpgroup(own: Callable[..., Any], threads_each: int, extents: Any = ()) -> Any:
    threads = index(extents[0]) * threads_each if len(extents) == 1 else 128
    if threads >= 128:
        return own(extents)
    if _SMALL_WARPGROUP not in flow().lessons.values:
        flow().lessons.learn(_SMALL_WARPGROUP, [threads])  # for the next reading
    T.thread_id([threads])
    return own()


warp_id_in_wg = partial(_within_warpgroup, T.warp_id_in_wg, 32)
thread_id_in_wg = partial(_within_warpgroup, T.thread_id_in_wg, 1)


def cta_id_in_cluster(extents: Any = (), preferred: object = None) -> Any:
    """Clusters are always launched with `extents`, which is what TIRx falls back on."""
    return T.cta_id_in_cluster(extents)


def serial(
    *bounds: Value, step: Value | None = None, unroll: bool | None = None,
    annotations: Mapping[str, object] | None = None,
) -> Loop:  # fmt: skip
    if step is not None:
        bounds = (*(0, *bounds)[-2:], step)
    return T.serial(*bounds, unroll=False if (annotations or {}).get("disable_unroll") else unroll)


_LAUNCH: dict[str, tuple[Callable[[], list[_compiler.Expr]], Callable[..., object]]] = {
    "blockIdx": (_compiler.cta_index, T.cta_id),
    "clusterCtaIdx": (_compiler.cta_index_in_cluster, T.cta_id_in_cluster),
    "threadIdx": (_compiler.thread_index, T.thread_id),
}
_bound: WeakKeyDictionary[Build, dict[str, list[Value]]] = WeakKeyDictionary()


@contextmanager
def _launch_extents() -> Iterator[dict[str, list[Value]]]:
    """Gathers those of a nest of bindings, and declares them when the outermost ends."""
    build = current()
    if build in _bound:
        yield _bound[build]
        return
    if not build.ir.on_device:
        T.device_entry()
    extents = _bound[build] = {}
    yield extents
    for name, declared in _bound.pop(build).items():
        _LAUNCH[name][1](declared)


def thread_binding(extent: Value, thread: str) -> Any:
    """A loop whose rounds are the launch's own, along an axis such as "blockIdx.y"."""
    name, _, axis = thread.partition(".")
    if name not in _LAUNCH or axis not in ("x", "y", "z"):
        raise CompileError(
            f"there is no axis {thread!r}", fix=f"use {', '.join(_LAUNCH)} and .x, .y or .z"
        )

    def once() -> Iterator[Expr]:
        with _launch_extents() as extents:
            extents.setdefault(name, [1, 1, 1])["xyz".index(axis)] = extent
            yield Named(_LAUNCH[name][0]()["xyz".index(axis)])

    return T.static(once())
