"""NVRTC, NVIDIA's library that compiles CUDA C++ to PTX. Only T.cuda.func_call needs it."""

import ctypes
import os
from contextlib import suppress
from functools import cache
from pathlib import Path

from warpwright._base import toolkit
from warpwright._base.errors import CompileError

_OPTIONS = "--std=c++17", "--device-as-default-execution-space"
# Source is compiled before its kernel's target is chosen, so for the first of these that takes it.
_ARCHITECTURES = "compute_80", "compute_90a", "compute_100a"


def find_library() -> Path | None:
    return toolkit.find_library("libnvrtc.so.*")


@cache
def _loaded(library: Path) -> ctypes.CDLL:
    for builtins in library.parent.glob("libnvrtc-builtins.so.*"):
        ctypes.CDLL(str(builtins))  # NVRTC asks for it by name, in folders that lack it
    return ctypes.CDLL(str(library))


@cache
def compile_to_ptx(source: str, library: Path) -> str:
    """Raises a CompileError that quotes NVRTC's log."""
    for architecture in _ARCHITECTURES[:-1]:
        with suppress(CompileError):
            return _compile_for(architecture, source, library)
    return _compile_for(_ARCHITECTURES[-1], source, library)


def _compile_for(architecture: str, source: str, library: Path) -> str:
    nvrtc, program = _loaded(library), ctypes.c_void_p()

    def text(what: str) -> str:
        size = ctypes.c_size_t()
        getattr(nvrtc, f"nvrtcGet{what}Size")(program, ctypes.byref(size))
        buffer = ctypes.create_string_buffer(size.value)
        getattr(nvrtc, f"nvrtcGet{what}")(program, buffer)
        return buffer.value.decode(errors="replace")

    options = [
        *_OPTIONS,
        f"--gpu-architecture={architecture}",
        f"--include-path={library.parent.parent / 'include'}",
    ]
    encoded = (ctypes.c_char_p * len(options))(*map(os.fsencode, options))
    if nvrtc.nvrtcCreateProgram(ctypes.byref(program), source.encode(), b"call", 0, None, None):
        raise MemoryError("NVRTC cannot create a program")
    try:
        if nvrtc.nvrtcCompileProgram(program, len(options), encoded):
            log = [line for line in text("ProgramLog").splitlines() if line.strip()]
            raise CompileError("NVRTC cannot compile this source", notes=log)
        return text("PTX")
    finally:
        nvrtc.nvrtcDestroyProgram(ctypes.byref(program))
