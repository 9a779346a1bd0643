"""Sees the arrays of `a @ b` as stacks of matrices, in as few dimensions as can be."""

from __future__ import annotations

from typing import NamedTuple

from warpwright.ops._core import Array


class _Axis(NamedTuple):
    """A dimension of the result, and its step in a, b and the result."""

    extent: int
    steps: tuple[int, ...]


def as_matrices(a: Array, b: Array, d: Array, merge: bool) -> tuple[Array, ...]:
    """Views as (..., M, K), (..., N, K) and (..., M, N). What is broadcast has an extent of 1."""
    if b.ndim == 1:
        b, d = b[:, None], d[..., None]
    if a.ndim == 1:
        a, d = a[None], d[..., None, :]
    views = a, b.mT, d
    if d.ndim == 2:
        return views

    axes = [
        _Axis(
            d.shape[i],
            tuple([x.strides[i] if -i <= x.ndim and x.shape[i] > 1 else 0 for x in views]),
        )
        for i in range(-d.ndim, -2)
    ]
    axes.append(_Axis(d.shape[-2], (a.strides[-2], 0, d.strides[-2])))
    *axes, rows = _merged(axes) if merge else axes

    def viewed(which: int, x: Array) -> Array:
        steps = [axis.steps[which] for axis in axes]
        extents = [axis.extent if axis.steps[which] else 1 for axis in axes]
        extent, pitch = (
            (x.shape[-2], x.strides[-2]) if which == 1 else (rows.extent, rows.steps[which])
        )
        return x.view((*extents, extent, x.shape[-1]), (*steps, pitch, x.strides[-1]))

    return tuple(map(viewed, range(3), views))


def _merged(axes: list[_Axis]) -> list[_Axis]:
    """The fewest axes that walk the same elements. The last is the rows, which b does not have."""
    merged = axes[-1:]
    for outer in reversed(axes[:-1]):
        inner = merged[0]
        if outer.extent == 1:
            continue
        extent = outer.extent * inner.extent
        if inner.extent == 1 and outer.steps[1] == 0:
            merged[0] = outer
        elif outer.steps == tuple([s * inner.extent for s in inner.steps]) and extent < 2**31:
            merged[0] = _Axis(extent, inner.steps)
        else:
            merged.insert(0, outer)
    return merged
