# Written by `python -m warpwright.lang._stubs` from the compiler's tables.
# fmt: off
# ruff: noqa: E501
from typing import Any

from warpwright._frontend.tiles import dot as dot
from warpwright.lang._tile_values import TileMakers

class _Scope:
    def copy(self, dst: Any, src: Any, dispatch: Any = ..., fill: Any = ..., atomic_add: Any = ..., unchecked: Any = ...) -> None:
        """Copies between global memory, shared memory and registers. With `atomic_add`, it adds each element to the one in memory."""
    def copy_async(self, dst: Any, src: Any, dispatch: Any = ..., mbar: Any = ..., cta_group: Any = ..., cta_mask: Any = ..., use_tma_reduce: Any = ..., cache_hint: Any = ..., prefetch_tensormap: Any = ..., tensormap_l2_promotion: Any = ..., remote_cta_id: Any = ..., fill: Any = ..., gather4: Any = ..., tf32: Any = ..., unchecked: Any = ...) -> None:
        """Starts a copy by TMA or cp.async, to a peer CTA, or to or from tensor memory. With `gather4`, `src` is one row, and `dst` gets the four that lie so many rows after it. With `tf32`, TMA rounds float32 to the nearest tf32, which the tensor cores would truncate to."""
    def gemm(self, C: Any, A: Any, B: Any, transA: Any = ..., transB: Any = ..., accum: Any = ..., tf32: Any = ..., dispatch: Any = ..., unchecked: Any = ...) -> None:
        """`C = A @ B.T`, or `C += A @ B.T` if `accum`, and waits for it. float32 operands are exact unless `tf32`."""
    def gemm_async(self, C: Any, A: Any, B: Any, SFA: Any = ..., SFB: Any = ..., transA: Any = ..., transB: Any = ..., accum: Any = ..., dispatch: Any = ..., cta_group: Any = ..., idesc: Any = ..., unchecked: Any = ...) -> None:
        """Starts `C = A @ B.T`, or `C += A @ B.T` if `accum`, on the tensor cores. `SFA` and `SFB` scale blocks of the rows of `A` and `B`. `idesc` replaces tcgen05's instruction descriptor."""
    def cast(self, dst: Any, src: Any, dispatch: Any = ..., fill: Any = ..., unchecked: Any = ...) -> None:
        """`dst = src`, rounded to the nearest float, or toward zero to an integer."""
    def zero(self, dst: Any, dispatch: Any = ..., unchecked: Any = ...) -> None:
        """`dst = 0`"""
    def fill(self, dst: Any, value: Any, dispatch: Any = ..., unchecked: Any = ...) -> None:
        """`dst = value`"""
    def add(self, dst: Any, a: Any, b: Any, dispatch: Any = ..., rounding_mode: Any = ..., unchecked: Any = ...) -> None:
        """`dst = a + b`"""
    def sub(self, dst: Any, a: Any, b: Any, dispatch: Any = ..., rounding_mode: Any = ..., unchecked: Any = ...) -> None:
        """`dst = a - b`"""
    def mul(self, dst: Any, a: Any, b: Any, dispatch: Any = ..., rounding_mode: Any = ..., unchecked: Any = ...) -> None:
        """`dst = a * b`"""
    def fdiv(self, dst: Any, a: Any, b: Any, dispatch: Any = ..., unchecked: Any = ...) -> None:
        """`dst = a / b`"""
    def maximum(self, dst: Any, a: Any, b: Any, dispatch: Any = ..., unchecked: Any = ...) -> None:
        """`dst = max(a, b)`"""
    def minimum(self, dst: Any, a: Any, b: Any, dispatch: Any = ..., unchecked: Any = ...) -> None:
        """`dst = min(a, b)`"""
    def fma(self, dst: Any, a: Any, b: Any, c: Any, dispatch: Any = ..., rounding_mode: Any = ..., unchecked: Any = ...) -> None:
        """`dst = a * b + c`, rounded once."""
    def reciprocal(self, dst: Any, src: Any, dispatch: Any = ..., unchecked: Any = ...) -> None:
        """`dst = 1 / src`"""
    def silu(self, dst: Any, src: Any, dispatch: Any = ..., unchecked: Any = ...) -> None:
        """`dst = src / (1 + exp(-src))`"""
    def exp(self, dst: Any, src: Any, bias: Any = ..., scale: Any = ..., dispatch: Any = ..., unchecked: Any = ...) -> None:
        """`dst = exp(src * scale + bias)`"""
    def exp2(self, dst: Any, src: Any, bias: Any = ..., scale: Any = ..., dispatch: Any = ..., unchecked: Any = ...) -> None:
        """`dst = 2 ** (src * scale + bias)`"""
    def log2(self, dst: Any, src: Any, bias: Any = ..., scale: Any = ..., dispatch: Any = ..., unchecked: Any = ...) -> None:
        """`dst = log2(src * scale + bias)`"""
    def sqrt(self, dst: Any, src: Any, bias: Any = ..., scale: Any = ..., dispatch: Any = ..., unchecked: Any = ...) -> None:
        """`dst = sqrt(src * scale + bias)`"""
    def sum(self, dst: Any, src: Any, axes: Any = ..., accum: Any = ..., thread_reduce: Any = ..., dispatch: Any = ..., unchecked: Any = ...) -> None:
        """Adds up `src` along `axes`, by default the last."""
    def max(self, dst: Any, src: Any, axes: Any = ..., accum: Any = ..., thread_reduce: Any = ..., dispatch: Any = ..., unchecked: Any = ...) -> None:
        """The largest of `src` along `axes`, by default the last."""
    def min(self, dst: Any, src: Any, axes: Any = ..., accum: Any = ..., thread_reduce: Any = ..., dispatch: Any = ..., unchecked: Any = ...) -> None:
        """The smallest of `src` along `axes`, by default the last."""
    def cumsum(self, dst: Any, src: Any, axis: Any = ..., dispatch: Any = ..., unchecked: Any = ...) -> None:
        """The running sums of `src` along `axis`, by default the last."""

class _Group(TileMakers, _Scope): ...

thread: _Scope
warp: _Group
wg: _Group
warpgroup: _Group
cta: _Group
cluster: _Group

copy = thread.copy
copy_async = thread.copy_async
gemm = thread.gemm
gemm_async = thread.gemm_async
cast = thread.cast
zero = thread.zero
fill = thread.fill
add = thread.add
sub = thread.sub
mul = thread.mul
fdiv = thread.fdiv
maximum = thread.maximum
minimum = thread.minimum
fma = thread.fma
reciprocal = thread.reciprocal
silu = thread.silu
exp = thread.exp
exp2 = thread.exp2
log2 = thread.log2
sqrt = thread.sqrt
sum = thread.sum
max = thread.max
min = thread.min
cumsum = thread.cumsum
