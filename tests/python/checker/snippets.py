"""Kernels from a few lines of text, so that a test can show a mistake beside its repair."""

import linecache
import textwrap
from itertools import count

import numpy as np

import warpwright as ww
from warpwright import lang as T
from warpwright import layout
from warpwright.lang import tile as Tx

_numbers = count()

_TEMPLATE = """\
@T.prim_func
def kernel({parameters}):
    T.device_entry()
    me = T.thread_id([{threads}])
{body}
"""

PLAIN = 'x: T.Buffer(("rows", "columns")), y: T.Buffer(("rows", "columns")), n: T.int32'


def compiled(body, *, parameters=PLAIN, threads=32, target="sm_90a"):
    """The body has `me`, its thread's index."""
    lines = textwrap.indent(textwrap.dedent(body).strip("\n"), "    ")
    source = _TEMPLATE.format(parameters=parameters, threads=threads, body=lines)
    file = f"<snippet {next(_numbers)}>"
    linecache.cache[file] = (len(source), None, source.splitlines(keepends=True), file)
    names = {"T": T, "Tx": Tx, "layout": layout}
    exec(compile(source, file, "exec"), names)
    return ww.compile(names["kernel"], target)


def findings(kernel, n=0, *, shape=(4, 32), **options):
    x, y = np.ones(shape, "float32"), np.zeros(shape, "float32")
    return kernel.simulate(x, y, n, on_error="continue", **options).findings


def assert_names(found, name, *words):
    """The first finding has this name and these words."""
    assert found, f"no {name} was found"
    assert found[0].name == name, found[0]
    assert [each for each in words if each not in str(found[0])] == [], found[0]


def assert_clean(found):
    assert not found, found[0]
