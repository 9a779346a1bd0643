"""The quantisers, beside torch's plain cast to fp8, which reads as much and finds no scale."""

from collections.abc import Iterator
from functools import partial

import torch

from warpwright import ops
from warpwright._bench.suites import Case
from warpwright._bench.suites._dequantize import dequantized
from warpwright.kernels.common.formats import E2M1, FORMATS

_SHAPES = [(4096, 4096), (16384, 7168)]


def cases(dtype: str = "bfloat16") -> Iterator[Case]:
    for shape in _SHAPES:
        x = torch.randn(shape, dtype=getattr(torch, dtype), device="cuda")
        for format in FORMATS:
            yield _case(x, format, axis=1)
    for format in ("fp8_1x128", "mxfp8"):
        yield _case(x, format, axis=0)


def _case(x: torch.Tensor, format: str, axis: int) -> Case:
    ours = partial(ops.quantize, x, format, axis=axis)
    is_fp4 = FORMATS[format].dtypes == (E2M1,)

    def check() -> tuple[float, float]:
        data, scale = ours()
        error = dequantized(data, scale, format, axis) - x
        # Half a step of e2m1, or of e4m3.
        return float(error.norm() / x.double().norm()), 2.0**-2 if is_fp4 else 2.0**-4

    reads = 2 if format in ("fp8_tensor", "nvfp4") else 1  # once more, for the tensor's scale
    return Case(
        f"{format} {x.shape[0]}x{x.shape[1]}{'' if axis else ' down'}",
        ours,
        peers={"cast": partial(x.to, torch.float8_e4m3fn)},
        check=check,
        bytes=reads * x.nbytes + x.numel() // (2 if is_fp4 else 1),
    )
