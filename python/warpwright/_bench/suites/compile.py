"""A cold compile to a cubin beside ptxas's own part of it, and importing beside NumPy."""

from collections.abc import Iterator
from functools import partial
from itertools import product

from warpwright._bench.suites import Case
from warpwright._bench.suites._fresh import cpu_time
from warpwright._bench.suites._simulated import FAMILIES, check_library, import_of


def to_cubin(kernel: str, target: str) -> Case:
    imports, compile = import_of(kernel, target), f"ww.compile(kernel, {target!r})"
    ours = cpu_time(f"{compile}.cubin", after=imports)
    ptxas = cpu_time("compiled.cubin", after=f"{imports}\ncompiled = {compile}")
    check = partial(check_library, kernel, target)
    return Case(f"{kernel}, {target}", ours, {"ptxas alone": ptxas}, check, measure="seconds")


def cases() -> Iterator[Case]:
    for kernel, target in product(("gemm", "attention"), FAMILIES):
        yield to_cubin(kernel, target)
    check, numpy = (
        partial(check_library, "gemm", "sm_90a"),
        {"import numpy": cpu_time("import numpy")},
    )
    for statement in ("import warpwright", "import warpwright.lang"):
        yield Case(statement, cpu_time(statement), numpy, check, measure="seconds")
