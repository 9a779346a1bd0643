"""Tile operations, imported as `Tx`.

`Tx.copy(dst, src)` is done whole by each thread that reaches it. `Tx.warp.copy`, `Tx.wg.copy` and
`Tx.cta.copy` are shared among the threads of that scope, all of which must reach it.
`Tx.cta.load` and its like make tile values, which operators work on.
"""

from collections.abc import Callable

from warpwright import _compiler
from warpwright._compiler import Scope
from warpwright._frontend.buffers import Region, argument, for_each_option
from warpwright._frontend.build import current
from warpwright._frontend.tiles import TileValue, dot
from warpwright.lang._tile_values import TileMakers

_REDUCTIONS = ("sum", "max", "min")


def _operation(name: str, scope: Scope, doc: str) -> Callable[..., None]:
    def emit(*args: object, **kwargs: object) -> None:
        for_each_option(emit_one, *args, **kwargs)

    def emit_one(*args: object, **kwargs: object) -> None:
        if not kwargs.get("unchecked"):
            for each in *args, *kwargs.values():
                if isinstance(each, Region):
                    each._check_edges()
        if isinstance(result := args[0] if args else kwargs.get("dst", kwargs.get("C")), TileValue):
            result._region(is_written=True)
        named = {key: argument(value) for key, value in kwargs.items()}
        # One thread has no tile value to itself, so `Tx.copy` means the scope that holds it.
        holders = (x._scope for x in (*args, *kwargs.values()) if isinstance(x, TileValue))
        is_shared = scope == Scope.thread and name != "gemm_async"
        current().ir.tile_op(
            name, next(holders, scope) if is_shared else scope, list(map(argument, args)), named
        )

    def reduce(
        dst: object, src: object, axes: object = -1, *args: object, **kwargs: object
    ) -> None:
        # Its author counts the tile's dimensions, and the compiler its buffer's.
        dimensions = src._dimensions_at(axes) if isinstance(src, Region | TileValue) else None
        emit(dst, src, dimensions, *args, **kwargs)

    def scan(dst: object, src: object, axis: int = -1, **kwargs: object) -> None:
        dimension = src._dimensions_at(axis)[0] if isinstance(src, Region | TileValue) else axis
        emit(dst, src, dimension, **kwargs)

    special: dict[str, Callable[..., None]] = dict.fromkeys(_REDUCTIONS, reduce) | {"cumsum": scan}
    operation = special.get(name, emit)
    operation.__name__ = operation.__qualname__ = name
    operation.__doc__ = doc
    return operation


class _Scope:
    def __init__(self, scope: Scope) -> None:
        for name, signature, doc in _compiler.tile_operations():
            setattr(self, name, _operation(name, scope, f"{name}{signature}\n\n{doc}"))

    def __getattr__(self, name: str) -> Callable[..., None]:
        raise AttributeError(f"there is no tile operation {name}", name=name, obj=self)


class _Group(TileMakers, _Scope):
    def __init__(self, scope: Scope) -> None:
        TileMakers.__init__(self, scope)
        _Scope.__init__(self, scope)


thread = _Scope(Scope.thread)
warp = _Group(Scope.warp)
wg = warpgroup = _Group(Scope.warpgroup)
cta = _Group(Scope.cta)
cluster = _Group(Scope.cluster)

__all__ = ["cluster", "cta", "dot", "thread", "warp", "warpgroup", "wg"]
__all__.extend(vars(thread))


def __getattr__(name: str) -> Callable[..., None]:
    if name[0] != "_" and hasattr(TileMakers, name):
        raise AttributeError(f"Tx.{name} needs the threads that hold the tile: write Tx.cta.{name}")
    operation: Callable[..., None] = getattr(thread, name)
    return operation


def __dir__() -> list[str]:
    return __all__
