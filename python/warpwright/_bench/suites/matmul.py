"""Matrix products beside cuBLAS."""

from collections.abc import Iterator, Sequence
from functools import partial

import torch

from warpwright import ops
from warpwright._bench.suites import Case
from warpwright._bench.suites._torch import error_of

_SHAPES = [
    (1024, 1024, 1024),
    (2048, 2048, 2048),
    (4096, 4096, 4096),
    (8192, 8192, 8192),
    (4096, 14336, 4096),
    (4096, 4096, 14336),
    (4000, 4104, 4056),
    (128, 8192, 8192),
    (16, 14336, 4096),
]


def cases(
    shapes: Sequence[tuple[int, int, int]] = _SHAPES, dtype: str = "bfloat16", layout: str = "nt"
) -> Iterator[Case]:
    for m, n, k in shapes:
        a = _random_matrix(m, k, dtype, transposed=layout[0] == "t")
        b = _random_matrix(k, n, dtype, transposed=layout[1] == "t")
        yield product(f"{m}x{n}x{k}", a, b)


def product(name: str, a: torch.Tensor, b: torch.Tensor, target: str | None = None) -> Case:
    out = a @ b
    ours = partial(ops.matmul, a, b, out=out, target=target)
    return Case(
        name,
        ours,
        peers={"cuBLAS": partial(torch.matmul, a, b, out=out)},
        # Rounding the output accounts for half of the bound.
        check=lambda: (error_of(ours, out, a.double() @ b.double()), torch.finfo(out.dtype).eps),
        flop=2 * out.numel() * a.shape[-1],
        bytes=a.nbytes + b.nbytes + out.nbytes,
    )


def _random_matrix(rows: int, columns: int, dtype: str, *, transposed: bool) -> torch.Tensor:
    if transposed:
        return _random_matrix(columns, rows, dtype, transposed=False).T
    return torch.randn(rows, columns, dtype=getattr(torch, dtype), device="cuda")
