"""What the attention ops ask of their [batch, length, heads, dim] arrays."""

from __future__ import annotations

from numbers import Real
from typing import Any

from warpwright._base.errors import ArgumentError
from warpwright.ops import _arrays

_DTYPES = ("float16", "bfloat16")
_DIMS = (64, 128, 256)
MAX_SCALE = 2.0**100  # with room in a float32 for its reciprocal, and for log2(e)


def check_heads(
    op: str, q: Any, k: Any, v: Any, out: Any, *, is_packed: bool = False, is_paged: bool = False
) -> None:
    _arrays.check_alike(op, q=q, k=k, v=v, **({} if out is None else {"out": out}))
    _arrays.check_dtype(op, "q", q, _DTYPES)
    if fault := _shape_fault(q.shape, k.shape, v.shape, is_packed, is_paged):
        shapes = f"q has shape {tuple(q.shape)}, k has {tuple(k.shape)} and v has {tuple(v.shape)}"
        raise ArgumentError(f"{op}: {shapes}, but {fault}")
    if out is not None:
        _arrays.check_out(op, out, tuple(q.shape))


def _shape_fault(
    q: tuple[int, ...], k: tuple[int, ...], v: tuple[int, ...], is_packed: bool, is_paged: bool
) -> str | None:
    if is_packed and not len(q) == len(k) == 3:
        return "packed sequences must each be [tokens, heads, dim]"
    if not is_packed and not len(q) == len(k) == 4:
        return "each must be [batch, length, heads, dim]"
    if k != v:
        return "k and v must have one shape"
    if q[-1] != k[-1] or q[-1] not in _DIMS:
        return "they must have one head size, of 64, 128 or 256"
    if q[-2] != k[-2] and (k[-2] == 0 or q[-2] % k[-2] != 0):
        return "the heads of q must be a multiple of those of k"
    if not is_packed and not is_paged and q[0] != k[0]:
        return "they must have one batch size"
    return None


def checked_scale(op: str, scale: object, dim: int) -> float:
    if scale is None:
        return float(dim**-0.5)
    if not isinstance(scale, Real) or not abs(float(scale)) <= MAX_SCALE:
        raise ArgumentError(f"{op}: scale is {scale!r}, but must be a number within ±2^100")
    return float(scale)


def readable(array: Any) -> Any:
    """The array itself if its rows are contiguous and aligned, and otherwise a copy."""
    return array if has_aligned_rows(array) else _arrays.with_tma_rows(array)


def has_aligned_rows(array: Any) -> bool:
    """Rows may repeat, as those of an expanded tensor do."""
    a, b, c, step = _arrays.byte_strides(array)
    is_aligned = (_arrays.address(array) | a | b | c) % _arrays.TMA_BYTES == 0
    return is_aligned and step == array.itemsize and _arrays.is_plain(array)
