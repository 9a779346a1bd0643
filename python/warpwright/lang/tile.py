"""Tile operations, imported as `Tx`.

`Tx.copy(dst, src)` is done whole by each thread that reaches it. `Tx.warp.copy`, `Tx.wg.copy` and
`Tx.cta.copy` are shared among the threads of that scope, all of which must reach it.
"""

from __future__ import annotations

from collections.abc import Callable as _Callable

from warpwright import _compiler
from warpwright._frontend.buffers import Region as _Region
from warpwright._frontend.buffers import argument as _argument
from warpwright._frontend.build import current as _current


def _with_buffer_axes(
    dst: object, src: object, axes: object = -1, *args: object, **kwargs: object
) -> tuple[tuple[object, ...], dict[str, object]]:
    """A reduction's author counts the tile's dimensions, and the compiler its buffer's."""
    return (dst, src, src._dimensions_at(axes) if isinstance(src, _Region) else None, *args), kwargs


def _operation(name: str, scope: _compiler.Scope, doc: str) -> _Callable[..., None]:
    def operation(*args: object, **kwargs: object) -> None:
        if name in ("sum", "max", "min"):
            args, kwargs = _with_buffer_axes(*args, **kwargs)
        named = {key: _argument(value) for key, value in kwargs.items()}
        _current().ir.tile_op(name, scope, list(map(_argument, args)), named)

    operation.__name__ = operation.__qualname__ = name
    operation.__doc__ = doc
    return operation


class _Scope:
    def __init__(self, scope: _compiler.Scope) -> None:
        for name, signature, doc in _compiler.tile_operations():
            setattr(self, name, _operation(name, scope, f"{name}{signature}\n\n{doc}"))

    def __getattr__(self, name: str) -> _Callable[..., None]:
        raise AttributeError(f"there is no tile operation {name}", name=name, obj=self)


thread = _Scope(_compiler.Scope.thread)
warp = _Scope(_compiler.Scope.warp)
wg = warpgroup = _Scope(_compiler.Scope.warpgroup)
cta = _Scope(_compiler.Scope.cta)


def __getattr__(name: str) -> _Callable[..., None]:
    operation: _Callable[..., None] = getattr(thread, name)
    return operation


def __dir__() -> list[str]:
    return sorted([*vars(thread), "cta", "thread", "warp", "warpgroup", "wg"])
