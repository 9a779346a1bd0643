"""Runs a call that no framework needs to see: finds a variant, plans, and keeps the plan."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any

from warpwright._base import devices
from warpwright._base.devices import Gpu
from warpwright._jit.compilations import TARGETS
from warpwright._runtime import key_of_call
from warpwright.ops._core import tuning
from warpwright.ops._core.arrays import Array
from warpwright.ops._core.call import Call
from warpwright.ops._core.declaration import Declaration
from warpwright.ops._core.libraries import library_of
from warpwright.ops._core.plan import Kernel, Plan
from warpwright.ops._core.rules import Refusal

MOST_PLANS = 4096  # of each op. The oldest goes first.


class Runner:
    """Runs every call that has the key of `call`. It holds none of that call's arrays.

    For a torch operator, it gives the list of results and the list of those that are kept.
    """

    def __init__(
        self, call: Call, gpu: Gpu | None, for_operator: bool, apart: bool = False
    ) -> None:
        plan, results = _planned(call, gpu, for_operator, apart)
        shown = plan.getters([x for x in results if x and not x.is_kept])
        self._finish: Callable[[list[Any]], Any] = shown[0]
        if for_operator:
            kept = plan.getters([x for x in results if x and x.is_kept])
            self._finish = lambda values: tuple(
                [get(values) for get in each] for each in (shown, kept)
            )
        elif len(shown) > 1:
            packed = call.op.packed
            self._finish = lambda values: packed([get(values) for get in shown])
        self._steps, self._constants = plan.steps, plan.constants
        self.kernels, self._own_positions = plan.kernels, plan.own_positions
        self.is_watched: Callable[[], object] = bool
        self._out = call.slots[call.out] if call.out else None
        if call.out:
            inputs = {x for x in plan.used_with_out if x in call.slots and x is not call.out}
            self._reaches = [(call.slots[x], x.span) for x in inputs]
            self._out_span, self._library = call.out.span, call.library
            self._apart = cache(lambda: Runner(call, gpu, for_operator, apart=True).built())

    def __call__(self, values: list[Any]) -> Any:
        if self._out is not None:
            out, address = values[self._out], self._library.address
            start = address(out)
            for slot, reach in self._reaches:
                if -self._out_span < start - address(values[slot]) < reach:
                    return self._apart()(values)
            self._library.report_write(out)
        values += self._constants
        for step in self._steps:
            step(values)
        return self._finish(values)

    def built(self) -> Runner:
        build(self.kernels)
        return self

    def written_own(self) -> list[Array]:
        """The arrays that the user's functions write."""
        return [x for kernel, i, x in self._own_positions if i in kernel.compiled._outputs]


def build(kernels: Iterable[Kernel]) -> None:
    missing = [*dict.fromkeys([each for each in kernels if each.compiled is None])]
    if len(missing) > 1:
        with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as threads:
            list(threads.map(Kernel.build, missing))
    elif missing:
        missing[0].build()


def run(
    op: Declaration, args: tuple[Any, ...], options: dict[str, Any], for_operator: bool = False
) -> Any:
    key, values = key_of_call(args, options, op.parameters)
    key = (key,) if key and for_operator else key
    if runner := op.plans.get(key):
        return runner(values)
    given = op.bind(args, options)
    call, originals = checked(op, given, is_plain=key is not None)
    runner = runner_for(call, for_operator).built()
    written = runner.written_own()
    if written and for_operator:
        raise op.error(
            f"{' or '.join(each.name for each in call.functions.values())} writes a tensor of its "
            f"own, {written[0].name}, which torch would not know of; call the op outside "
            "torch.compile, on tensors that need no gradient"
        )
    values, call.values = call.values, []
    if key is not None:
        runner.is_watched = call.library.watcher(values)
        _keep(op, key, runner)
        return runner(values)

    results = runner(values[:])
    for slot in [call.slots[x] for x in (*written, call.out) if x]:
        if values[slot] is not originals[slot]:
            originals[slot][...] = values[slot]
    if call.out:
        results = (given["out"], *results[1:]) if type(results) is tuple else given["out"]
    return results


def checked(
    op: Declaration, given: dict[str, Any], is_plain: bool = False
) -> tuple[Call, list[Any]]:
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
    return Runner(call, devices.gpu_of((call.values[call.first],)), for_operator)


def _keep(op: Declaration, key: object, runner: Runner) -> None:
    if not op.plans:
        tuning.MEMO_CLEARERS[op] = op.plans.clear
    op.plans[key] = runner
    if len(op.plans) > MOST_PLANS:
        op.plans.popitem(last=False)


def _planned(
    call: Call, gpu: Gpu | None, keeps: bool, apart: bool
) -> tuple[Plan, list[Array | None]]:
    """The plan of the first variant that accepts, and its results. With `apart`, it writes `out`
    only once it has read everything."""
    op, asked, out = call.op, call.arguments.get("target"), call.out
    results = [x if keeps or not x.is_kept else None for x in call.results]
    written = results[:]
    if out:
        results[0], written[0] = out, written[0] if apart else out
    values = call.arguments | {"result": written[0], "results": written}
    is_empty = all(x is None or 0 in x.shape for x in results)
    targets, reasons = [asked] if asked else _targets(gpu), []
    for target in targets:
        for variant in op.variants.get(str(target), ()):
            plan = values["plan"] = Plan(call, target, gpu)
            try:
                reason = None if is_empty else variant(values)
            except Refusal as refusal:
                raise op.error(refusal) from None
            if reason is None:
                plan.finish()
                for i, each in enumerate(results):  # an operator may not return an argument
                    if keeps and each and (each.root or each) in call.slots:
                        results[i] = plan.copy(each.like(), each)
                if out and apart:
                    plan.copy(out, call.results[0])
                return plan, results
            reasons.append(reason)
    known = ", ".join(filter(op.variants.get, TARGETS))
    cause = (
        "; ".join(dict.fromkeys(reasons))
        or f"runs on {known}, but not on {asked or (gpu and gpu.target)}"
    )
    raise op.error(cause + "; pass CPU tensors to run it in the simulator" * bool(gpu))


@cache
def _targets(gpu: Gpu | None) -> list[str]:
    """Those to try, in order."""
    return (
        sorted(filter(gpu.runs, TARGETS[::-1]), key=gpu.target.__ne__)
        if gpu
        else ["sm_100a", "sm_90a"]
    )
