"""Declaring and allocating buffers as TIRx does."""

from __future__ import annotations

from typing import Any

from warpwright import _compiler
from warpwright import lang as T
from warpwright._base.errors import CompileError
from warpwright._frontend import buffers
from warpwright._frontend.kernels import TensorType
from warpwright._frontend.values import Expr, Scalar, Value, is_pointer, type_name
from warpwright._tirx import layouts
from warpwright._tirx.host import DataType
from warpwright._tirx.intrinsics.operands import pointer_to
from warpwright._tirx.layouts import placement

__all__ = [
    "Buffer", "SMEMPool", "TMEMPool", "alloc_buffer", "alloc_cast_frag", "alloc_local",
    "alloc_scalar", "alloc_shared", "alloc_tcgen05_ldst_frag", "decl_buffer", "decl_scalar",
    "match_buffer", "shared_scalar",
]  # fmt: skip


class _Placed(buffers.Buffer):
    """A buffer that says where it lies as TIRx's do: `elem_offset` elements after `data`, or at
    `allocated_addr[0]` in tensor memory."""

    def __init__(self, plain: buffers.Buffer, base: Any, bit_offset: Any = 0) -> None:
        buffers.Region.__init__(self, plain._buffer, plain._starts, plain._extents, plain._free)
        self._base, self._bit_offset = base, bit_offset

    @property
    def data(self) -> Any:
        return self._base

    @property
    def elem_offset(self) -> Any:
        return self._bit_offset // _compiler.bits_of(self.dtype)

    @property
    def allocated_addr(self) -> list[Any]:
        return [self._base] if self.scope == "tmem" else []

    def _alias(self, view: _compiler.Buffer) -> buffers.Buffer:
        return _Placed(super()._alias(view), self._base, self._bit_offset)


def Buffer(
    shape: Any, dtype: object = "float32", *, strides: Any = None, elem_offset: Any = 0,
    scope: str = "global", align: int = 16, offset_factor: int = 0, layout: Any = None,
) -> TensorType:  # fmt: skip
    if scope != "global":
        raise CompileError(f"a kernel's tensors are in global memory, not in {scope!r}")
    where = placement(shape, layout, strides)
    return TensorType(
        shape, dtype, elem_offset=elem_offset or 0, align=max(align, 0) or 16, **where
    )


def match_buffer(param: Any, shape: Any, dtype: object = "float32", **options: Any) -> Any:
    return T.match_buffer(param, **vars(Buffer(shape, dtype, **options)))


def alloc_buffer(
    shape: Any, dtype: object = "float32", *, strides: Any = None, layout: Any = None,
    align: int = 0, **options: Any,
) -> buffers.Buffer:  # fmt: skip
    if options.get("scope") == "shared.dyn" and repr([*buffers.as_sequence(shape)]) == "[0]":
        return SMEMPool().alloc((1,), dtype)  # all of it, whose size T.attr gives
    where = placement(shape, layout, strides)
    return T.alloc_buffer(shape, dtype, align=max(align, 0) or 64, **where, **options)


def alloc_local(shape: Any, dtype: object = "float32", **options: Any) -> buffers.Buffer:
    return alloc_buffer(shape, dtype, scope="local", **options)


def alloc_shared(shape: Any, dtype: object = "float32", **options: Any) -> buffers.Buffer:
    return alloc_buffer(shape, dtype, scope="shared", **options)


def decl_buffer(
    shape: Any, dtype: object = "float32", data: Expr | None = None, strides: Any = None,
    elem_offset: Any = None, byte_offset: Any = None, scope: str | None = None, align: int = 0,
    layout: Any = None, allocated_addr: Value | None = None,
) -> buffers.Buffer:  # fmt: skip
    if scope and is_pointer(data) and data is not None and data.dtype == "global pointer":
        data = pointer_to(scope, data)  # it has been through an integer
    elements, more = (0 if each is None else each for each in (elem_offset, byte_offset))
    buffer = T.decl_buffer(
        shape, dtype, data, elem_offset=elements, byte_offset=more, scope=scope,
        align=max(align, 1), allocated_addr=allocated_addr, **placement(shape, layout, strides),
    )  # fmt: skip
    if data is None:
        return buffer if allocated_addr is None else _Placed(buffer, allocated_addr)
    return _Placed(buffer, data, elements * _compiler.bits_of(type_name(dtype)) + 8 * more)


def alloc_scalar(dtype: object = "float32", scope: str = "local") -> Scalar:
    """A variable that is read and assigned by name, in registers or in shared memory."""
    return Scalar.within(T.alloc_buffer((1,), dtype, scope=scope, align=1)._buffer)


def shared_scalar(dtype: object = "float32") -> Scalar:
    """One variable for the whole CTA."""
    return alloc_scalar(dtype, "shared")


def decl_scalar(dtype: object, data: Expr, scope: str | None = None, **offsets: Any) -> Scalar:
    return Scalar.within(decl_buffer((1,), dtype, data, scope=scope, **offsets)._buffer)


def alloc_tcgen05_ldst_frag(instr_shape: str, tensor_shape: Any, dtype: object) -> buffers.Buffer:
    """Registers as tcgen05.ld fills them."""
    layout = layouts.tcgen05_atom_layout(instr_shape, tensor_shape, dtype)
    return T.alloc_local(tensor_shape, dtype, layout=layout)


def alloc_cast_frag(src: buffers.Buffer, dtype: object) -> buffers.Buffer:
    """Registers like `src`, of another dtype."""
    return T.alloc_local(src.shape, dtype, layout=src.layout)


class SMEMPool(T.SMEMPool):
    """The `data` of each of its buffers is `ptr`, by default the start of shared memory."""

    def __init__(self, ptr: Expr | None = None) -> None:
        self._given = ptr
        super().__init__()

    def _claim_memory(self) -> Expr:
        return super()._claim_memory() if self._given is None else pointer_to("shared", self._given)

    def _least_alignment(self, buffer: _compiler.Buffer) -> int:
        """No more than the hardware insists on, since kernels count on TIRx's offsets."""
        is_swizzled = buffer.layout is not None and buffer.layout.swizzle[1] != 0
        return super()._least_alignment(buffer) if is_swizzled else DataType(buffer.dtype).itemsize

    def _reserve(self, size: int) -> None:
        if self._given is None:
            super()._reserve(size)

    @property
    def max_offset(self) -> int:
        return self._end

    @property
    def ptr(self) -> Expr:
        return self._base

    def alloc(
        self, shape: Any, dtype: object = "float32", strides: Any = None, scope: str = "shared.dyn",
        align: int = 0, layout: Any = "default",
    ) -> buffers.Buffer:  # fmt: skip
        buffer = super().alloc(
            shape, dtype, scope=scope, align=align, **placement(shape, layout, strides)
        )
        return _Placed(buffer, self.ptr, 8 * (self.offset - buffer._buffer.bytes))

    def alloc_tcgen05_mma_AB(
        self, shape: Any, dtype: object = "float16", swizzle_mode: int | str = "auto",
        align: int = 1024,
    ) -> buffers.Buffer:  # fmt: skip
        return self.alloc_mma(shape, dtype, 0 if swizzle_mode == "none" else swizzle_mode, align)


class TMEMPool(T.TMEMPool):
    """Its `addr` is the address itself, and not the buffer that holds it."""

    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        self.addr = T.meta_var(self._word[0])

    def alloc(self, shape: Any, dtype: object = "float32", **options: Any) -> buffers.Buffer:
        address = self._next_address()
        return _Placed(super().alloc(shape, dtype, **options), address)

    def alloc_sf(self, shape: Any, dtype: object, *, sf_per_mma: int, sf_reuse: int = 1) -> Any:
        *stages, rows, columns = shape
        layout = layouts.sf_tmem_layout(rows, columns // sf_reuse, sf_per_mma, sf_reuse, *stages)
        return self.alloc(shape, dtype, layout=layout)

    def alloc_tcgen05_mma_A(
        self, shape: Any, dtype: object = "bfloat16", *, cols: int | None = None, **mma: Any
    ) -> buffers.Buffer:
        layout = layouts.tmem_mma_operand_layout("A", shape, dtype, **mma)
        return self.alloc(shape, dtype, layout=layout, cols=cols)

    def alloc_tcgen05_mma_D(
        self, shape: Any, dtype: object = "float32", *, cols: int | None = None, **mma: Any
    ) -> buffers.Buffer:
        layout = layouts.tmem_mma_operand_layout("D", shape, dtype, **mma)
        return self.alloc(shape, dtype, layout=layout, cols=cols)

    alloc_tcgen05_mma_C = alloc_tcgen05_mma_D
