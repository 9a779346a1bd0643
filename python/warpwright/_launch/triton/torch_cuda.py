"""`torch.cuda`, as libraries of kernels ask it about their GPU before they launch on it."""

import math
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from functools import wraps
from types import FrameType, SimpleNamespace
from typing import Any
from unittest import mock

import torch

from warpwright._base.targets import Target

MAX_THREADS = 1024  # of a CTA
_RESERVED_SHARED_BYTES = 1024  # for each CTA, by the driver
_STATIC_SHARED_BYTES = 48 * 1024
_FULL_SMS = ((8, 0), (9, 0), (10, 0), (10, 3))  # which hold 64 warps; the others hold 48


def capability_of(target: Target) -> tuple[int, int]:
    return divmod(int(target.removeprefix("sm_").rstrip("af")), 10)


def is_told_the_truth(caller: FrameType) -> bool:
    """torch and Warpwright would go on to use a GPU, were they told of one."""
    return caller.f_globals.get("__name__", "").partition(".")[0] in ("torch", "warpwright")


@contextmanager
def describing(target: Target, sm_count: int) -> Iterator[None]:
    """Inside, there is one GPU, of this target, on which everything has always finished."""
    major, minor = capability_of(target)
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    properties = SimpleNamespace(
        name=f"NVIDIA {target}, simulated",
        major=major,
        minor=minor,
        total_memory=memory,
        multi_processor_count=sm_count,
        warp_size=32,
        regs_per_multiprocessor=target.registers_per_sm,
        max_threads_per_block=MAX_THREADS,
        max_threads_per_multi_processor=2048 if (major, minor) in _FULL_SMS else 1536,
        shared_memory_per_block=_STATIC_SHARED_BYTES,
        shared_memory_per_block_optin=target.shared_bytes,
        shared_memory_per_multiprocessor=target.shared_bytes + _RESERVED_SHARED_BYTES,
    )
    answers = {
        "is_available": True,
        "is_bf16_supported": True,
        "is_current_stream_capturing": False,
        "device_count": 1,
        "current_device": 0,
        "get_device_name": properties.name,
        "get_device_capability": (major, minor),
        "get_device_properties": properties,
        "mem_get_info": (memory, memory),
        "current_stream": _Stream(),
        "default_stream": _Stream(),
        "stream": nullcontext(),
        **dict.fromkeys(["init", "set_device", "set_stream", "synchronize"]),
        "reset_peak_memory_stats": None,
    }
    with ExitStack() as stack:
        for name, answer in answers.items():
            function = stack.enter_context(_answering(getattr(torch.cuda, name), answer))
            stack.enter_context(mock.patch.object(torch.cuda, name, function))
        stack.enter_context(
            mock.patch.multiple(torch.cuda, device=_Scope, Stream=_Stream, Event=_Event)
        )
        yield


@contextmanager
def _answering(real: Callable[..., Any], answer: object) -> Iterator[Callable[..., Any]]:
    """A function that is the real one again afterwards, even where it was imported by name."""
    is_active = True

    @wraps(real)
    def function(*args: Any, **named: Any) -> Any:
        if is_active and not is_told_the_truth(sys._getframe(1)):
            return answer
        return real(*args, **named)

    try:
        yield function
    finally:
        is_active = False


class _Scope(nullcontext[None]):
    def __init__(self, *args: object, **named: object) -> None:
        super().__init__()


class _Event(_Scope):
    def query(self) -> bool:
        return True

    def elapsed_time(self, end: object) -> float:
        return math.nan

    def record(self, stream: object = None) -> None:
        pass

    wait = synchronize = record


class _Stream(_Scope):
    cuda_stream = 0

    def query(self) -> bool:
        return True

    def record_event(self, event: _Event | None = None) -> _Event:
        return event or _Event()

    def synchronize(self, other: object = None) -> None:
        pass

    wait_event = wait_stream = synchronize
