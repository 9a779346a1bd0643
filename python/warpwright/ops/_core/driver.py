"""Runs a call that no framework needs to see: finds a variant, plans, and keeps the plan."""

from __future__ import annotations

import os
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any

from warpwright._base import devices
from warpwright._base.devices import Gpu
from warpwright._base.targets import SIMULATED, Target
from warpwright.ops._core import tuning
from warpwright.ops._core.arrays import Array
from warpwright.ops._core.call import Call
from warpwright.ops._core.declaration import DECLARED, Declaration
from warpwright.ops._core.libraries import library_of
from warpwright.ops._core.plan import Kernel, Plan, Step
from warpwright.ops._core.rules import Refusal


class Runner:
    """Runs a plan on the values of a call, followed by `constants` for its sizes.

    For a torch operator, it gives the list of results and the list of those that are kept.
    """

    def __init__(self, call: Call, for_operator: bool = False) -> None:
        plan, results = _planned(call, for_operator)
        getters, shown, packed = list(map(plan.getter, results)), call.shown, call.op.packed
        self._finish: Step = getters[0]
        if for_operator:
            self._finish = lambda values: _cut([get(values) for get in getters], shown)
        elif len(results) > 1:
            self._finish = lambda values: packed([get(values) for get in getters])
        self._steps, self.constants, self.kernels = plan.steps, plan.constants, plan.kernels
        self.own_positions, self._library, self._out = plan.own_positions, call.library, None
        self.is_watched = call.library.watcher(call.values)
        if out := call.out:
            read = [
                (i, x.span)
                for x, i in call.slots.items()
                if i in plan.used_with_out and x is not out and type(x) is Array
            ]
            facts = call.slots[out], out.span, tuple(read), out.dtype, out.shape, out.strides
            self._out = plan.slot(facts)

    def run(self, values: list[Any]) -> Any:
        if self._out is not None:
            slot, span, read, dtype, shape, strides = values[self._out]
            out, address = values[slot], self._library.address
            start = address(out)
            for other, reach in read:
                if -span < start - address(values[other]) < reach:
                    values[slot] = self._library.allocator(dtype)(out, shape, strides)
                    for step in self._steps:
                        step(values)
                    out[...], values[slot] = values[slot], out
                    return self._finish(values)
            self._library.report_write(out)
        for step in self._steps:
            step(values)
        return self._finish(values)


def _cut(results: list[Any], shown: int) -> tuple[list[Any], list[Any]]:
    return results[:shown], results[shown:]


def build(kernels: Iterable[Kernel]) -> None:
    if missing := {each for each in kernels if each.compiled is None}:
        with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as threads:
            list((threads.map if len(missing) > 1 else map)(Kernel.build, missing))


def run(op: Declaration, given: dict[str, Any], for_operator: bool = False) -> Any:
    runner, found = (op.operator_plans if for_operator else op.plans).find((), given)
    return runner.run(found) if runner else run_anew(op, given, found, for_operator)


def run_anew(op: Declaration, given: dict[str, Any], lack: Any, for_operator: bool = False) -> Any:
    """`lack` is what `Plans.find` gives for a call that has no plan."""
    call, originals = _checked(op, given, lack)
    runner = Runner(call, for_operator)
    build(runner.kernels)
    written = [x for kernel, i, x in runner.own_positions if i in kernel.compiled._outputs]
    if written and for_operator:
        raise op.error(
            f"{' or '.join(each.name for each in call.functions.values())} writes a tensor of its "
            f"own, {written[0].name}, which torch would not know of; call the op outside "
            "torch.compile, on tensors that need no gradient"
        )
    if lack:
        plans = op.operator_plans if for_operator else op.plans
        return runner.run(call.values + plans.keep(lack, runner, runner.constants))

    results = runner.run(call.values + runner.constants)
    for slot in [call.slots[x] for x in (*written, call.out) if x]:
        if call.values[slot] is not originals[slot]:
            originals[slot][...] = call.values[slot]
    if call.out:
        results = (given["out"], *results[1:]) if type(results) is tuple else given["out"]
    return results


def kernels_for(op: Declaration, args: tuple[Any, ...], options: dict[str, Any]) -> list[Kernel]:
    """Plans a call, without running it."""
    runner, lack = op.plans.find(args, options)
    if runner is None:
        runner = Runner(_checked(op, op.named(args, options), lack)[0])
        if lack:
            op.plans.keep(lack, runner, runner.constants)
    return list(runner.kernels)


def _checked(op: Declaration, given: dict[str, Any], lack: Any) -> tuple[Call, list[Any]]:
    """The call, on copies of the arrays that strides cannot describe, and its own values."""
    call = Call(op, given, has_memory=True, trace=lack and lack[1])
    if lack or all(x is _plain(x) for x in call.values):
        return call, call.values
    return Call(op, {name: _plain(x) for name, x in given.items()}, has_memory=True), call.values


def _plain(value: Any) -> Any:
    if library := library_of(type(value)):
        return library.plain(value)
    return tuple(map(_plain, value)) if isinstance(value, tuple | list) else value


def _planned(call: Call, keeps: bool) -> tuple[Plan, list[Array]]:
    """The plan of the first variant that accepts, and the results that it gives."""
    op, values = call.op, call.arguments.copy()
    gpu = devices.gpu_of((call.values[call.slots[call.first]],))
    written = values["results"] = [x if keeps or not x.is_kept else None for x in call.results]
    values["result"] = written[0] = call.out or written[0]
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
        op.operator_plans.clear()
