"""The instructions of `T.ptx` that TIRx spells differently."""

from __future__ import annotations

from types import SimpleNamespace
from typing import Any

from warpwright import lang as T
from warpwright._base.errors import CompileError
from warpwright._frontend.values import Expr, Value


def fetch_register(bits: int, name: str) -> Any:
    """A special register, such as "cluster_ctarank"."""
    if bits not in (32, 64) or not name.replace(".", "_").isidentifier():
        raise CompileError(f"there is no {bits}-bit special register {name!r}")
    if name == "cluster_ctarank":  # whose range the compiler knows
        return T.cuda.cluster_rank()
    return T.ptx.inline(f"mov.u{bits} %0, %%{name};", return_type=f"int{bits}", volatile=True)


# The compiler brings a warp together before either half, so both are always aligned.
def _cluster_arrive(sem: Any = "", aligned: bool = True) -> None:
    T.ptx.barrier.cluster.arrive(sem or "release")


def _cluster_wait(acquire: bool = False, aligned: bool = True) -> None:
    T.ptx.barrier.cluster.wait()


def _wait_in_cluster(bar: Expr, phase: Value) -> None:
    T.ptx.mbarrier.try_wait(bar, phase, "acquire", "cluster")


PTX = {
    "barrier": SimpleNamespace(cluster=SimpleNamespace(arrive=_cluster_arrive, wait=_cluster_wait)),
    "fetch_register": fetch_register,
    "mbarrier": SimpleNamespace(**vars(T.ptx.mbarrier), try_wait_acquire_cluster=_wait_in_cluster),
}
