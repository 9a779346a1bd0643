"""Compiles kernels, each once: what has been compiled is kept in memory and on disk."""

from __future__ import annotations

import threading
import warnings
from collections import OrderedDict
from hashlib import sha256
from typing import NamedTuple
from weakref import WeakValueDictionary

from warpwright import _cache, _compiler, _devices, _runtime
from warpwright._compiled import CompiledKernel
from warpwright._errors import CompileWarning
from warpwright._frontend.kernels import JitKernel, Kernel

TARGETS = tuple(_compiler.targets())
_BUILD = _runtime.notes_of(_compiler.__file__)

# Kernels keep their own results. This serves one that is defined again, as a factory's is.
_RECENT_LIMIT = 256
_recent: OrderedDict[str, CompiledKernel] = OrderedDict()
# Threads that want the same kernel wait for the first, rather than each compile it.
_turns: WeakValueDictionary[str, threading.RLock] = WeakValueDictionary()
_lock = threading.Lock()
_counts = {"hits": 0, "compiles": 0}


class CacheInfo(NamedTuple):
    hits: int
    compiles: int


def cache_info() -> CacheInfo:
    """How many requests to compile this process has answered from a cache, and how many anew."""
    return CacheInfo(**_counts)


def compile(
    kernel: Kernel | JitKernel, target: str | None = None, *, debug: bool | float = False
) -> CompiledKernel:
    """Compiles a kernel to PTX.

    The default target is the current GPU if the kernel suits it, else sm_100a, else sm_90a.
    With `debug`, a wait on a barrier that takes over that many seconds (True is one) ends the
    kernel, and the call raises a KernelError that says who waited where.
    """
    kernel = _specialized(kernel)
    target = target_for(kernel, _devices.current_gpu()) if target is None else target
    if debug is False:
        return _cached(kernel, target)
    from warpwright._instruments.watchdog import WatchedKernel

    return WatchedKernel(kernel, target, debug)


def compile_for(kernel: Kernel, gpu: _devices.Gpu | None) -> CompiledKernel:
    return _cached(kernel, target_for(kernel, gpu))


def target_for(kernel: Kernel, gpu: _devices.Gpu | None) -> str:
    """That of `gpu` if the kernel suits it, and otherwise one for the simulator."""
    own = [target for target in reversed(TARGETS) if gpu and gpu.runs(target)]
    suited = (target for target in (*own, "sm_100a", "sm_90a") if kernel._ir.suits(target))
    return next(suited, "sm_100a")


def _specialized(kernel: object) -> Kernel:
    if isinstance(kernel, JitKernel):
        return kernel.specialize()
    if not isinstance(kernel, Kernel):
        raise TypeError(f"{kernel!r} is not a kernel: decorate it with @T.prim_func or @T.jit")
    return kernel


def _cached(kernel: Kernel, target: str) -> CompiledKernel:
    if compiled := kernel._compiled.get(target):
        _count("hits")
        return compiled
    key = _cache.key_of(sha256(kernel._ir.fingerprint()).digest(), target, _BUILD)
    with _lock:
        turn = _turns.setdefault(key, threading.RLock())
    with turn:
        if compiled := _recent.get(key):
            _count("hits")
        else:
            compiled = _load_or_compile(kernel, target, key)
        with _lock:
            _recent[key] = compiled
            _recent.move_to_end(key)
            if len(_recent) > _RECENT_LIMIT:
                _recent.popitem(last=False)
    for position, function in kernel._owners.items():
        function.writes |= getattr(compiled._artifact.parameters[position].kind, "written", False)
    return kernel._compiled.setdefault(target, compiled)


def _load_or_compile(kernel: Kernel, target: str, key: str) -> CompiledKernel:
    if entry := _cache.load(key):
        found, [artifact] = entry[0], _runtime.read_artifacts(entry[1])
        _count("hits")
    else:
        artifact, found, _, _ = kernel._ir.compile(target, False)
        _cache.store(key, found, _runtime.write_artifacts([artifact]))
        _count("compiles")
    for cause, fix, frames in found:
        file, line = frames[0][:2]
        warnings.warn_explicit(f"{cause}; {fix}", CompileWarning, file, line)
    return CompiledKernel(artifact)


def _count(what: str) -> None:
    with _lock:
        _counts[what] += 1
