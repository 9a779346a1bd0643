"""`ops.matmul`: brings its arguments to matrices that TMA can walk, and picks a kernel for them."""

from __future__ import annotations

from functools import cache
from itertools import product
from math import prod
from typing import Any

from warpwright import _devices
from warpwright._compile import compile
from warpwright._compiled import CompiledKernel
from warpwright._errors import ArgumentError
from warpwright.kernels.gemm import blackwell, hopper
from warpwright.ops import _arrays
from warpwright.ops._tiling import L2_LINE_BYTES, Tiling, hopper_tiling

_KERNELS = {"sm_90a": hopper.gemm, "sm_100a": blackwell.gemm, "sm_103a": blackwell.gemm}
_DTYPES = ("float16", "bfloat16")
_H100_SMS = 132  # what a tiling is chosen for where there is no GPU


def matmul(a: Any, b: Any, out: Any = None, target: str | None = None) -> Any:
    """`a @ b` as torch.matmul defines it, in float16 or bfloat16, accumulated in float32.

    GPU tensors run on their GPU. NumPy arrays and CPU tensors run in the simulator, as `target`.
    """
    _arrays.check_alike("matmul", a=a, b=b, **({} if out is None else {"out": out}))
    _arrays.check_dtype("matmul", "a", a, _DTYPES)
    dtype = _arrays.dtype_of(a)
    batch, shape = _shapes(a, b)
    if out is not None:
        _arrays.check_out("matmul", out, shape)
    gpu = _devices.gpu_of((a,))
    target = _arrays.choose_target("matmul", gpu, target)

    is_direct = out is not None and not any(_arrays.may_overlap(out, each) for each in (a, b))
    result = out if is_direct else _arrays.empty(shape, like=a)
    if a.shape[-1] == 0 or prod(shape) == 0:
        result[...] = 0
    else:
        for matrices in _matrices(a, b, result, batch):
            _multiply(*matrices, dtype, target, gpu.sm_count if gpu else _H100_SMS)
    if out is None or is_direct:
        return result
    out[...] = result
    return out


def _shapes(a: Any, b: Any) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """The batch's shape, and the result's."""
    described = f"a has shape {tuple(a.shape)} and b has {tuple(b.shape)}"
    if a.ndim == 0 or b.ndim == 0:
        raise ArgumentError(f"matmul: {described}, but each needs at least one dimension")
    if a.shape[-1] != b.shape[-min(b.ndim, 2)]:
        raise ArgumentError(f"matmul: {described}, but a's columns must be as many as b's rows")
    batch: tuple[int, ...] = ()
    if a.ndim > 2 or b.ndim > 2:
        import numpy as np

        try:
            batch = np.broadcast_shapes(tuple(a.shape[:-2]), tuple(b.shape[:-2]))
        except ValueError:
            raise ArgumentError(f"matmul: {described}, whose batches do not broadcast") from None
    return batch, (*batch, *a.shape[-2:-1], *(b.shape[-1:] if b.ndim > 1 else ()))


def _matrices(a: Any, b: Any, result: Any, batch: tuple[int, ...]) -> list[tuple[Any, Any, Any]]:
    """Views of the three, one triple for each product of two matrices."""
    if b.ndim == 1:
        b, result = b[:, None], result[..., None]
    if a.ndim == 1:
        a, result = a[None], result[..., None, :]
    if not batch:
        return [(a, b, result)]
    a, b = (_arrays.broadcast(each, (*batch, *each.shape[-2:])) for each in (a, b))
    return [(a[index], b[index], result[index]) for index in product(*map(range, batch))]


def _multiply(a: Any, b: Any, out: Any, dtype: str, target: str, sm_count: int) -> None:
    (a, a_major), (b, b_major) = _arrays.as_operand(a), _arrays.as_operand(b.T)
    tiling = None
    if target == "sm_90a":
        straddles = any(max(_arrays.byte_strides(each)) % L2_LINE_BYTES for each in (a, b))
        tiling = hopper_tiling(out.shape[0], out.shape[1], straddles, sm_count)
    kernel = _kernel(target, dtype, a_major, b_major, tiling)
    if _arrays.has_tma_rows(out):
        kernel(a, b, out)
    else:
        padded = _arrays.empty_for_tma(out.shape, like=out)
        kernel(a, b, padded)
        out[...] = padded


@cache
def _kernel(
    target: str, dtype: str, a_major: str, b_major: str, tiling: Tiling | None
) -> CompiledKernel:
    choices = tiling._asdict() if tiling else {}
    kernel = _KERNELS[target].specialize(dtype=dtype, a_major=a_major, b_major=b_major, **choices)
    return compile(kernel, target)
