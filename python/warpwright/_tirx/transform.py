"""`tvm.tirx.transform`: TIRx's lowering steps, each as the passes of ours that do the same."""

from __future__ import annotations

from collections.abc import Callable

from warpwright._tirx.host import IRModule, Target

__all__ = ["BindTarget", "FlattenBuffer", "LowerTIRx", "StmtSimplify", "TilePrimitiveDispatch"]

_Pass = Callable[[IRModule], IRModule]


def BindTarget(target: Target) -> _Pass:
    return lambda module: IRModule(module).bound_to(Target(target).named_arch)


def _through(last: str) -> _Pass:
    def run(module: IRModule) -> IRModule:
        lowered = IRModule().bound_to(module.arch)
        for name, kernel in module.items():
            target = module.arch or kernel._target_for(None)
            lowered[name] = kernel._with_ir(kernel._ir.lowered_through(last, target))
        return lowered

    return run


def StmtSimplify() -> _Pass:
    return _through("simplify")


def TilePrimitiveDispatch() -> _Pass:
    return _through("lower_tiles")


def LowerTIRx() -> _Pass:
    """Also applies the layouts, which flattens the buffers."""
    return _through("simplify_addresses")


FlattenBuffer = LowerTIRx
