"""The projections of Llama-3 8B and 70B, beside cuBLAS."""

from collections.abc import Iterator

from warpwright._bench.suites import Case, matmul

_TOKENS = (1, 8, 16, 32, 64, 128, 256, 512, 1024, 2048, 4096, 8192)
# Of each model, as (N, K): queries with keys and values, output, gate or up, and down.
_WEIGHTS = (
    *((6144, 4096), (4096, 4096), (14336, 4096), (4096, 14336)),
    *((10240, 8192), (8192, 8192), (28672, 8192), (8192, 28672)),
)


def cases(dtype: str = "bfloat16", layout: str = "nt") -> Iterator[Case]:
    return matmul.cases([(m, n, k) for n, k in _WEIGHTS for m in _TOKENS], dtype, layout)
