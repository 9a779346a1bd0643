"""Who runs a kernel: the launch, scope ids and roles."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from operator import index
from typing import Any

from warpwright import _compiler
from warpwright._base.errors import CompileError
from warpwright._compiler import ScopeId
from warpwright._frontend.buffers import as_sequence
from warpwright._frontend.build import current
from warpwright._frontend.flow import Roles, flow
from warpwright._frontend.statements import RunTimeBlock
from warpwright._frontend.values import Expr, Named, Value, nodes


def device_entry() -> None:
    """Ends the host's code, which may name sizes and assert on them, and starts the device's."""
    current().ir.device_entry()


def attr(attributes: Mapping[str, int]) -> None:
    """Sets "min_ctas_per_sm", "max_registers" or the least "shared_bytes" of the launch."""
    ir = current().ir
    setters = {
        "min_ctas_per_sm": ir.set_min_ctas_per_sm,
        "tirx.launch_bounds_min_blocks_per_sm": ir.set_min_ctas_per_sm,
        "max_registers": ir.set_max_registers,
        "shared_bytes": ir.reserve_shared,
    }
    for name, value in attributes.items():
        if name not in setters:
            raise CompileError(
                f"there is no attribute {name!r}", fix=f"choose from {', '.join(setters)}"
            )
        setters[name](value)


def sm_count() -> Expr:
    """How many SMs the GPU has. The host knows it too, so it can size a persistent grid."""
    return Named(_compiler.sm_count())


def _scope_id(name: str, which: ScopeId, part: str, whole: str) -> Callable[..., Any]:
    def scope_id(extents: Sequence[Value] = ()) -> Any:
        indices = tuple(map(Named, current().ir.scope_id(which, nodes(as_sequence(extents)))))
        return indices[0] if len(indices) == 1 else indices

    scope_id.__name__ = scope_id.__qualname__ = name
    scope_id.__doc__ = f"The {part}'s index in its {whole}. `extents` declares how many there are."
    return scope_id


cta_id = _scope_id("cta_id", ScopeId.cta, "CTA", "grid")
cta_id_in_cluster = _scope_id("cta_id_in_cluster", ScopeId.cta_in_cluster, "CTA", "cluster")
cluster_id = _scope_id("cluster_id", ScopeId.cluster, "cluster", "grid")
thread_id = _scope_id("thread_id", ScopeId.thread, "thread", "CTA")
warpgroup_id = _scope_id("warpgroup_id", ScopeId.warpgroup, "warpgroup", "CTA")
warp_id = _scope_id("warp_id", ScopeId.warp, "warp", "CTA")
warp_id_in_wg = _scope_id("warp_id_in_wg", ScopeId.warp_in_warpgroup, "warp", "warpgroup")
thread_id_in_wg = _scope_id("thread_id_in_wg", ScopeId.thread_in_warpgroup, "thread", "warpgroup")
lane_id = _scope_id("lane_id", ScopeId.lane, "thread", "warp")


class role(RunTimeBlock):
    """`with T.role("math", warps=8, registers=232) as me:` gives its body to the next warps.

    Roles stand side by side and run at once. One of whole warpgroups starts on a warpgroup, and
    `registers`, each thread's budget, covers every warpgroup that the role is in.
    """

    def __init__(self, name: str, warps: int = 1, registers: int | None = None) -> None:
        self._name = name
        self._warps = index(warps)
        self._registers = index(registers or 0)

    def __enter__(self) -> role:
        ir = current().ir
        self._first_warp = ir.place_role(self._warps, self._registers)
        flow().roles = self._roles = flow().roles or Roles()
        self._arm = self._roles.role()
        self._arm.__enter__()
        return self

    def __exit__(self, *error: Any) -> None:
        self._arm.__exit__(*error)
        if error[0] is None:
            body = self._roles.arms[-1]
            current().ir.role(self._name, self._first_warp, self._warps, self._registers, body)

    @property
    def thread(self) -> Expr:
        """The thread's index within the role."""
        return Named((Expr(_compiler.thread_rank()) - self._first_warp * 32)._node)

    @property
    def warp(self) -> Expr:
        """The warp's index within the role."""
        return Named((Expr(_compiler.warp_rank()) - self._first_warp)._node)

    @property
    def warpgroup(self) -> Expr:
        """The warpgroup's index within the role."""
        return Named((self.warp // 4)._node)
