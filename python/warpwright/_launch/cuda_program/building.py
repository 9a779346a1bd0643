"""From sources to a program that calls the stand-in."""

import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from warpwright import _simulator
from warpwright._base.errors import Error, UsageError
from warpwright._base.toolkit import require_tool
from warpwright._launch.cuda_program.flags import Flags

STAND_IN = Path(_simulator.__file__).with_name("libwarpwright_cudart.so")

_CUDA_CALL = re.compile(r"(__cuda|cuda|cu|cu(blas|dnn|fft|rand|solver|sparse)|nccl)[A-Z]\w*")
# `--default-stream per-thread` gives calls one of these endings, and CUDA 12 gives a few another.
_PER_THREAD = ("_ptsz", "_ptds")
_ENDING = re.compile(r"_pt(sz|ds)$|(?<=ElapsedTime|efetchAsync|daMemAdvise)_v2(_ptsz)?$")
_RELOCATABLE = "__cudaRegisterLinkedBinary"  # what a source that is compiled with -rdc calls


class BuildError(Error):
    """nvcc refused the program, and has said why."""


def build(flags: Flags, folder: Path) -> Path:
    """Compiles and links the program. `folder` is for scratch, and holds a link to the stand-in."""
    arch = flags.architecture
    options = [
        *flags.common,
        # The simulator runs the PTX. The machine code only says how many registers a kernel has.
        f"-gencode=arch=compute_{arch},code=[sm_{arch},compute_{arch}]",
        "--no-compress",
        *([] if {"-G", "--device-debug"} & {*flags.common} else ["-lineinfo"]),
        "-Xcompiler=-g1",
        # PyPI's nvcc 13.0 looks for its own libraries in lib64.
        f"-L{require_tool('nvcc').resolve().parent.parent / 'lib'}",
    ]

    def compile_source(number: int, source: str) -> str:
        return _compile(source, folder / f"{number}.o", *options, *flags.language)

    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        objects = list(pool.map(compile_source, range(len(flags.sources)), flags.sources))
    renamed = [name for each in objects for name in _drop_endings(each)]
    objects += flags.objects
    if any(name.startswith(_RELOCATABLE) for name in _symbols("--undefined-only", *objects)):
        _nvcc("-dlink", *objects, *options, "-o", str(folder / "linked.o"))
        objects.append(str(folder / "linked.o"))
    objects.append(_compile(Path(__file__).with_name("companion.c"), folder / "companion.o"))

    facts = folder / "facts.c"
    is_per_thread = any(name.endswith(_PER_THREAD) for name in renamed)
    facts.write_text(_facts_of(flags.capability, is_per_thread, _lacking_calls(objects)))
    objects.append(_compile(facts, folder / "facts.o"))

    program = Path(flags.output or folder / "program")
    # With no runtime of its own, nvcc leaves out the libraries that go with it too.
    libraries = ["-lcudadevrt", "-lwarpwright_cudart", "-ldl", "-lpthread", "-lrt"]
    _nvcc(*objects, "--cudart=none", f"-L{folder}", *libraries, *options, "-o", str(program))
    return program


def is_built(path: str) -> bool:
    """Whether the file is a program that `build` made."""
    if not (os.path.isfile(path) and os.access(path, os.X_OK)):
        return False
    contents = Path(path).read_bytes()
    return contents.startswith(b"\x7fELF") and STAND_IN.name.encode() in contents


def binutils(*command: str) -> str:
    """Runs one of the tools that come with the linker, and gives its output."""
    try:
        result = subprocess.run(command, capture_output=True, text=True, errors="surrogateescape")
    except OSError as error:
        raise UsageError(f"{command[0]}, of binutils, cannot be run: {error.strerror}") from None
    if result.returncode != 0:
        raise UsageError(result.stderr.strip())
    return result.stdout


def _compile(source: str | Path, product: Path, *options: str) -> str:
    _nvcc(*options, "-c", str(source), "-o", str(product))
    return str(product)


def _nvcc(*arguments: str) -> None:
    command = [str(require_tool("nvcc")), *arguments]
    if subprocess.run(command, stdin=subprocess.DEVNULL, stdout=sys.stderr).returncode != 0:
        raise BuildError("nvcc could not build the program")


def _symbols(*arguments: str) -> set[str]:
    return {line.split()[0] for line in binutils("nm", "-P", *arguments).splitlines() if line}


def _drop_endings(path: str) -> list[str]:
    """Gives an object's calls their plain names, and returns those that they had."""
    calls = filter(_CUDA_CALL.fullmatch, _symbols("--undefined-only", path))
    names = [name for name in calls if _ENDING.search(name)]
    if names:
        changes = (f"--redefine-sym={name}={_ENDING.sub('', name)}" for name in names)
        binutils("objcopy", *changes, path)
    return names


def _lacking_calls(objects: list[str]) -> list[str]:
    names = _symbols("--undefined-only", *objects) - _symbols("--defined-only", *objects)
    names -= _symbols("--dynamic", "--defined-only", str(STAND_IN))
    return sorted(filter(_CUDA_CALL.fullmatch, names))


def _facts_of(capability: int, is_per_thread: bool, lacking: list[str]) -> str:
    """C that tells the stand-in of the program, which then fails only on a call that it reaches."""
    return "\n".join(
        [
            f"const int warpwright_capability = {capability};",
            f"const int warpwright_default_stream_is_per_thread = {is_per_thread:d};",
            "void warpwright_lacks(const char* name);",
            *(f'void {name}(void) {{ warpwright_lacks("{name}"); }}' for name in lacking),
            "",
        ]
    )
