"""Compile a kernel to PTX, machine code, a file to ship, or an earlier stage."""

from __future__ import annotations

import argparse
import os
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from typing import TYPE_CHECKING

import warpwright as ww
from warpwright._base.errors import CompileWarning, Error, UsageError
from warpwright.cli import _kernel_choice
from warpwright.cli._output import write_output
from warpwright.cli._usage import Status, require_tools

if TYPE_CHECKING:
    from warpwright.lang import Kernel

# Each stage, and the tools that it takes.
_STAGES = {
    "ptx": (),
    "cubin": ("ptxas",),
    "sass": ("ptxas", "nvdisasm"),
    "kernel": (),
    "header": (),
    "signature": (),
    "llvm": (),
    "ir": (),
    "stages": (),
}
_EXPORTS = ("kernel", "header")


def add_options(parser: argparse.ArgumentParser) -> None:
    _kernel_choice.add_options(parser, many_targets=True)
    add = parser.add_argument
    add("--emit", choices=_STAGES, default="ptx", help="default: %(default)s")
    add("-o", dest="output", metavar="OUT", help="default: standard output")
    add("--depfile", metavar="FILE", help="write a rule for make or Ninja that lists the imports")
    add("--namespace", metavar="NAME", help="of a header; default: the kernel's name")
    add("--Werror", action="store_true", help="fail on a warning, ours or ptxas's")


def run(options: argparse.Namespace) -> Status:
    from warpwright.cli import _imports

    targets = list(dict.fromkeys(options.targets or [_kernel_choice.DEFAULT_TARGET]))
    _check_usage(options, targets)
    # A kernel can print while it is compiled.
    with redirect_stdout(sys.stderr), _warnings_shown() as warned:
        file, kernels = _kernel_choice.load_kernels(options, targets)
        for path in filter(os.path.isfile, filter(None, (options.output, options.depfile))):
            if os.path.samefile(path, file.path) or _imports.is_imported(path):
                raise UsageError(f"writing {path} would overwrite the kernel's source")
        product = _make(kernels, options, warned)
    if warned and options.Werror:
        raise Error("warnings are errors with --Werror")
    if options.depfile:  # first, so that no output is ever newer than its rule
        write_output(_imports.depfile(options.output, file.path), options.depfile)
    write_output(product, options.output)
    return Status.FINE


def _check_usage(options: argparse.Namespace, targets: list[str]) -> None:
    if options.emit in ("cubin", "kernel") and options.output is None:
        raise UsageError(f"a {options.emit} is not text; name a file for it with -o")
    if options.depfile and (
        options.output in (None, "-")
        or os.path.realpath(options.output) == os.path.realpath(options.depfile)
    ):
        raise UsageError("--depfile needs another file, named with -o, to give the rule for")
    if len(targets) > 1 and options.emit not in _EXPORTS:
        raise UsageError("only --emit kernel and --emit header take more than one --target")
    if options.namespace and options.emit != "header":
        raise UsageError("--namespace goes with --emit header")
    require_tools(*_STAGES[options.emit])


@contextmanager
def _warnings_shown() -> Iterator[list[str]]:
    """Prints the compiler's warnings, and those added to the list, as compilers do."""
    lines: list[str] = []
    show_other = warnings.showwarning

    def show(message: Warning | str, kind: type[Warning], file: str, line: int, *_: object) -> None:
        if kind is CompileWarning:
            lines.append(f"{file}:{line}: warning: {message}")
        else:
            show_other(message, kind, file, line)

    with warnings.catch_warnings():
        warnings.simplefilter("always", CompileWarning)
        warnings.showwarning = show  # type: ignore[assignment]
        try:
            yield lines
        finally:
            for line in dict.fromkeys(lines):  # each target may say the same
                print(line, file=sys.stderr)


def _make(
    kernels: dict[str, Kernel], options: argparse.Namespace, warned: list[str]
) -> str | bytes:
    from warpwright.cli._imports import without_folders
    from warpwright.cli._signature import signature

    if options.emit in _EXPORTS:
        return _export([_compiled(*each) for each in kernels.items()], options, warned)
    [(target, kernel)] = kernels.items()
    if options.emit in ("stages", "ir", "llvm") and options.Werror:
        _compiled(target, kernel)  # for its warnings
    if options.emit == "stages":
        stages = kernel._ir.stages(target)
        return "\n".join(f"# ---- after {name} ----\n{text}" for name, text in stages)
    if options.emit == "ir":
        return kernel._ir.stages(target)[-1][1]
    if options.emit == "llvm":
        return without_folders(kernel._ir.compile(target, True)[0]).ptx

    compiled = _compiled(target, kernel)
    if options.emit in ("ptx", "signature"):
        return compiled.ptx if options.emit == "ptx" else signature(compiled._artifact)
    warned += compiled.resources.notices
    return compiled.cubin if options.emit == "cubin" else compiled.sass


def _compiled(target: str, kernel: Kernel) -> ww.CompiledKernel:
    from warpwright.cli._imports import without_folders

    return ww.CompiledKernel(without_folders(ww.compile(kernel, target)._artifact))


def _export(
    kernels: list[ww.CompiledKernel], options: argparse.Namespace, warned: list[str]
) -> str | bytes:
    from warpwright import _runtime
    from warpwright.cli._header import header

    first = kernels[0]
    for other in kernels[1:]:
        if _takes(other) != _takes(first):
            raise Error(
                f"the kernels must take the same parameters, but {first.target}'s takes "
                f"({_takes(first)}) and {other.target}'s ({_takes(other)})"
            )
    artifacts = [each._exported() for each in kernels]
    if artifacts[0].cubin:
        warned += [notice for each in kernels for notice in each.resources.notices]
    if options.emit == "kernel":
        return _runtime.write_artifacts(artifacts)
    return header(artifacts, options.namespace or first.name)


def _takes(kernel: ww.CompiledKernel) -> str:
    kinds = [parameter.kind for parameter in kernel._artifact.parameters]
    return ", ".join(
        f"{kind.dtype} tensor of rank {len(kind.shape)}" if hasattr(kind, "shape") else kind.dtype
        for kind in kinds
    )
