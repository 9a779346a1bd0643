"""Run a script, with TIRx's `tvm` imports resolved to Warpwright."""

import argparse
import sys
from contextlib import redirect_stdout
from pathlib import Path
from types import ModuleType

import warpwright as ww
from warpwright.cli._usage import Status
from warpwright.cli._user_code import read_source, user_code


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("script", metavar="SCRIPT")
    parser.add_argument("arguments", nargs=argparse.REMAINDER, metavar="ARGS")


def run(options: argparse.Namespace) -> Status:
    path = options.script
    source = read_source(path)
    ww.use_as_tvm()
    main = sys.modules["__main__"] = ModuleType("__main__")
    main.__file__ = path
    sys.argv = [path, *options.arguments]
    sys.path.insert(0, str(Path(path).resolve().parent))
    stdout, leaving = sys.stdout, None
    with user_code(path), redirect_stdout(stdout):  # what a script prints is this command's result
        try:
            exec(compile(source, path, "exec", dont_inherit=True), vars(main))
        except SystemExit as request:
            leaving = request
    if leaving:
        raise leaving
    return Status.FINE
