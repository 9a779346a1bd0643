"""Products in each low-precision format that the GPU has, beside torch's."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import torch
from torch.nn.functional import ScalingType, SwizzleType, scaled_mm

from warpwright import ops
from warpwright._base.devices import current_gpu
from warpwright._bench.suites import Case
from warpwright._bench.suites._dequantize import dequantized
from warpwright._bench.suites._torch import error_of
from warpwright.ops._low_precision.scaled_matmul import TARGETS

_SHAPES = [(4096, 4096, 4096), (8192, 8192, 8192), (4096, 14336, 4096), (128, 8192, 8192)]
_PRODUCTS = [  # the formats of a and b, and fast_accum
    ("fp8_tensor", "fp8_tensor", False),
    ("fp8_tensor", "fp8_tensor", True),
    ("fp8_row", "fp8_row", False),
    ("fp8_1x128", "fp8_128x128", False),
    ("mxfp8", "mxfp8", False),
    ("mxfp4", "mxfp4", False),
    ("nvfp4", "nvfp4", False),
]


def cases(
    shapes: Sequence[tuple[int, int, int]] = _SHAPES, dtype: str = "bfloat16"
) -> Iterator[Case]:
    gpu = current_gpu()
    assert gpu is not None
    for first, second, fast in _PRODUCTS:
        if gpu.target in TARGETS[first, second] and (not fast or gpu.targets[0].has("wgmma")):
            for shape in shapes:
                yield _case(shape, (first, second), fast, getattr(torch, dtype))


def _case(
    shape: tuple[int, int, int], formats: tuple[str, str], fast: bool, dtype: torch.dtype
) -> Case:
    m, n, k = shape
    a, scale_a = ops.quantize(torch.randn(m, k, device="cuda"), formats[0])
    b, scale_b = ops.quantize(torch.randn(n, k, device="cuda").T, formats[1], axis=0)
    out = torch.empty(m, n, dtype=dtype, device="cuda")
    ours = partial(ops.scaled_matmul, a, b, scale_a, scale_b, formats, out=out, fast_accum=fast)

    def check() -> tuple[float, float]:
        expected = dequantized(a, scale_a, formats[0]) @ dequantized(b, scale_b, formats[1], 0)
        # Without promotion, each of K / 32 additions may lose the 14th bit of the sum.
        lost = 2.0**-14 * k / 32 if fast else 2.0**-11
        return error_of(ours, out, expected), torch.finfo(dtype).eps + lost

    return Case(
        f"{formats[0]}{' fast' if fast else ''} {m}x{n}x{k}",
        ours,
        peers={"torch": _by_torch(a, b, scale_a, scale_b, formats[0], fast, dtype)},
        check=check,
        flop=2 * m * n * k,
        bytes=a.nbytes + b.nbytes + out.nbytes,
    )


def _by_torch(
    a: Any, b: Any, scale_a: Any, scale_b: Any, format: str, fast: bool, dtype: torch.dtype
) -> "partial[torch.Tensor]":
    if format.startswith("fp8"):
        return partial(
            torch._scaled_mm, a, b, scale_a, scale_b, out_dtype=dtype, use_fast_accum=fast
        )
    recipe, swizzle = [ScalingType.BlockWise1x32], [SwizzleType.SWIZZLE_32_4_4]
    if format == "nvfp4":
        recipe = [ScalingType.BlockWise1x16, ScalingType.TensorWise]
        swizzle.append(SwizzleType.NO_SWIZZLE)
        scale_a, scale_b = list(scale_a), list(scale_b)
    return partial(
        scaled_mm, a, b, scale_a, recipe, scale_b, recipe, swizzle, swizzle, output_dtype=dtype
    )
