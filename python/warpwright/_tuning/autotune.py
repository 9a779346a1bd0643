"""Searching a kernel's constexpr choices for the fastest that is right."""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Callable, Hashable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass
from functools import partial
from itertools import product
from typing import Any

import numpy as np

from warpwright import _runtime
from warpwright._base import cache, devices
from warpwright._base.errors import ArgumentError, CompileError, Error
from warpwright._base.progress import tracked
from warpwright._jit import compilations
from warpwright._jit.kernels import JitKernel, Kernel, _cache_key
from warpwright._launch.compiled import CompiledKernel, in_order
from warpwright._tuning.rehearsal import Rehearsal
from warpwright._tuning.timing import Timing, time_interleaved

_ROUNDS = 20

Choices = dict[str, object]


@dataclass(frozen=True)
class Trial:
    """What became of one candidate."""

    choices: Choices
    timing: Timing | None  # None if it was refused, or simulated
    refusal: str | None  # why it could not be compiled or called, or how its result was wrong


def autotune(
    kernel: JitKernel,
    choices: Mapping[str, Iterable[object]] | Iterable[Mapping[str, object]],
    *,
    reference: Callable[..., Any] | None = None,
    rtol: float | None = None,
    atol: float | None = None,
    key: Callable[..., Hashable] | None = None,
) -> TunedKernel:
    """A kernel that searches `choices` at its first call with each shape, and keeps the winner.

    `choices` is a list of candidates, or each constexpr's values, to be tried in all combinations.
    A result must agree with `reference(*args)`, or else with the first candidate's. Calls with the
    same `key(*args)` share a winner.
    """
    if not isinstance(kernel, JitKernel):
        raise TypeError(f"{kernel!r} has no constexprs to choose: pass a @T.jit kernel")
    if not (candidates := _candidates(choices)):
        raise ValueError(f"there is no candidate for {kernel.name}")
    if unknown := {name for each in candidates for name in each} - set(kernel.constexprs):
        known = ", ".join(kernel.constexprs) or "none"
        raise TypeError(f"{kernel.name} has no constexpr {min(unknown)}; it has {known}")
    rehearsal = partial(Rehearsal, reference=reference, rtol=rtol, atol=atol)
    return TunedKernel(kernel, candidates, rehearsal, key or _layouts)


def _candidates(choices: Iterable[Any]) -> list[Choices]:
    if isinstance(choices, Mapping):
        for name, values in choices.items():
            if isinstance(values, str) or not isinstance(values, Iterable):
                raise TypeError(f"the choices of {name} are {values!r}, but need to be a list")
        return [dict(zip(choices, each, strict=True)) for each in product(*choices.values())]
    listed = list(choices)
    for each in listed:
        if not isinstance(each, Mapping):
            raise TypeError(f"a candidate is {each!r}, but needs to be a dict of constexprs")
    return list(map(dict, listed))


class TunedKernel:
    """What `autotune` returns. Keyword arguments set the constexprs that are not searched."""

    def __init__(
        self,
        kernel: JitKernel,
        candidates: list[Choices],
        rehearsal: Callable[..., Rehearsal],
        key: Callable[..., Hashable],
    ) -> None:
        self._kernel = kernel
        self._candidates = candidates
        self._rehearsal = rehearsal
        self._key = key
        self._winners: dict[Hashable, Choices] = {}
        self._lock = threading.RLock()  # searches would disturb each other's timings

    def __call__(self, /, *args: object, **constexprs: object) -> None:
        rest = self._kernel._names[len(args) :]
        named = {name: constexprs.pop(name) for name in rest if name in constexprs}
        args = in_order(self._kernel.name, self._kernel._names, args, named) if named else args
        self._kernel(*args, **constexprs, **self.best(*args, **constexprs))

    def best(self, *args: object, **constexprs: object) -> Choices:
        """The winner for such a call, which is searched for unless it is remembered."""
        problem = self._problem(args, constexprs)
        if problem not in self._winners:
            with self._lock:
                if problem not in self._winners and not self._recall(args, constexprs):
                    self.tune(*args, **constexprs)
        return dict(self._winners[problem])

    def tune(self, *args: object, **constexprs: object) -> list[Trial]:
        """Searches now, and gives every trial, the winner first. No argument is left changed."""
        gpu = devices.gpu_of(args)
        with self._lock, _on(gpu, args):
            trials = self._search(gpu, args, constexprs)
            winner = min(trials, key=lambda i: _rank(trials[i]))
            if trials[winner].refusal:
                reasons = (f"\n{each.choices}: {each.refusal}" for each in trials.values())
                raise Error(f"no candidate for {self._kernel.name} is right:{''.join(reasons)}")
            self._winners[self._problem(args, constexprs)] = self._candidates[winner]
            if key := self._disk_key(args, constexprs):
                cache.store(key, [winner, self._identity(winner, args, constexprs)], b"")
        return sorted(trials.values(), key=_rank)

    def _search(
        self, gpu: devices.Gpu | None, args: tuple[object, ...], constexprs: Choices
    ) -> dict[int, Trial]:
        def build(choices: Choices) -> CompiledKernel | Error:
            try:
                kernel = self._specialized(args, constexprs, choices)
                compiled = kernel._compiled_for(kernel._target_on(gpu))
                if gpu:
                    compiled._load(gpu)  # which runs ptxas
            except Error as error:
                return error
            return compiled

        name, count = self._kernel.name, len(self._candidates)
        threads = ThreadPoolExecutor(len(os.sched_getaffinity(0)))
        try:
            built = list(tracked(threads.map(build, self._candidates), f"compiling {name}", count))
        finally:
            threads.shutdown(cancel_futures=True)

        kernels = [each for each in built if isinstance(each, CompiledKernel)]
        with self._rehearsal(args, _outputs(kernels, args)) as rehearsal:
            refusals = [
                str(each) if isinstance(each, Error) else rehearsal.fault_of(each)
                for each in tracked(built, f"checking {name}")
            ]
            calls = {
                str(i): partial(each, *args)
                for i, each in enumerate(built)
                if gpu and isinstance(each, CompiledKernel) and not refusals[i]
            }
            timings = {}
            if calls:
                timings = time_interleaved(calls, rounds=_ROUNDS, setup=rehearsal.reset)
        return {
            i: Trial(dict(choices), timings.get(str(i)), refusals[i])
            for i, choices in enumerate(self._candidates)
        }

    def _specialized(
        self, args: tuple[object, ...], constexprs: Choices, choices: Choices
    ) -> Kernel:
        if both := constexprs.keys() & choices.keys():
            raise TypeError(f"{min(both)} is being searched, so a call cannot set it")
        self._kernel._check_known(constexprs)
        return self._kernel._for_call(args, constexprs | choices)._fitted_to(args)

    def _problem(self, args: tuple[object, ...], constexprs: Choices) -> Hashable:
        device = _runtime.first_gpu_among(args)
        return device, self._key(*args), _cache_key(tuple(constexprs.items()))

    def _recall(self, args: tuple[object, ...], constexprs: Choices) -> bool:
        """Takes the winner from the disk, unless it has been edited since."""
        key = self._disk_key(args, constexprs)
        if not (key and (entry := cache.load(key))):
            return False
        winner, identity = entry[0]
        if identity != self._identity(winner, args, constexprs):
            return False
        self._winners[self._problem(args, constexprs)] = self._candidates[winner]
        return True

    def _disk_key(self, args: tuple[object, ...], constexprs: Choices) -> str | None:
        if (gpu := devices.gpu_of(args)) is None:
            return None
        identities = (self._identity(i, args, constexprs) for i in range(len(self._candidates)))
        kernel = next(filter(None, identities), None)
        return cache.key_of("winner", kernel, self._candidates, self._key(*args), gpu.name)

    def _identity(
        self, candidate: int, args: tuple[object, ...], constexprs: Choices
    ) -> str | None:
        """What changes when the candidate's kernel is edited. None if it cannot be built."""
        with suppress(CompileError):
            kernel = self._specialized(args, constexprs, self._candidates[candidate])
            return cache.key_of(kernel._ir.fingerprint(), compilations.BUILD)
        return None

    def __repr__(self) -> str:
        return f"<TunedKernel {self._kernel.name} with {len(self._candidates)} candidates>"


def _rank(trial: Trial) -> tuple[bool, float]:
    return bool(trial.refusal), trial.timing.median if trial.timing else 0.0


def _layouts(*args: Any) -> Hashable:
    return tuple(
        (each.dtype, each.shape, each.strides if isinstance(each, np.ndarray) else each.stride())
        for each in args
        if _is_array(each)
    )


def _is_array(value: object) -> bool:
    return isinstance(value, np.ndarray | getattr(sys.modules.get("torch"), "Tensor", np.ndarray))


def _outputs(kernels: list[CompiledKernel], args: tuple[object, ...]) -> dict[str, Any]:
    """The tensors that any of the kernels writes, by name."""
    return {
        name: args[position]
        for kernel in kernels
        for position, name in kernel._outputs.items()
        if position < len(args) and _is_array(args[position])
    }


def _on(gpu: devices.Gpu | None, args: tuple[object, ...]) -> AbstractContextManager[object]:
    """Makes the GPU torch's current one, after refusing a call that cannot be rehearsed."""
    for each in args:
        if hasattr(each, "__dlpack__") and not _is_array(each):
            kind = type(each).__name__
            raise ArgumentError(f"autotune takes torch tensors and NumPy arrays, not a {kind}")
    if gpu is None:
        return nullcontext()
    cuda = sys.modules["torch"].cuda
    if cuda.is_current_stream_capturing():
        raise Error("autotune cannot search while a CUDA graph is captured; call it once before")
    device: AbstractContextManager[object] = cuda.device(gpu.index)
    return device
