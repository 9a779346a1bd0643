"""Loads, stores and atomics with any of PTX's qualifiers, and arithmetic on addresses."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

from warpwright import _compiler
from warpwright import lang as T
from warpwright._base.errors import CompileError
from warpwright._frontend.values import Expr, Value, frozen, is_pointer
from warpwright._tirx.intrinsics.operands import (
    cache_policy_of,
    dotted,
    in_cluster,
    numbered,
    pointer_to,
    read,
    shared,
    space_of,
    typed,
    write,
)
from warpwright._tirx.intrinsics.table import spelled

_DTYPES = {
    f"{letter}{bits}": f"{kind}{bits}"
    for letter, kind in (("b", "uint"), ("u", "uint"), ("s", "int"))
    for bits in (8, 16, 32, 64)
} | {"f32": "float32", "f64": "float64"}


def _dtype_of(ptx_type: str) -> str:
    if ptx_type not in _DTYPES:
        raise CompileError(f"ptx_type is {ptx_type!r}", fix=f"choose from {', '.join(_DTYPES)}")
    return _DTYPES[ptx_type]


def _register_of(dtype: str) -> str:
    return dtype.replace("int8", "int16")


def _as(dtype: str, value: Value) -> Expr:
    """The same bits where the sizes agree, and otherwise the same number."""
    is_alike = isinstance(value, Expr) and _compiler.bits_of(value.dtype) == _compiler.bits_of(
        dtype
    )
    return T.reinterpret(dtype, value) if is_alike else T.cast(value, dtype)


class _Access:
    """The address and the qualifiers that every load, store and atomic has."""

    def __init__(
        self, address: Any, order: Sequence[object], *, space: str = "global", cop: str = "",
        vec: str = "", cache_hint: str = "", cache_policy: Value | None = None, l1_evict: str = "",
        l2_evict: str = "", prefetch_size: str = "", nc: bool = False,
    ) -> None:  # fmt: skip
        if vec not in ("", "v2", "v4", "v8"):
            raise CompileError(f"vec is {vec!r}", fix='use "v2", "v4" or "v8"')
        space = space or (space_of(address) if is_pointer(address) else "global")
        policy = cache_policy_of(cache_hint, cache_policy)
        self.lanes = int(vec[1:] or 1)
        self.operands = [
            pointer_to(space, address),
            *([] if policy is None else [T.uint64(policy)]),
        ]
        self.place = dotted(*order, space)
        hinted = policy is not None and "L2::cache_hint"
        self.form = dotted(cop, nc and "nc", l1_evict, l2_evict, hinted, prefetch_size, vec)

    def registers(self, first: int) -> str:
        return f"{{{numbered(first, self.lanes)}}}" if self.lanes > 1 else f"%{first}"

    def policy(self, address: int) -> str:
        return f", %{address + 1}" * (len(self.operands) - 1)


def _load(
    order: Sequence[object], addr: Any, return_type: str, ptx_type: str, *, dst: Any = None,
    **options: Any,
) -> Any:  # fmt: skip
    """`dst` is where the lanes go: one address, or one for each."""
    access, dtype = _Access(addr, order, **options), _dtype_of(ptx_type)
    at = access.lanes
    text = f"ld{access.place}{access.form}.{ptx_type} {access.registers(0)}, [%{at}]"
    loaded = T.ptx.inline(
        f"{text}{access.policy(at)};", *access.operands, return_type=(_register_of(dtype),) * at
    )
    lanes = [T.cast(each, dtype) for each in loaded]
    if dst is None:
        return _as(return_type, T.vector(*lanes))
    for i, lane in enumerate(lanes):
        write(dst[i], lane) if isinstance(dst, list | tuple) else write(dst, lane, i)
    return None


@spelled("ptx.ld")
def ld(*args: Any, weak: bool = False, **options: Any) -> Any:
    return _load([weak and "weak"], *args, **options)


def _ordered_load(sem: str, *args: Any, scope: str = "gpu", **options: Any) -> Any:
    return _load([sem, scope], *args, **options)


spelled("ptx.ld_global_nc")(partial(_load, [], nc=True))
spelled("ptx.ld_volatile")(partial(_load, ["volatile"]))
spelled("ptx.ld_acquire")(partial(_ordered_load, "acquire"))
spelled("ptx.ld_relaxed")(partial(_ordered_load, "relaxed"))


@spelled("ptx.ld_global_acquire")
def ld_global_acquire(res: Expr, addr: Any) -> None:
    write(T.address_of(res), T.ptx.ld(pointer_to("global", addr), res.dtype))


@spelled("cuda.ldg")
def ldg(addr: Any, dtype: str, *, dst: Sequence[Expr] | None = None, vec: str = "") -> Any:
    if dst is None:
        return read(pointer_to("global", addr), dtype)
    lanes = frozen(read(pointer_to("global", addr), f"{dtype}x{len(dst)}"))
    for i, each in enumerate(dst):
        write(each, lanes[i])
    return None


def _store(
    order: Sequence[object], address: Any, *values: Value, ptx_type: str, src: Expr | None = None,
    **options: Any,
) -> None:  # fmt: skip
    """`src` is where the lanes come from, if they are not given."""
    if ptx_type == "b128":
        ptx_type, options = "b32", options | {"vec": "v4"}
    access, dtype = _Access(address, order, **options), _dtype_of(ptx_type)
    if src is not None:
        values = tuple(read(src, dtype, i) for i in range(access.lanes))
    if len(values) != access.lanes:
        raise CompileError(f"this stores {access.lanes} values, but is given {len(values)}")
    at = access.lanes
    lanes = [T.cast(_as(dtype, each), _register_of(dtype)) for each in values]
    text = f"st{access.place}{access.form}.{ptx_type} [%{at}], {access.registers(0)}"
    T.ptx.inline(f"{text}{access.policy(at)};", *lanes, *access.operands)


@spelled("ptx.st")
def st(*args: Any, weak: bool = False, space: str = "shared", **options: Any) -> None:
    _store([weak and "weak"], *args, space=space, **options)


def _ordered_store(sem: str, *args: Any, scope: str = "gpu", **options: Any) -> None:
    _store([sem, scope], *args, **options)


spelled("ptx.st_volatile")(partial(_store, ["volatile"]))
spelled("ptx.st_release")(partial(_ordered_store, "release"))
spelled("ptx.st_relaxed")(partial(_ordered_store, "relaxed"))


@spelled("ptx.st_bulk")
def st_bulk(ptr: Any, num_bytes: Value, *, weak: bool = False, space: str = "shared::cta") -> None:
    T.ptx.inline("st.bulk.weak.shared::cta [%0], %1, 0;", shared(ptr), T.uint64(num_bytes))


def _combine(
    name: str, address: Any, value: Value, *, op: str, ptx_type: str, sem: str = "",
    scope: str = "", **options: Any,
) -> Any:  # fmt: skip
    access, dtype = _Access(address, [sem, scope], **options), _dtype_of(ptx_type)
    first = int(name == "atom")  # after its result
    text = f"{name}{access.place}{dotted(op)}{access.form}.{ptx_type} {'%0, ' * first}"
    text += f"[%{first + 1}], %{first}{access.policy(first + 1)};"
    result = dtype if first else None
    return T.ptx.inline(text, _as(dtype, value), *access.operands, return_type=result)


spelled("ptx.atom_scalar")(partial(_combine, "atom"))
spelled("ptx.red_scalar")(partial(_combine, "red"))
spelled("cuda.atomic_add")(partial(T.ptx.atom, "add"))
spelled("cuda.atomic_cas")(T.ptx.atom.cas)


@spelled("cuda.cvta_generic_to_shared", "cuda.smem_addr_from_uint64")
def shared_address(ptr: Any) -> Expr:
    return T.reinterpret("uint32", ptr) if is_pointer(ptr) else T.uint32(ptr)


@spelled("cuda.sm100_2sm_leader_smem_addr")
def in_even_cta(ptr: Any) -> Expr:
    return shared_address(in_cluster(ptr, T.cuda.cluster_rank() & ~1))


@spelled("ptx.mapa")
def mapa(
    ptr: Any, rank: Value, space: str = "", ptx_type: str = "u64", return_type: str = "uint64"
) -> Expr:
    """What TIRx holds in a uint64 stays a pointer here."""
    twin = in_cluster(ptr, rank)
    return shared_address(twin) if ptx_type == "u32" else typed(twin)


def copy_ptx_form(num_bytes: int) -> tuple[str, str]:
    """The `vec` and `ptx_type` with which `ld` and `st` move so many bytes."""
    return f"v{num_bytes // 4}" if num_bytes > 4 else "", f"u{8 * min(num_bytes, 4)}"


def copy_ptx_ld_return_type(ptx_type: str) -> str:
    return "uint16" if ptx_type == "u16" else "uint32"
