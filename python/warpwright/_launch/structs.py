"""Laying out a struct as C does, for a kernel that takes one by value."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from warpwright import _runtime

Field = _runtime.PassedArgument | _runtime.ComputedArgument


@dataclass(frozen=True)
class Struct:
    """A struct, or one of its members."""

    scalars: list[tuple[int, Field]]  # by offset
    bytes: int
    alignment: int

    @staticmethod
    def of_scalar(field: Field, size: int) -> Struct:
        return Struct([(0, field)], size, size)

    @staticmethod
    def of_bytes(data: Iterable[int], alignment: int) -> Struct:
        each = [_runtime.ComputedArgument("a byte", "uint8", byte) for byte in data]
        return Struct(list(enumerate(each)), len(each), alignment)

    @staticmethod
    def of_fields(members: Iterable[Struct]) -> Struct:
        scalars: list[tuple[int, Field]] = []
        end, alignment = 0, 1
        for member in members:
            start = _round_up(end, member.alignment)
            scalars += [(start + offset, field) for offset, field in member.scalars]
            end, alignment = start + member.bytes, max(alignment, member.alignment)
        return Struct(scalars, _round_up(end, alignment), alignment)

    def padded_to(self, alignment: int) -> int:
        return _round_up(self.bytes, alignment)

    def argument(self, size: int) -> _runtime.StructArgument:
        return _runtime.StructArgument(size, [_runtime.StructField(*each) for each in self.scalars])


def _round_up(size: int, alignment: int) -> int:
    return size + -size % alignment
