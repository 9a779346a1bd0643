"""What all schedulers share: a place, a loop over it, and an order that suits L2."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from warpwright import lang as T
from warpwright._base.errors import CompileError
from warpwright._frontend.build import current
from warpwright._frontend.flow import when
from warpwright._frontend.loops import Loop
from warpwright._frontend.values import Scalar, Value, frozen, node


class Scheduler(Loop):
    """A place among `total` work items, and its coordinates."""

    def __init__(self, prefix: str, total: Any, coordinates: Sequence[str]) -> None:
        if not isinstance(prefix, str):  # it has been left out, and each size has moved up one
            raise CompileError(
                f"a scheduler's first argument names its variables, but this one's is {prefix!r}",
                fix='put a name first, such as "tiles"',
            )
        self._total = frozen(total)
        self.work_idx = Scalar(f"{prefix}.work_idx", "int32")
        self._coordinates = tuple(Scalar(f"{prefix}.{name}", "int32") for name in coordinates)

    @abstractmethod
    def _locate(self, work: Any) -> Sequence[Any]:
        """The coordinates of a valid work item."""

    def init(self, first: Value) -> None:
        """Starts at work item `first`."""
        self._move_to(first)

    def valid(self) -> Any:
        """Whether there is work at this place."""
        return self.work_idx < self._total

    @abstractmethod
    def next_tile(self) -> None:
        """Moves to this CTA's or cluster's next work item."""

    def _move_to(self, work: Value) -> None:
        self.work_idx.assign(work)
        with when(self.valid()):
            # It is not negative, and saying so makes the divisions cheaper.
            values = self._locate(frozen(T.max(self.work_idx, 0), "work"))
            for coordinate, value in zip(self._coordinates, values, strict=True):
                coordinate.assign(value)

    @contextmanager
    def _loop(self, names: Sequence[str]) -> Iterator[tuple[Any, ...]]:
        ir = current().ir
        ir.open()
        padded = [*names, *["tile"] * len(self._coordinates)]
        yield tuple(
            frozen(each, name) for each, name in zip(self._coordinates, padded, strict=False)
        )
        self.next_tile()
        ir.loop_while(node(self.valid()), ir.close())

    def _before_continue(self) -> None:
        self.next_tile()


def band_reciprocals(rows: Any, columns: Any, band: Any) -> tuple[Any, ...]:
    """What lets `in_bands` multiply instead of dividing: 2^32 over a band's size, over its height,
    and over the last band's height. Sizes that are constants need none."""
    _check_band(band)
    if not isinstance(rows * columns, T.Expr):
        return ()
    height = T.max(band, 1)
    divisors = T.max(band * columns, 1), height, T.max(rows - 1, 0) % height + 1
    return tuple(_named("reciprocal", T.uint32(2**32 - 1) // T.uint32(each)) for each in divisors)


def in_bands(
    work: Any, rows: Any, columns: Any, band: Any, reciprocals: Sequence[Any] = ()
) -> tuple[Any, Any, Any]:
    """Goes down each column of a band of rows before the next column, and so band by band.

    Gives the row, the column and the band's number. The last band may be shorter.
    """
    _check_band(band)
    of_size, of_height, of_last = reciprocals or (None, None, None)
    number, within = _divide(work, T.max(band * columns, 1), of_size)
    height = _named("height", T.max(T.min(rows - number * band, band), 1))
    if reciprocals:
        of_height = T.if_then_else(height == band, of_height, of_last)
    column, down = _divide(within, height, of_height)
    return number * band + down, column, number


def _check_band(band: Any) -> None:
    if isinstance(band, int) and band < 1:
        raise CompileError(
            f"this scheduler goes through its tiles in bands of {band} rows",
            fix="give it an L2 group of at least 1",
        )


def _divide(value: Any, divisor: Any, reciprocal: Any) -> tuple[Any, Any]:
    """The quotient and remainder of an int32 that is not negative."""
    if reciprocal is None:
        return _named("quotient", value // divisor), _named("remainder", value % divisor)
    # Below 2^31, the estimate is short by at most one.
    estimate = _named("estimate", T.int32(T.uint64(T.uint32(value)) * T.uint64(reciprocal) >> 32))
    rest = _named("rest", value - estimate * divisor)
    is_short = rest >= divisor
    return (
        _named("quotient", estimate + T.int32(is_short)),
        _named("remainder", T.if_then_else(is_short, rest - divisor, rest)),
    )


def _named(name: str, value: Any) -> Any:
    return T.Expr(current().ir.let(name, node(value)))
