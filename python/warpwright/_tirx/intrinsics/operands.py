"""TIRx's operands as the language takes them.

TIRx has one kind of pointer, which may be held in an integer, and it names registers by their
addresses or one by one.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from warpwright import _compiler
from warpwright import lang as T
from warpwright._base.errors import CompileError
from warpwright._frontend.buffers import Buffer
from warpwright._frontend.flow import when
from warpwright._frontend.kernels import moved
from warpwright._frontend.loops import expand_loops_over
from warpwright._frontend.values import Expr, Value, is_pointer, node, store

# The fixed L2 policies, as CUTLASS encodes them.
POLICIES = {
    "evict_normal": 0x1000000000000000,
    "evict_first": 0x12F0000000000000,
    "evict_last": 0x14F0000000000000,
}


def typed(value: Value) -> Expr:
    return Expr(_compiler.literal(node(value), None))


def constant(value: object) -> Any:
    """Its value if that is known now, and otherwise None."""
    return _compiler.simplify(value._node).constant if isinstance(value, Expr) else value


def space_of(pointer: Expr) -> str:
    return pointer.dtype.removesuffix(" pointer")


def pointer_to(space: str, address: Any) -> Expr:
    """A CTA's own shared memory is part of its cluster's, so a pointer to that stays as it is."""
    space = {"shared.dyn": "shared", "shared::cta": "shared"}.get(space, space)
    if is_pointer(address) and (space_of(address), space) == ("shared", "shared::cluster"):
        return typed(address)
    return T.reinterpret(f"{space} pointer", address)


def shared(address: Any) -> Expr:
    return pointer_to("shared", address)


def in_cluster(address: Any, rank: Value | None = None) -> Expr:
    pointer = pointer_to("shared::cluster", address)
    return pointer if rank is None else T.ptx.map_shared_rank(pointer, rank)


def dotted(*qualifiers: object) -> str:
    """`.a.b` of the qualifiers that are given."""
    for each in filter(None, qualifiers):
        if not (isinstance(each, str) and re.fullmatch(r"\.?\w+(::\w+)*", each, re.ASCII)):
            raise CompileError(f"{each!r} is not a qualifier of a PTX instruction")
    return "".join(f".{str(each).removeprefix('.')}" for each in filter(None, qualifiers))


def numbered(first: int, count: int) -> str:
    return ", ".join(f"%{first + i}" for i in range(count))


def only_if(pred: Value | None) -> AbstractContextManager[None]:
    return nullcontext() if pred is None or pred is True else when(pred)


def cache_policy_of(hint: str | Value | None, policy: Value | None = None) -> Any:
    if policy is not None or not isinstance(hint, str):
        return hint if policy is None else policy
    if hint and hint not in POLICIES:
        raise CompileError(f"there is no cache hint {hint!r}", fix=f"use {', '.join(POLICIES)}")
    return T.uint64(POLICIES[hint]) if hint else None


def multicast_mask(cta_mask: Value | None) -> Value | None:
    """In TIRx, a constant mask of one CTA means no multicast, whichever CTA it names."""
    known = constant(cta_mask)
    return None if known is not None and known.bit_count() < 2 else cta_mask


def read(pointer: Expr, dtype: str, index: int = 0) -> Expr:
    """Element `index` of the `dtype` array at `pointer`."""
    return typed(T.decl_buffer((1,), dtype, moved(pointer, dtype, index) if index else pointer)[0])


def write(pointer: Expr, value: Expr, index: int = 0) -> None:
    place = pointer._node.place
    if place and not index and _compiler.bits_of(place[0].dtype) == _compiler.bits_of(value.dtype):
        buffer, indices = place  # so that a variable stays one whose address nothing takes
        element = map(Expr, indices) if indices else [0] * len(buffer.shape)
        return store(buffer, element, T.reinterpret(buffer.dtype, value))
    T.decl_buffer((1,), value.dtype, moved(pointer, value.dtype, index) if index else pointer)[
        0
    ] = value


def words_holding(values: Sequence[Value], dtype: str = "uint32") -> Buffer:
    """Consecutive registers with the bits of these values."""
    words = T.alloc_local((len(values),), dtype)
    for i, value in enumerate(values):
        words[i] = T.reinterpret(dtype, value)
    return words


def run_of(elements: Sequence[Expr]) -> Buffer | None:
    """The registers that these elements are, if they follow each other in one local array."""
    places = [each._formula.place if isinstance(each, Expr) else None for each in elements]
    if not places or places[0] is None or places[0][0].space != "local":
        return None
    array, first = places[0]
    if array.layout is None or [each[1:] for each in array.layout.canonical().shard] != [(1, "m")]:
        return None
    for distance, place in enumerate(places):
        if place is None or not place[0].same_as(array):
            return None
        steps = [constant(Expr(a) - Expr(b)) for a, b in zip(place[1], first, strict=True)]
        if steps != [0] * (len(first) - 1) + [distance]:
            return None
    expand_loops_over(first)
    return T.decl_buffer((len(elements),), array.dtype, T.address_of(elements[0]))
