"""Defines kernels from source text, as a notebook does."""

import itertools
import linecache

HEADER = """\
from warpwright import lang as T
from warpwright.kernels.common.barriers import synchronise_cta
from warpwright.lang import tile as Tx
from warpwright.layout import *
from warpwright.pipeline import TCGen05Bar, TMABar
"""
_numbers = itertools.count()


def execute(source):
    """The globals of a module with this text."""
    file = f"<generated {next(_numbers)}>"
    linecache.cache[file] = len(source), None, source.splitlines(keepends=True), file
    names = {"__name__": "generated"}
    exec(compile(source, file, "exec"), names)
    return names


def define(source):
    """The `kernel` that this text defines, given the usual imports."""
    return execute(HEADER + source)["kernel"]
