"""Reads an einops pattern as a split, a permutation and a merge."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from math import prod
from operator import index

from warpwright._base.errors import CompileError

_GROUP = r"\(([\w\s]*)\)|(\w+)"


def rearrangement(
    pattern: str, shape: Sequence[int], sizes: Mapping[str, int]
) -> tuple[list[int], list[int], list[int]]:
    """The shape with each axis apart, the new order of those axes, and the final shape."""
    if pattern.count("->") != 1 or re.sub(_GROUP, "", pattern).split() != ["->"]:
        raise CompileError(f"{pattern!r} is not a pattern", fix='write one as "(a b) c -> a (b c)"')
    before, after = map(_groups, pattern.split("->"))
    old, new = ([axis for group in side for axis in group] for side in (before, after))
    if sorted(old) != sorted(new) or len(set(old)) != len(old) or not set(sizes) <= set(old):
        raise CompileError(f"each axis must appear once on each side of {pattern!r}")
    if len(before) != len(shape):
        raise CompileError(f"{pattern!r} takes {len(before)} dimensions, not {len(shape)}")

    extents = {axis: int(axis) for axis in old if axis.isdecimal()}
    extents |= {axis: index(size) for axis, size in sizes.items()}
    for group, extent in zip(before, map(index, shape), strict=True):
        unknown = [axis for axis in group if axis not in extents]
        if len(unknown) > 1:
            fix = f"give all but one, as in {unknown[0]}=2"
            raise CompileError(f"the sizes of {' and '.join(unknown)} are unknown", fix=fix)
        known = prod(extents.get(axis, 1) for axis in group)
        if known < 1 or (extent % known if unknown else extent != known):
            raise CompileError(f"({' '.join(group)}) cannot split a dimension of {extent}")
        extents |= dict.fromkeys(unknown, extent // known)
    merged = [prod(extents[axis] for axis in group) for group in after]
    return [extents[axis] for axis in old], [old.index(axis) for axis in new], merged


def _groups(side: str) -> list[list[str]]:
    return [(group or single).split() for group, single in re.findall(_GROUP, side)]
