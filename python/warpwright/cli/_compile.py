"""Compile a kernel to PTX, machine code or an earlier stage."""

import argparse
import os
import sys
from contextlib import redirect_stdout

import warpwright as ww
from warpwright.cli import _kernel_choice
from warpwright.cli._output import write_output
from warpwright.cli._usage import Status, UsageError, require_tools

# Each stage, and the tools that it takes.
_STAGES = {
    "ptx": (),
    "cubin": ("ptxas",),
    "sass": ("ptxas", "nvdisasm"),
    "llvm": (),
    "ir": (),
    "stages": (),
}


def add_options(parser: argparse.ArgumentParser) -> None:
    _kernel_choice.add_options(parser)
    parser.add_argument("--emit", choices=_STAGES, default="ptx", help="default: %(default)s")
    parser.add_argument("-o", dest="output", metavar="OUT", help="default: standard output")


def run(options: argparse.Namespace) -> Status:
    if options.emit == "cubin" and options.output is None:
        raise UsageError("a cubin is not text; name a file for it with -o")
    require_tools(*_STAGES[options.emit])
    with redirect_stdout(sys.stderr):  # a kernel can print while it is compiled
        product = _make(options)
    write_output(product, options.output)
    return Status.FINE


def _make(options: argparse.Namespace) -> str | bytes:
    from warpwright._compile import _specialized, emit

    file, kernel = _kernel_choice.load_kernel(options)
    if os.path.exists(options.output or "") and os.path.samefile(options.output, file.path):
        raise UsageError(f"-o {options.output} would overwrite the kernel's source")
    if options.emit == "stages":
        stages = _specialized(kernel)._ir.stages(options.target)
        return "\n".join(f"# ---- after {name} ----\n{text}" for name, text in stages)
    if options.emit in ("ir", "llvm"):
        return emit(kernel, options.target, options.emit)

    compiled = ww.compile(kernel, target=options.target)
    if options.emit == "ptx":
        return compiled.ptx
    for notice in compiled.resources.notices:
        print(notice, file=sys.stderr)
    return compiled.cubin if options.emit == "cubin" else compiled.sass
