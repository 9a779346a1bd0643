"""The host time of one warm launch, beside torch's and Triton's. Needs an H100 or later."""

import statistics
import time
from collections.abc import Callable

import torch
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor

import warpwright as ww

CALLS = 200  # few enough that the stream's queue never fills
ROUNDS = 51
BOX = [64, 64]


def idle_kernel(tensor_maps: bool) -> ww.CompiledKernel:
    names = ["A", "B", "D"]
    slot = ".param .align 64 .b8 {}[128]" if tensor_maps else ".param .u64 {}"
    ptx = f"""
        .version 8.0
        .target sm_90
        .address_size 64
        .visible .entry idle({", ".join(map(slot.format, names))}) {{ ret; }}
    """
    return ww.load_ptx(
        ptx,
        {"A": "float16[M, K]", "B": "float16[N, K]", "D": "float16[M, N]"},
        arguments=[ww.TensorMap(name, BOX, 128) if tensor_maps else name for name in names],
        grid="ceil_div(M, 64) * ceil_div(N, 64)",
        block=128,
    )


@triton.jit
def triton_idle(a: tl.tensor, b: tl.tensor, d: tl.tensor) -> None:
    pass


def microseconds_each(call: Callable[[], object]) -> float:
    torch.cuda.synchronize()
    start = time.perf_counter()
    for _ in range(CALLS):
        call()
    return (time.perf_counter() - start) / CALLS * 1e6


def main() -> None:
    a, b, d = torch.randn(3, 64, 64, dtype=torch.float16, device="cuda")
    with_pointers, with_maps = idle_kernel(False), idle_kernel(True)
    describe = TensorDescriptor.from_tensor
    candidates = {
        "Warpwright, three pointers": lambda: with_pointers(a, b, d),
        "Warpwright, three tensor maps": lambda: with_maps(a, b, d),
        "torch.add": lambda: torch.add(a, b, out=d),
        "torch.mm": lambda: torch.mm(a, b, out=d),
        "Triton, three pointers": lambda: triton_idle[(1,)](a, b, d),
        "Triton, three tensor maps": lambda: triton_idle[(1,)](
            describe(a, BOX), describe(b, BOX), describe(d, BOX)
        ),
    }
    rounds = [[microseconds_each(call) for call in candidates.values()] for _ in range(ROUNDS)]
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}, Triton {triton.__version__}")
    for name, times in zip(candidates, zip(*rounds[1:], strict=True), strict=True):
        low, median, high = statistics.quantiles(times, n=4)
        print(f"{name:32}{median:6.1f} µs  (quartiles {low:.1f} and {high:.1f})")


if __name__ == "__main__":
    main()
