"""From one source to PTX, through Warpwright and through TVM with its default, NVRTC."""

from collections.abc import Iterator
from functools import partial

from warpwright._bench.suites import Case
from warpwright._bench.suites._fresh import cpu_time, output_of

_KERNELS = "from warpwright._bench.suites._tirx_kernels import *"
_OURS = f"import warpwright as ww; ww.use_as_tvm(); ww.compile\n{_KERNELS}"
_THEIRS = f"import cuda.bindings.nvrtc\nfrom tvm.support.nvcc import compile_cuda\n{_KERNELS}"

_CHECK = """
import numpy as np
from warpwright._bench.suites._simulated import check_{name}
def result(*inputs):
    out = np.full({shape}, np.nan, "float16")
    ww.compile({kernel}, "sm_100a")(*inputs, out)
    return out
print(*check_{name}(result))
"""


def _check(name: str, kernel: str, shape: tuple[int, int]) -> tuple[float, float]:
    """In a process of its own, since this one may have imported TVM."""
    error, bound = output_of(_OURS + _CHECK.format(name=name, kernel=kernel, shape=shape)).split()
    return float(error), float(bound)


def cases() -> Iterator[Case]:
    for name, kernel, shape in (
        ("gemm", "gemm(256, 256, 128)", (256, 256)),
        ("attention", "attention(256)", (256, 128)),
    ):
        source = f"build({kernel}).mod.imports[0].inspect_source()"
        theirs = {"TIRx": cpu_time(f"compile_cuda({source}, 'ptx', 'sm_100a')", after=_THEIRS)}
        check = partial(_check, name, kernel, shape)
        yield Case(name, cpu_time(source, after=_OURS), theirs, check, measure="seconds")
