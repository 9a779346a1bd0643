"""Tile operations, imported as `Tx`.

`Tx.copy(dst, src)` is done whole by each thread that reaches it. `Tx.warp.copy`, `Tx.wg.copy` and
`Tx.cta.copy` are shared among the threads of that scope, all of which must reach it.
"""

from collections.abc import Callable, Sequence

from warpwright import _compiler
from warpwright._base.errors import CompileError
from warpwright._frontend.buffers import Region, argument, for_each_option
from warpwright._frontend.build import current
from warpwright._frontend.values import Expr, node

_REDUCTIONS = ("sum", "max", "min")


def _is_by_threads(name: str, args: Sequence[object], options: dict[str, object]) -> bool:
    """And not by TMA or the tensor cores. Of the asynchronous copies, that is cp.async."""
    dst = args[0] if args else options.get("dst")
    is_into_shared = isinstance(dst, Region) and dst.scope == "shared"
    return not name.endswith("_async") or (is_into_shared and options.get("mbar") is None)


def _check_slices(*operands: object) -> None:
    for tile in operands:
        for condition in tile._conditions if isinstance(tile, Region) else ():
            if isinstance(condition, Expr):
                current().ir.check(node(condition), "")
            elif not condition:
                raise CompileError(
                    f"{tile} passes the edge of the slice that it is cut from",
                    fix="keep it inside, or slice the buffer itself",
                )


def _operation(name: str, scope: _compiler.Scope, doc: str) -> Callable[..., None]:
    def emit(*args: object, **kwargs: object) -> None:
        for_each_option(emit_one, *args, **kwargs)

    def emit_one(*args: object, **kwargs: object) -> None:
        if not kwargs.get("unchecked") and _is_by_threads(name, args, kwargs):
            _check_slices(*args, *kwargs.values())
        named = {key: argument(value) for key, value in kwargs.items()}
        current().ir.tile_op(name, scope, list(map(argument, args)), named)

    def reduce(
        dst: object, src: object, axes: object = -1, *args: object, **kwargs: object
    ) -> None:
        # Its author counts the tile's dimensions, and the compiler its buffer's.
        dimensions = src._dimensions_at(axes) if isinstance(src, Region) else None
        emit(dst, src, dimensions, *args, **kwargs)

    operation: Callable[..., None] = reduce if name in _REDUCTIONS else emit
    operation.__name__ = operation.__qualname__ = name
    operation.__doc__ = doc
    return operation


class _Scope:
    def __init__(self, scope: _compiler.Scope) -> None:
        for name, signature, doc in _compiler.tile_operations():
            setattr(self, name, _operation(name, scope, f"{name}{signature}\n\n{doc}"))

    def __getattr__(self, name: str) -> Callable[..., None]:
        raise AttributeError(f"there is no tile operation {name}", name=name, obj=self)


thread = _Scope(_compiler.Scope.thread)
warp = _Scope(_compiler.Scope.warp)
wg = warpgroup = _Scope(_compiler.Scope.warpgroup)
cta = _Scope(_compiler.Scope.cta)

__all__ = ["cta", "thread", "warp", "warpgroup", "wg"]
__all__.extend(vars(thread))


def __getattr__(name: str) -> Callable[..., None]:
    operation: Callable[..., None] = getattr(thread, name)
    return operation


def __dir__() -> list[str]:
    return __all__
