"""Compile-time allocators for shared memory and tensor memory."""

from __future__ import annotations

from operator import index
from typing import Any

from warpwright import _compiler
from warpwright._base.errors import CompileError
from warpwright._frontend.buffers import Buffer, address_of
from warpwright._frontend.build import current
from warpwright._frontend.flow import when
from warpwright._frontend.values import Expr, type_name
from warpwright.lang._instructions import cuda, ptx
from warpwright.lang._memory import (
    BASE_ALIGNMENT,
    decl_buffer,
    described,
    natural_alignment,
    tmem_layout,
)
from warpwright.layout import TCol, TileLayout, TLane, mma_shared_layout


class _Pool:
    def __init__(self) -> None:
        self._cursor = 0
        self._is_committed = False

    @property
    def offset(self) -> int:
        """Where the next buffer goes, before it is aligned."""
        return self._cursor

    def move_base_to(self, offset: int) -> None:
        """Sets where the next buffer goes. Buffers may overlap."""
        if index(offset) < 0:
            raise CompileError(f"a pool has no offset {offset}")
        self._cursor = index(offset)

    def _check_open(self) -> None:
        if self._is_committed:
            raise CompileError("the pool has been committed", fix="move commit() below this line")


class SMEMPool(_Pool):
    """Hands out the CTA's shared memory in order. A kernel has one."""

    def __init__(self) -> None:
        super().__init__()
        self._base = self._claim_memory()
        self._end = 0

    def _claim_memory(self) -> Expr:
        build = current()
        if build.has_pool:
            raise CompileError("this kernel has an SMEMPool already", fix="pass that one around")
        build.has_pool = True
        return Expr(_compiler.shared_base())

    def _least_alignment(self, buffer: _compiler.Buffer) -> int:
        return natural_alignment(buffer)

    def _reserve(self, size: int) -> None:
        current().ir.reserve_shared(size)

    def alloc(
        self,
        shape: Any,
        dtype: object = "float32",
        strides: Any = None,
        scope: str = "shared.dyn",
        align: int = 0,
        layout: TileLayout | str | None = "default",
    ) -> Buffer:
        """The next buffer, aligned to `align` and to what its size and swizzle call for."""
        self._check_open()
        if index(align) & (align - 1) or not 0 <= align <= BASE_ALIGNMENT:
            raise CompileError(
                f"align is {align}, but must be a power of two, at most {BASE_ALIGNMENT}"
            )
        ir = current().ir
        buffer = described(shape, dtype, scope, layout, strides, 1)
        self._cursor += -self._cursor % max(align, self._least_alignment(buffer))
        ir.view(buffer, _compiler.apply("byte_offset", (self._base._node, self._cursor)))
        self._cursor += buffer.bytes
        self._end = max(self._end, self._cursor)
        self._reserve(self._end)
        return Buffer(buffer)

    def alloc_mma(
        self,
        shape: Any,
        dtype: object = "float16",
        swizzle_mode: int | str = "auto",
        align: int = 0,
        *,
        padded: bool = False,
    ) -> Buffer:
        """A (..., rows, columns) tile for TMA and the tensor cores, by default swizzled as widely
        as its rows allow. fp4 that is multiplied by fp8 is `padded` to a byte for each value."""
        layout = mma_shared_layout(dtype, swizzle_mode, shape, padded=padded)
        return self.alloc(shape, dtype, align=align, layout=layout)

    def alloc_tcgen05_mma_AB(
        self,
        shape: Any,
        dtype: object = "float16",
        swizzle_mode: int | str = "auto",
        align: int = 1024,
    ) -> Buffer:
        """TIRx's name for alloc_mma."""
        return self.alloc_mma(shape, dtype, swizzle_mode, align)

    def commit(self, size: int | None = None) -> None:
        """Closes the pool, at `size` bytes if that is given."""
        if size is not None and size < self._end:
            raise CompileError(f"the pool's buffers take {self._end} bytes, more than {size}")
        self._reserve(size or 0)
        self._is_committed = True


class TMEMPool(_Pool):
    """Hands out the columns of one allocation of tensor memory."""

    def __init__(
        self,
        pool: SMEMPool,
        total_cols: int = 512,
        *,
        cta_group: int = 1,
        alloc_warp: int = 0,
        dealloc_warp: int | None = None,
        tmem_addr: Buffer | None = None,
        sync_after_alloc: bool = True,
    ) -> None:
        super().__init__()
        self._columns = total_cols
        self._cta_group = cta_group
        self._alloc_warp = alloc_warp
        self._dealloc_warp = alloc_warp if dealloc_warp is None else dealloc_warp
        self._sync_after_alloc = sync_after_alloc
        with current().naming("tmem_addr"):
            # The shared word to which the hardware writes the allocation's address.
            self._word = pool.alloc((1,), "uint32") if tmem_addr is None else tmem_addr
        self.addr: Any = self._word  # TIRx's pool replaces it with the word's value

    def alloc(
        self,
        shape: Any,
        dtype: object = "float32",
        *,
        layout: TileLayout | None = None,
        cols: int | None = None,
    ) -> Buffer:
        """The next columns. Leading dimensions of a (..., rows, columns) shape lie side by side."""
        self._check_open()
        layout = layout or tmem_layout(shape)
        needed = -(-layout.span(TCol) * _compiler.bits_of(type_name(dtype)) // 32)
        end = self._cursor + max(needed, cols or 0)
        if end > self._columns or layout.span(TLane) > 128:
            raise CompileError(
                f"this reaches column {end} and lane {layout.span(TLane)} of tensor memory, and "
                f"the pool has {self._columns} columns of 128 lanes",
                fix="use smaller tiles or fewer stages, or raise total_cols, to at most 512",
            )
        address, self._cursor = self._next_address(), end
        return decl_buffer(shape, dtype, scope="tmem", allocated_addr=address, layout=layout)

    def _next_address(self) -> Any:
        # Only an allocation of everything is certain to start at zero.
        return (0 if self._columns == 512 else self._word[0]) + self._cursor

    def commit(self) -> None:
        """Has one warp allocate. The others see the address after a CTA barrier.

        A pair may allocate only once both of its CTAs run, so the cluster first meets at a barrier.
        Inside a branch or a role, which some threads skip, that barrier is left to the caller.
        """
        self._check_open()
        self._is_committed = True
        if self._cta_group == 2 and current().ir.at_top_level:
            ptx.barrier.cluster.arrive("relaxed")
            ptx.barrier.cluster.wait()
        with when(Expr(_compiler.warp_rank()) == self._alloc_warp):
            ptx.tcgen05.alloc(address_of(self._word), self._columns, self._cta_group)
            if self._sync_after_alloc:
                cuda.warp_sync()

    def dealloc(self) -> None:
        """Has one warp free the allocation. Every use must be over, in both CTAs of a pair."""
        with when(Expr(_compiler.warp_rank()) == self._dealloc_warp):
            ptx.tcgen05.relinquish_alloc_permit(self._cta_group)
            ptx.tcgen05.dealloc(self._word[0], self._columns, self._cta_group)
