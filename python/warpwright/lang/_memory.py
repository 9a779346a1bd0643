"""Allocating and declaring buffers."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod
from typing import Any

from warpwright import _compiler
from warpwright._base.errors import CompileError
from warpwright._frontend.buffers import Buffer, as_sequence, raw_layout
from warpwright._frontend.build import current
from warpwright._frontend.kernels import Handle, TensorType, moved
from warpwright._frontend.values import (
    Expr,
    Named,
    Value,
    describe,
    frozen,
    is_pointer,
    node,
    nodes,
    type_name,
)
from warpwright.layout import S, TCol, TileLayout, TLane, wg_local_layout

BASE_ALIGNMENT = 1024  # of the CTA's shared memory
_BOX_ALIGNMENT = 128  # of the shared addresses that TMA takes


def described(
    shape: Any, dtype: object, scope: str, layout: object, strides: Any, align: int
) -> _compiler.Buffer:
    space = "shared" if scope == "shared.dyn" else scope
    extents, steps = (nodes(map(frozen, as_sequence(each))) for each in (shape, strides or ()))
    name = current().full_name("buffer")
    return _compiler.Buffer(
        name, type_name(dtype), space, extents, raw_layout(layout), steps, align
    )


def natural_alignment(buffer: _compiler.Buffer) -> int:
    """What a shared buffer needs for its swizzle to hold, and for TMA and vectors to reach it."""
    base, bits, shift, _ = buffer.layout.swizzle if buffer.layout else (0, 0, 0, True)
    pattern = (_compiler.bits_of(buffer.dtype) << (base + bits + shift)) // 8
    widest_access = min(1 << (buffer.bytes.bit_length() - 1), _BOX_ALIGNMENT)
    return min(max(pattern, widest_access), BASE_ALIGNMENT)


def alloc_buffer(
    shape: Any,
    dtype: object = "float32",
    *,
    scope: str = "local",
    strides: Any = None,
    align: int = 64,
    layout: TileLayout | None = None,
) -> Buffer:
    """Fresh, uninitialised storage: each thread's own ("local"), or the CTA's ("shared")."""
    buffer = described(shape, dtype, scope, layout, strides, align)
    if buffer.space == "shared":
        buffer = described(
            shape, dtype, scope, layout, strides, max(align, natural_alignment(buffer))
        )
    current().ir.allocate(buffer)
    return Buffer(buffer)


def alloc_local(shape: Any, dtype: object = "float32", **options: Any) -> Buffer:
    """Registers, provided that every index is a constant once loops are unrolled."""
    return alloc_buffer(shape, dtype, scope="local", **options)


def alloc_shared(shape: Any, dtype: object = "float32", **options: Any) -> Buffer:
    """Shared memory, placed after whatever the kernel's pool has taken."""
    return alloc_buffer(shape, dtype, scope="shared", **options)


def wg_reg_tile(n: int, dtype: object = "float32") -> Buffer:
    """A (128, n) tile in a warpgroup's registers, one row to a thread."""
    return alloc_local((128, n), dtype, layout=wg_local_layout(n))


def decl_buffer(
    shape: Any,
    dtype: object = "float32",
    data: Expr | None = None,
    *,
    strides: Any = None,
    elem_offset: Value = 0,
    byte_offset: Value = 0,
    scope: str | None = None,
    align: int = 1,
    layout: TileLayout | None = None,
    allocated_addr: Value | None = None,
) -> Buffer:
    """A buffer over `data` or, in tensor memory, at `allocated_addr`. Without either, allocates.

    `align` is a promise about an address that the compiler cannot trace.
    """
    ir = current().ir
    if (scope == "tmem") != (allocated_addr is not None):
        raise CompileError('scope="tmem" and allocated_addr= go together')
    if data is None and not all(isinstance(n, int) and n == 0 for n in (elem_offset, byte_offset)):
        raise CompileError("elem_offset= and byte_offset= move data=, and there is none")
    if data is not None and allocated_addr is not None:
        raise CompileError("a buffer lies over data= or at allocated_addr=, but not both")
    if allocated_addr is not None:
        buffer = described(shape, dtype, "tmem", layout or tmem_layout(shape), strides, align)
        ir.view(buffer, node(allocated_addr))
        return Buffer(buffer)
    if data is None:
        return alloc_buffer(
            shape, dtype, scope=scope or "local", strides=strides, align=align, layout=layout
        )
    if not is_pointer(data):
        raise CompileError(f"data= is {describe(data)}", fix="pass a pointer, such as buffer.data")
    space = data.dtype.removesuffix(" pointer")
    is_in_a_peer = space == "shared::cluster" and scope in ("shared", "shared.dyn")
    buffer = described(
        shape, dtype, space if is_in_a_peer else scope or space, layout, strides, align
    )
    ir.view(buffer, node(moved(moved(data, buffer.dtype, elem_offset), "uint8", byte_offset)))
    return Buffer(buffer)


def tmem_layout(shape: Any) -> TileLayout:
    """Rows on lanes and columns on columns; leading dimensions set tiles side by side."""
    if len(as_sequence(shape)) < 2:
        raise CompileError("a buffer in tensor memory has rows and columns")
    *leading, rows, columns = shape
    return TileLayout(S[(prod(leading), rows, columns) : (columns @ TCol, 1 @ TLane, 1 @ TCol)])


def match_buffer(
    parameter: Handle, shape: Any, dtype: object = "float32", **options: Any
) -> Buffer:
    """Describes a `T.handle` parameter, with the options of `T.Buffer`."""
    if not isinstance(parameter, Handle):
        raise CompileError(f"T.match_buffer takes a T.handle parameter, not {describe(parameter)}")
    return parameter.matched(TensorType(shape, dtype, **options))


def assert_disjoint(first: Buffer, second: Buffer, *, or_same: bool = False) -> None:
    """Refuses a call in which two tensors share a byte, unless `or_same` and they are one tensor.

    Tile operations and T.vectorized add those that they need themselves.
    """
    if not (isinstance(first, Buffer) and isinstance(second, Buffer)):
        raise CompileError("T.assert_disjoint takes two of the kernel's tensor parameters")
    current().ir.assert_disjoint(first._buffer, second._buffer, or_same)


def shared_base() -> Expr:
    """The start of the CTA's shared memory, which is aligned to 1024 bytes."""
    return Expr(_compiler.shared_base())


def tensor_map(
    tensor: Buffer,
    *,
    extents: Sequence[Value],
    byte_strides: Sequence[Value],
    box: Sequence[int],
    dtype: object = None,
    byte_offset: Value = 0,
    swizzle_bytes: int = 0,
    l2_promotion_bytes: int = 128,
    padded: bool = False,
) -> Expr:
    """A TMA descriptor for the T.ptx instructions, with dimension 0 innermost.

    Tx.copy_async derives its own, so few kernels need this. With `padded`, every 16 fp4 values
    take 16 bytes of shared memory, and a float32 is rounded to the 19 bits of a tf32 as it loads.
    """
    build = current()
    return Named(
        build.ir.tensor_map(
            build.name("map"),
            tensor._buffer,
            type_name(dtype or tensor.dtype),
            node(byte_offset),
            nodes(extents),
            nodes(byte_strides),
            box,
            swizzle_bytes,
            l2_promotion_bytes,
            padded,
        )
    )
