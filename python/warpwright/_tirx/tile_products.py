"""TIRx's forms of `Tx.gemm_async`, and its `Tx.warp.gemm` on registers."""

from __future__ import annotations

from collections.abc import Callable
from itertools import product
from operator import index
from typing import Any

from warpwright import _compiler
from warpwright import lang as T
from warpwright._base.errors import CompileError
from warpwright._frontend.buffers import Buffer, Region
from warpwright._frontend.values import Expr, Value, frozen
from warpwright._tirx.buffers import as_buffer
from warpwright._tirx.intrinsics.operands import constant
from warpwright._tirx.intrinsics.tensor_cores import mma_sync
from warpwright._tirx.layouts import broadcast
from warpwright.layout import R, S, TCol, TileLayout, TLane, tmem_datapath_layout

_WIDEST = 256  # of one tcgen05.mma's C


def _squeezed(tile: Region) -> Region:
    kept = [d for d, extent in enumerate(tile._extents) if constant(extent) != 1]
    return Region(tile._buffer, tile._starts, tile._extents, kept)


def _has_layout(buffer: Buffer, *steps: Any) -> bool:
    if buffer.layout is None or len(steps) != len(buffer.shape):
        return False
    return buffer.layout.canonicalize() == TileLayout(S[buffer.shape : steps]).canonicalize()


def _same_columns(tile: Region, matrix: Buffer) -> Region:
    return Region(matrix._buffer, [0, tile._starts[-1]], [64, tile._extents[-1]], [0, 1])


def on_half_the_lanes(tile: Region) -> Region:
    """TIRx takes the first 64 rows of plain tensor memory to be those of datapath F."""
    if tile.scope != "tmem" or [constant(tile._starts[0]), constant(tile._extents[0])] != [0, 64]:
        return tile
    whole = Buffer(tile._buffer)
    if not _has_layout(whole, 1 @ TLane, 1 @ TCol):
        return tile
    columns = whole.shape[1]
    return _same_columns(
        tile, whole.view(64, columns, layout=tmem_datapath_layout("F", 64, columns))
    )


def _folded_result(c: Region) -> Region:
    """A (2, 64, n) result is the two halves of a (64, 2n) one."""
    if len(c.shape) != 3 or c.shape[0] != 2:
        return c
    return as_buffer(c).permute(1, 0, 2).view(c.shape[1], 2 * c.shape[2])


def _banked_operand(a: Region) -> Region:
    """A (2, 64, k) operand has a matrix for each half, which the MMA reads as if they were one."""
    if a.scope != "tmem" or a.shape[:-1] != (2, 64):
        return a
    whole = Buffer(a._buffer)
    if not _has_layout(whole, 64 @ TLane, 1 @ TLane, 1 @ TCol):
        return a
    shape = whole.shape[1:]
    twice = TileLayout(S[shape : (1 @ TLane, 1 @ TCol)] + R[2 : 64 @ TLane])
    return _same_columns(a, whole.view(shape, layout=twice))


def _for_every_step(scales: Region | None, a: Region, depth: int) -> Region | None:
    """The scales of one instruction serve every step of K."""
    if scales is None:
        return None
    is_packed = _compiler.bits_of(a.dtype) == 4
    in_step = 1 if not is_packed else 2 if scales.dtype == "float8_e8m0fnu" else 4
    steps = depth // (64 if is_packed else 32)
    if steps < 2 or scales.shape[-1] != in_step:
        return scales
    matrix = as_buffer(scales)
    assert matrix.layout is not None
    grouped, ends = matrix.layout.group(matrix.shape[-2:])
    repeated = broadcast(grouped, steps, ends[1], TCol)
    return matrix.view(matrix.shape[-2], steps * in_step, layout=repeated)


def gemm_async(
    own: Callable[..., None], C: Any, A: Any, B: Any, SFA: Any = None, SFB: Any = None,
    transA: bool = False, transB: bool = False, accum: Value = False, *, cta_group: int = 1,
    mma_m: int | None = None, mma_n: int | None = None, descI: Value | None = None,
    smem_desc: str = "", weight_stationary: bool = False, is_AB_tf32: bool = False, **options: Any,
) -> None:  # fmt: skip
    """C's layout decides whether the MMA is weight-stationary, and float32 is always tf32."""
    options |= {"transA": transA, "transB": transB, "accum": accum, "cta_group": cta_group}
    if not all(isinstance(each, Region) for each in (C, A, B)) or C.scope != "tmem":
        return own(C, A, B, SFA, SFB, **options)
    c, a, b = _folded_result(_squeezed(C)), _banked_operand(_squeezed(A)), _squeezed(B)
    if not len(c.shape) == len(a.shape) == len(b.shape) == 2:
        return own(c, a, b, SFA, SFB, **options)  # which says what is wrong
    if cta_group == 1:
        c, a = on_half_the_lanes(c), on_half_the_lanes(a)
    sfa, sfb = (_for_every_step(each, a, index(a.shape[not transA])) for each in (SFA, SFB))
    columns = index(c.shape[1])
    widths = range(min(columns, _WIDEST), 0, -8 * cta_group)
    width = mma_n or next((n for n in widths if columns % n == 0), columns)
    if width == columns:
        return own(c, a, b, sfa, sfb, idesc=descI, **options)
    if columns % width:
        raise CompileError(f"mma_n is {width}, which does not divide the {columns} columns of C")
    for first in range(0, columns, width):
        rows = slice(first // cta_group, (first + width) // cta_group)
        scales = sfb and sfb[..., first : first + width, :]
        part = b[:, rows] if transB else b[rows]
        own(c[:, first : first + width], a, part, sfa, scales, idesc=descI, **options)


class _Fragment:
    """A matrix in a warp's registers, as mma.sync reads and writes its 8 x 8 blocks: lane l has row
    l // 4, and the two columns from 2 * (l % 4) on."""

    def __init__(self, tile: Region, is_transposed: bool = False) -> None:
        self._tile, self._is_transposed = _squeezed(tile), is_transposed
        if tile.scope != "local" or len(self._tile.shape) != 2:
            raise CompileError(f"Tx.warp.gemm takes matrices in registers, and {tile} is not one")
        self.rows, self.columns = map(index, self._tile.shape[:: -1 if is_transposed else 1])
        self._whole = Buffer(tile._buffer)
        self.registers = self._whole.local()

    def _place(self, row: int, column: int) -> tuple[int, int]:
        assert self._whole.layout is not None
        element = self._tile._part((column, row) if self._is_transposed else (row, column))
        point = self._whole.layout.apply(*map(index, element._starts), shape=self._whole.shape)
        return point.get("laneid", point.get("tx", 0)), point.get("m", 0)

    def pair(self, row: int, column: int) -> list[int]:
        """The two registers that hold each lane's part of the block that starts here."""
        registers = [self._place(row, column + i)[1] for i in range(2)]
        for lane, i in product(range(32), range(2)):
            if self._place(row + lane // 4, column + lane % 4 * 2 + i) != (lane, registers[i]):
                raise CompileError(
                    f"the layout of {self._tile.name} is not one that mma.sync takes"
                )
        return registers

    def word(self, row: int, column: int) -> Expr:
        halves = (self.registers[i] for i in self.pair(row, column))
        return frozen(T.reinterpret("uint32", T.vector(*halves)))  # type: ignore[no-any-return]


def warp_gemm(
    D: Region, A: Region, B: Region, C: Region, transpose_A: bool = False,
    transpose_B: bool = False, alpha: Value = 1.0, beta: Value = 0.0, dispatch: str | None = None,
) -> None:  # fmt: skip
    """`D = alpha * A @ B + beta * C`, where `alpha` is 1 and `beta` is 0 or 1."""
    d, a, b, c = (
        _Fragment(D),
        _Fragment(A, transpose_A),
        _Fragment(B, not transpose_B),
        _Fragment(C),
    )
    name = {"float16": "f16", "bfloat16": "bf16"}.get(A.dtype)
    if name is None or (B.dtype, C.dtype, D.dtype) != (A.dtype, "float32", "float32"):
        raise CompileError("Tx.warp.gemm multiplies float16 or bfloat16, into float32")
    if isinstance(alpha, Expr) or isinstance(beta, Expr) or alpha != 1 or beta not in (0, 1):
        raise CompileError("Tx.warp.gemm takes alpha=1.0, and beta=0.0 or 1.0")
    shapes = {(d.rows, d.columns), (c.rows, c.columns), (a.rows, b.rows)}
    if len(shapes) > 1 or a.columns != b.columns or d.rows % 16 or d.columns % 8 or a.columns % 8:
        raise CompileError(f"{A}, {B} and {D} make no product of 16 x 8 x 8 blocks")
    step = 8 if a.columns % 16 else 16
    form = f".m16n8k{step}.row.col.f32.{name}.{name}.f32"
    lefts = {at: a.word(*at) for at in product(range(0, a.rows, 8), range(0, a.columns, 8))}
    rights = {at: b.word(*at) for at in product(range(0, b.rows, 8), range(0, b.columns, 8))}
    T.cuda.warp_sync()
    for i, j in product(range(0, d.rows, 16), range(0, d.columns, 8)):
        sums = [c.registers[r] if beta else T.float32(0) for r in c.pair(i, j) + c.pair(i + 8, j)]
        for k in range(0, a.columns, step):
            depths = range(k, k + step, 8)
            left = [lefts[row, depth] for depth in depths for row in (i, i + 8)]
            sums = mma_sync(form, sums, left, [rights[j, depth] for depth in depths])
        for register, total in zip(d.pair(i, j) + d.pair(i + 8, j), sums, strict=True):
            d.registers[register] = total
