"""Transposed, batched and odd matrix products, beside cuBLAS."""

from collections.abc import Iterator

import torch

from warpwright._bench.suites import Case
from warpwright._bench.suites.matmul import product


def cases(dtype: str = "bfloat16") -> Iterator[Case]:
    def random(*shape: int) -> torch.Tensor:
        return torch.randn(shape, dtype=getattr(torch, dtype), device="cuda")

    yield product("4096x4096x4096, nn", random(4096, 4096), random(4096, 4096))
    yield product("4096x4096x4096, tn", random(4096, 4096).T, random(4096, 4096))
    yield product("16x14336x4096, nn", random(16, 4096), random(4096, 14336))
    yield product("8 of 2048x2048x2048", random(8, 2048, 2048), random(8, 2048, 2048))
    yield product("64 of 1024x1024x128", random(64, 1024, 128), random(64, 1024, 128).mT)
    yield product("1024 of 64x64x64", random(1024, 64, 64), random(1024, 64, 64))
    yield product("4095x4097x4093", random(4095, 4093), random(4097, 4093).T)
    yield product("2048x50257x768", random(2048, 768), random(50257, 768).T)
    yield product("16x4096x4095", random(16, 4095), random(4096, 4095).T)
    yield product("64x64x262144", random(64, 262144), random(64, 262144).T)
