"""Runs a call that no framework needs to see: finds a variant, plans, and keeps the plan."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any

from warpwright._base import devices
from warpwright._base.devices import Gpu
from warpwright._base.targets import SIMULATED, Target
from warpwright._runtime import key_of_call
from warpwright.ops._core import tuning
from warpwright.ops._core.arrays import Array
from warpwright.ops._core.call import Call
from warpwright.ops._core.declaration import DECLARED, Declaration
from warpwright.ops._core.libraries import library_of
from warpwright.ops._core.plan import Kernel, Plan
from warpwright.ops._core.rules import Refusal

MOST_PLANS = 4096  # of each op. The oldest goes first.


class Runner:
    """Runs every call that has the key of `call`. It holds none of that call's arrays.

    For a torch operator, it gives the list of results and the list of those that are kept. With
    `apart`, it writes `out` only once it has read everything.
    """

    is_watched: Callable[[], object]
    _out: int | None = None

    def __init__(self, call: Call, gpu: Gpu | None, for_operator: bool, apart: bool = False):
        plan, results = _planned(call, gpu, for_operator, apart)
        self._finish = plan.getter(results[0])
        if for_operator:
            groups = [[plan.getter(x) for x in results if x.is_kept == k] for k in (False, True)]
            self._finish = lambda values: tuple([get(values) for get in each] for each in groups)
        elif len(results) > 1:
            getters, packed = list(map(plan.getter, results)), call.op.packed
            self._finish = lambda values: packed([get(values) for get in getters])
        self._steps, self._constants = plan.steps, plan.constants
        self.kernels, self.own_positions = plan.kernels, plan.own_positions
        if out := call.out:
            self._out, self._out_span, self._library = call.slots[out], out.span, call.library
            inputs = call.slots.keys() & plan.used_with_out - {out}
            self._reaches = [(call.slots[x], x.span) for x in inputs]
            self._apart: Any = call, gpu, for_operator

    def __call__(self, values: list[Any]) -> Any:
        if self._out is not None:
            out, address = values[self._out], self._library.address
            start = address(out)
            for slot, reach in self._reaches:
                if -self._out_span < start - address(values[slot]) < reach:
                    return self._run_apart(values)
            self._library.report_write(out)
        values += self._constants
        for step in self._steps:
            step(values)
        return self._finish(values)

    def _run_apart(self, values: list[Any]) -> Any:
        if type(apart := self._apart) is tuple:
            apart = Runner(apart[0], apart[1], apart[2], apart=True)
            build(apart.kernels)
            self._apart = apart
        return apart(values)


def build(kernels: Iterable[Kernel]) -> None:
    if missing := {each for each in kernels if each.compiled is None}:
        with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as threads:
            list((threads.map if len(missing) > 1 else map)(Kernel.build, missing))


def run(op: Declaration, options: dict[str, Any], for_operator: bool = False) -> Any:
    key, values = key_of_call((), options, op.parameters)
    key = (key,) if key and for_operator else key
    runner = op.plans.get(key)
    return runner(values) if runner else run_anew(op, options, key, for_operator)


def run_anew(
    op: Declaration, given: dict[str, Any], key: object, for_operator: bool = False
) -> Any:
    call, originals = checked(op, given, is_plain=key is not None)
    runner, values = runner_for(call, for_operator), call.values
    build(runner.kernels)
    written = [x for kernel, i, x in runner.own_positions if i in kernel.compiled._outputs]
    if written and for_operator:
        raise op.error(
            f"{' or '.join(each.name for each in call.functions.values())} writes a tensor of its "
            f"own, {written[0].name}, which torch would not know of; call the op outside "
            "torch.compile, on tensors that need no gradient"
        )
    call.values = []
    if key is not None:
        runner.is_watched, op.plans[key] = call.library.watcher(values), runner
        if len(op.plans) > MOST_PLANS:
            op.plans.popitem(last=False)
        return runner(values)

    results = runner(values[:])
    for slot in [call.slots[x] for x in (*written, call.out) if x]:
        if values[slot] is not originals[slot]:
            originals[slot][...] = values[slot]
    if call.out:
        results = (given["out"], *results[1:]) if type(results) is tuple else given["out"]
    return results


def checked(op: Declaration, given: dict[str, Any], is_plain: bool) -> tuple[Call, list[Any]]:
    """The call, on copies of the arrays that strides cannot describe, and its own values."""
    call = Call(op, given, has_memory=True)
    if is_plain or all(x is _plain(x) for x in call.values):
        return call, call.values
    return Call(op, {name: _plain(x) for name, x in given.items()}, has_memory=True), call.values


def _plain(value: Any) -> Any:
    if library := library_of(type(value)):
        return library.plain(value)
    return tuple(map(_plain, value)) if isinstance(value, tuple | list) else value


def runner_for(call: Call, for_operator: bool = False) -> Runner:
    return Runner(call, devices.gpu_of((call.values[call.slots[call.first]],)), for_operator)


def _planned(call: Call, gpu: Gpu | None, keeps: bool, apart: bool) -> tuple[Plan, list[Array]]:
    """The plan of the first variant that accepts, and the results that it gives."""
    op, out, values = call.op, call.out, call.arguments.copy()
    written = values["results"] = [x if keeps or not x.is_kept else None for x in call.results]
    values["result"] = written[0] = out if out and not apart else written[0]
    results = [x for x in written if x]
    has_work = [x for x in results if 0 not in x.shape]
    asked, reasons = values.get("target"), []
    for target in [str(asked)] if asked else _targets(gpu):
        for variant in op.variants.get(target, ()):
            plan = values["plan"] = Plan(call, Target(target), gpu)
            try:
                reason = variant(values) if has_work else None
            except Refusal as refusal:
                raise op.error(refusal) from None
            if reason is None:
                for result, source in plan.deliveries:
                    plan.copy(result, source)
                if keeps:  # an operator may not return an argument
                    results = [
                        plan.copy(x.like(), x) if x.root in call.slots else x for x in results
                    ]
                if out and apart:
                    results[0] = plan.copy(out, results[0])
                return plan, results
            reasons.append(reason)
    known, here = ", ".join(filter(op.variants.get, Target.all())), asked or (gpu and gpu.target)
    cause = "; ".join(dict.fromkeys(reasons)) or f"runs on {known}, but not on {here}"
    raise op.error(cause + ("; pass CPU tensors to run it in the simulator" if gpu else ""))


@cache
def _targets(gpu: Gpu | None) -> list[Target]:
    """Those to try, in order."""
    return gpu.targets if gpu else list(SIMULATED)


@tuning.MEMO_CLEARERS.append
def _forget_plans() -> None:
    for op in DECLARED:
        op.plans.clear()
