"""What a `for` statement can loop over."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any

from warpwright import _compiler
from warpwright._base.errors import CompileError
from warpwright._frontend.build import current
from warpwright._frontend.tiles import each_element
from warpwright._frontend.values import Expr, Value, nodes


class Loop(ABC):
    """Something that a kernel's `for` statement turns into a run-time loop."""

    _runs_once = False  # for certain

    @abstractmethod
    def _loop(self, names: Sequence[str]) -> AbstractContextManager[Any]:
        """Wraps a loop around what is built inside, and gives what the target is bound to."""

    def _before_continue(self) -> None:  # noqa: B027 - most loops need nothing
        """Builds what the end of the body would have done."""

    def __iter__(self) -> Iterator[Any]:
        raise CompileError(
            "plain Python cannot run a kernel's loop",
            fix="use it in a `for` statement of a kernel or of an @T.inline function",
        )


class Range(Loop):
    def __init__(
        self, bounds: Sequence[Value], unroll: _compiler.Unroll = _compiler.Unroll.unspecified
    ) -> None:
        if not 1 <= len(bounds) <= 3:
            raise CompileError("a loop takes (stop), (start, stop) or (start, stop, step)")
        self._bounds = (0, bounds[0], 1) if len(bounds) == 1 else (*bounds, 1)[:3]
        self._unroll = unroll
        known = [
            each.constant if isinstance(each, _compiler.Expr) else each
            for each in nodes(self._bounds)
        ]
        self._is_counted = all(isinstance(each, int) for each in known) and known[2] != 0
        if self._is_counted:
            self._runs_once = bool(range(*known))  # type: ignore[arg-type]

    def _loop(self, names: Sequence[str]) -> AbstractContextManager[Expr]:
        return self._over(names[0], nodes(self._bounds))

    @contextmanager
    def _over(self, name: str, bounds: Sequence[Any]) -> Iterator[Expr]:
        ir = current().ir
        location = ir.location
        index = ir.loop_variable(name, bounds)
        ir.open()
        current().open_loops.append((index, self))
        yield Expr(index)
        current().open_loops.pop()
        ir.location = location
        self._close(index, bounds, ir.close())

    def _close(self, index: _compiler.Expr, bounds: Sequence[Any], body: _compiler.Block) -> None:
        current().ir.loop(index, bounds, self._unroll, body)


def expand_loops_over(indices: Sequence[_compiler.Expr]) -> None:
    """Makes `indices` constants, as far as expanding the loops around this place can."""
    for variable, loop in current().open_loops:
        if loop._is_counted and any(index.mentions(variable) for index in indices):
            loop._unroll = _compiler.Unroll.expanded


class Pipelined(Range):
    def __init__(self, bounds: Sequence[Value], stages: int) -> None:
        super().__init__(bounds)
        self._stages = stages

    def _close(self, index: _compiler.Expr, bounds: Sequence[Any], body: _compiler.Block) -> None:
        current().ir.pipelined_loop(index, bounds, self._stages, body)


class SharedGrid(Loop):
    """A nest of loops whose rounds the threads of a scope share out."""

    def __init__(self, scope: _compiler.Scope, shape: tuple[int, ...]) -> None:
        self._scope, self._shape = scope, shape

    @contextmanager
    def _loop(self, names: Sequence[str]) -> Iterator[Any]:
        with each_element(self._scope, self._shape, names) as (indices, _):
            yield indices[0] if len(indices) == 1 else tuple(indices)


class Grid(Loop):
    """A nest of loops, the last index fastest."""

    def __init__(self, extents: Sequence[Value]) -> None:
        self.ranges = [Range((extent,)) for extent in extents]
        self._runs_once = all(each._runs_once for each in self.ranges)

    @contextmanager
    def _loop(self, names: Sequence[str]) -> Iterator[Any]:
        padded = [*names, *["i"] * len(self.ranges)]
        with ExitStack() as nest:
            indices = tuple(
                nest.enter_context(each._loop([name]))
                for each, name in zip(self.ranges, padded, strict=False)
            )
            yield indices[0] if len(indices) == 1 else indices


class Static:
    """Python values, for each of which the body is read again."""

    def __init__(self, values: Iterable[Any]) -> None:
        self.values = values

    def __iter__(self) -> Iterator[Any]:
        return iter(self.values)
