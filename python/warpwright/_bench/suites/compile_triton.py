"""A cold compile to a cubin, beside Triton's of a like kernel."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import product

from warpwright._bench.suites import Case
from warpwright._bench.suites._fresh import cpu_time
from warpwright._bench.suites._simulated import FAMILIES
from warpwright._bench.suites.compile import to_cubin

# Triton hashes its own libraries on first use, which is no part of compiling.
_IMPORT = """\
from warpwright._bench.suites._triton_kernels import build
from triton.runtime.cache import triton_key
triton_key()"""


def cases() -> Iterator[Case]:
    for kernel, target in product(("gemm", "attention"), FAMILIES):
        theirs = cpu_time(f"build({kernel!r}, {target!r})", after=_IMPORT)
        yield replace(to_cubin(kernel, target), peers={"Triton": theirs})
