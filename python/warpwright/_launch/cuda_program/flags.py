"""A command line of nvcc's, sorted into what is passed on and what sanitize decides itself."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from warpwright._base.errors import UsageError

_SOURCES = (".cu", ".c", ".cc", ".cpp", ".cxx")
_OBJECTS = (".o", ".a")
_ARCHITECTURE = (
    "-arch",
    "--gpu-architecture",
    "-code",
    "--gpu-code",
    "-gencode",
    "--generate-code",
)
_RUNTIME = ("-cudart", "--cudart", "-compress-mode", "--compress-mode")
_OUTPUT = ("-o", "--output-file")
_LANGUAGE = ("-x", "--x")
_LIBRARY = ("-l", "--library")
# The value of one of these may look like a source, or like another flag.
_FORWARDING = (
    *("-include", "--pre-include", "-Xcompiler", "--compiler-options"),
    *("-Xlinker", "--linker-options", "-Xptxas", "--ptxas-options"),
)
_NO_PROGRAM = re.compile(r"--?(c|dc|E|M|MM|ptx|cubin|fatbin|lib|shared|compile|run|dlto|dryrun)")
_REPLACED_LIBRARY = re.compile(r"cuda|cudart(_static)?|cu(blas|dnn|fft|rand|solver|sparse).*|nccl")
_DEFAULT_ARCHITECTURE = "90a"


@dataclass
class Flags:
    sources: list[str] = field(default_factory=list)
    objects: list[str] = field(default_factory=list)
    common: list[str] = field(default_factory=list)  # for compiling and for linking
    language: list[str] = field(default_factory=list)
    architecture: str = _DEFAULT_ARCHITECTURE  # the newest that was named
    output: str | None = None

    @property
    def capability(self) -> int:
        return _capability(self.architecture)


def sort_flags(words: Sequence[str]) -> Flags:
    flags = Flags()
    architectures: list[str] = []
    remaining = iter(words)
    for word in remaining:
        name, equals, value = word.partition("=")
        if name in (*_ARCHITECTURE, *_RUNTIME, *_OUTPUT, *_LANGUAGE, *_LIBRARY, *_FORWARDING):
            if not (value := value if equals else next(remaining, "")):
                raise UsageError(f"{name} needs a value")
            if name in _ARCHITECTURE:
                architectures += re.findall(r"(?:sm|compute)_(\d+[af]?)", value)
            elif name in _OUTPUT:
                flags.output = value
            elif name in _LANGUAGE:
                flags.language = [name, value]
            elif name in _FORWARDING or (name in _LIBRARY and not _is_replaced(value)):
                flags.common += [name, value]
        elif _NO_PROGRAM.fullmatch(word):
            raise UsageError(f"sanitize builds and runs a whole program, so it cannot take {word}")
        elif not word.startswith("-") and word.endswith(_SOURCES + _OBJECTS):
            if not Path(word).is_file():
                raise UsageError(f"there is no file {word}")
            (flags.sources if word.endswith(_SOURCES) else flags.objects).append(word)
        elif not (word.startswith("-l") and _is_replaced(word[2:])):
            flags.common.append(word)
    if not flags.sources:
        raise UsageError(
            "sanitize needs a source file, such as FILE.cu, or a program that it built"
        )
    _check_paths(flags)
    if architectures:
        flags.architecture = max(architectures, key=lambda each: (_capability(each), len(each)))
    return flags


def _check_paths(flags: Flags) -> None:
    inputs = [Path(each).resolve() for each in flags.sources + flags.objects]
    output = [Path(flags.output).resolve()] if flags.output else []
    if output and output[0] in inputs:
        raise UsageError(f"-o {flags.output} would overwrite one of the program's own files")
    for path in inputs + output:
        if found := re.search(r'["$`\\]', str(path)):
            raise UsageError(
                f"nvcc gives paths to a shell, which would act on {found[0]} in {path}"
            )


def _is_replaced(libraries: str) -> bool:
    return all(_REPLACED_LIBRARY.fullmatch(each) for each in libraries.split(","))


def _capability(architecture: str) -> int:
    return int(architecture.rstrip("af"))
