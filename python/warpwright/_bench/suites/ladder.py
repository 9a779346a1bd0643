"""Each rung of this GPU's GEMM ladder beside cuBLAS."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import torch

from warpwright._base.devices import current_gpu
from warpwright._base.errors import UsageError
from warpwright._base.targets import Target
from warpwright._bench.suites import Case
from warpwright._bench.suites._torch import error_of
from warpwright.kernels.gemm import hopper_ladder, ladder

_LADDERS: dict[str, Any] = {
    target: rungs
    for feature, rungs in (("wgmma", hopper_ladder), ("tcgen05", ladder))
    for target in Target.all(feature)
}


def cases(
    shapes: Sequence[tuple[int, int, int]] = [(4096, 4096, 4096)], dtype: str = "bfloat16"
) -> Iterator[Case]:
    gpu = current_gpu()
    if gpu is None or gpu.target not in _LADDERS:
        raise UsageError(f"there are ladders only for {', '.join(_LADDERS)}")
    one_tile, k_loop, *rungs = _LADDERS[gpu.target].RUNGS
    tile = one_tile.BLOCK_M, one_tile.BLOCK_N
    yield _case(one_tile, *tile, one_tile.BLOCK_K, dtype)
    for m, n, k in shapes:
        yield _case(k_loop, *tile, k, dtype)
        for rung in rungs:
            yield _case(rung, m, n, k, dtype)


def _case(rung: Any, m: int, n: int, k: int, dtype: str) -> Case:
    a, b = (torch.randn(rows, k, dtype=getattr(torch, dtype), device="cuda") for rows in (m, n))
    out = a.new_empty(m, n)
    ours = partial(rung.gemm.specialize(dtype=dtype), a, b, out)
    return Case(
        f"{rung.__name__.rpartition('.')[2]} {m}x{n}x{k}",
        ours,
        peers={"cuBLAS": partial(torch.matmul, a, b.T, out=out)},
        check=lambda: (error_of(ours, out, a.double() @ b.double().T), torch.finfo(out.dtype).eps),
        flop=2 * m * n * k,
    )
