"""What a `for` statement can loop over."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any

from warpwright import _compiler
from warpwright._base.errors import CompileError
from warpwright._frontend.build import current
from warpwright._frontend.values import Expr, Value, node, nodes


class Loop(ABC):
    """Something that a kernel's `for` statement turns into a run-time loop."""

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
        self._bounds = nodes((0, bounds[0], 1) if len(bounds) == 1 else (*bounds, 1)[:3])
        self._unroll = unroll

    @contextmanager
    def _loop(self, names: Sequence[str]) -> Iterator[Expr]:
        build = current()
        location = build.ir.location
        index = build.ir.loop_variable(names[0], self._bounds)
        build.ir.open()
        yield Expr(index)
        build.ir.location = location
        self._close(index, build.ir.close())

    def _close(self, index: _compiler.Expr, body: _compiler.Block) -> None:
        current().ir.loop(index, self._bounds, self._unroll, body)


class Vectorized(Range):
    def _close(self, index: _compiler.Expr, body: _compiler.Block) -> None:
        current().ir.vectorized_loop(index, self._bounds, body)


class Grid(Loop):
    """A nest of loops, the last index fastest."""

    def __init__(self, extents: Sequence[Value]) -> None:
        self.ranges = [Range((extent,)) for extent in extents]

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


@contextmanager
def when(condition: Value) -> Iterator[None]:
    """An `if` for plain Python: what is built inside runs only where `condition` holds."""
    ir = current().ir
    ir.open()
    yield
    ir.branch(node(condition), ir.close(), None)
