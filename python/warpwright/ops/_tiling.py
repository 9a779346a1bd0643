"""Chooses a GEMM kernel and its tiles: of all that suit a product, what should end first."""

from __future__ import annotations

from collections.abc import Iterator
from functools import lru_cache, partial
from math import gcd, prod
from typing import Any, Literal, NamedTuple

from warpwright import _devices
from warpwright._compile import compile
from warpwright._dtypes import BITS
from warpwright.kernels.gemm import (
    blackwell,
    blackwell_split_k,
    hopper,
    hopper_block_scaled,
    hopper_split_k,
)
from warpwright.ops import _arrays
from warpwright.ops._tiling_cost import B200, H100, Problem, Tiling, duration

_SHARED_BYTES = 232_448
_BARRIER_BYTES = 1024  # with the padding that aligns the next tile
_MOST_STAGES = 12
_FREE_REGISTERS = 200  # of a math thread's 232, once addresses and counters have theirs

# Hopper's accumulators, as (rows, columns): one for each warpgroup's 64 rows, or 128.
_HOPPER_TILES = (
    *((64, n) for n in (8, 16, 32, 48, 64, 80, 96, 112, 128)),
    *((128, n) for n in (8, 16, 32, 48, 64, 80, 96, 112, 128, 144, 160, 176, 192, 208, 224, 256)),
    *((256, n) for n in (96, 128, 160, 176, 192)),
)
_BLACKWELL_COLUMNS = (32, 64, 128, 192, 256)
_SPLITS = (2, 4, 8)


class Epilogue(NamedTuple):
    function: Any
    columns: int


class Gemm:
    """A kernel with its constexprs, ready to call."""

    def __init__(self, kernel: Any, target: str, constexprs: dict[str, object]) -> None:
        self._specialize = partial(kernel.specialize, **constexprs)
        self._target = target
        self._has_epilogue = constexprs["epilogue"] is not None
        self._kernel = self._specialize()
        self.compiled = compile(self._kernel, target)

    def __call__(self, *args: Any) -> None:
        if self._has_epilogue and self._kernel._is_stale():
            self._kernel = self._specialize()
            self.compiled = compile(self._kernel, self._target)
        self.compiled(*args)


def choose_gemm(
    a: Any,
    b: Any,
    out: Any,
    target: str,
    *,
    sums: Literal["plain", "promoted", "blocks"] = "plain",
    scaling: Any = None,
    epilogue: Epilogue | None = None,
) -> Gemm:
    """The kernel for `out = a @ b.T`, where TMA can walk a and b by rows or by columns."""
    gpu = _devices.gpu_of((a,))
    chip = H100 if target == "sm_90a" else B200
    a_major, b_major = ("K" if _arrays.has_tma_rows(each) else "MN" for each in (a, b))
    problem = Problem(
        *out.shape[-2:],
        a.shape[-1],
        batch=prod(out.shape[:-2]),
        dtype=(_arrays.dtype_of(a), _arrays.dtype_of(b)),
        out_dtype=_arrays.dtype_of(out),
        majors=(a_major, b_major),
        straddles=(_straddles(a, a_major), _straddles(b, b_major)),
        store="tma" if _arrays.has_tma_rows(out) else "threads",
        sums=sums if chip is H100 else "plain",
        epilogue_columns=epilogue.columns if epilogue else None,
        chip=chip._replace(sms=gpu.sm_count) if gpu else chip,
    )
    function = epilogue.function if epilogue else None
    return _gemm(problem, target, len(out.shape) - 2, scaling, function)


def _straddles(matrices: Any, major: str) -> bool:
    """Whether a row's 128 bytes may lie in two lines of L2, and so take two requests."""
    rows = -2 if major == "K" else -1
    pitch = _arrays.byte_strides(matrices)[rows] if matrices.shape[rows] > 1 else 0
    return (_arrays.address(matrices) | pitch) % _arrays.L2_LINE_BYTES != 0


@lru_cache(maxsize=4096)
def _gemm(problem: Problem, target: str, batch_dims: int, scaling: Any, epilogue: Any) -> Gemm:
    tiling = min(tilings(problem), key=partial(duration, problem))
    kernel, constexprs = kernel_of(problem, tiling)
    if problem.sums != "blocks":
        constexprs |= {"batch_dims": batch_dims, "scaling": scaling}
    return Gemm(kernel, target, constexprs | {"epilogue": epilogue})


def tilings(problem: Problem) -> Iterator[Tiling]:
    """Every tiling that can do the product."""
    shapes = _hopper_shapes(problem) if problem.chip.has_wgmma else _blackwell_shapes(problem)
    for shape in shapes:
        tiling = _with_stages(problem, shape)
        stage_bytes = tiling.stages * _stage_bytes(problem, tiling)
        holds_sums = stage_bytes >= 4 * tiling.block_m * tiling.block_n
        can_split = holds_sums and problem.k > (tiling.splits - 1) * tiling.block_k
        if tiling.stages >= 3 and (tiling.splits == 1 or can_split):
            yield tiling


def _hopper_shapes(problem: Problem) -> Iterator[Tiling]:
    for swap in (False,) if problem.epilogue_columns else (False, True):
        for rows, columns in _HOPPER_TILES:
            block_m, block_n = (columns, rows) if swap else (rows, columns)
            registers = max(rows // 128, 1) * columns // 2
            promoted = 0 if problem.sums == "plain" else columns // (2 if columns <= 128 else 4)
            held = registers * BITS[problem.out_dtype] // 32
            if registers + promoted > _FREE_REGISTERS or not _suits(problem, block_m, block_n):
                continue
            # A longer step halves the barriers of a small tile. Promotion is by 128 values.
            is_small = rows + columns <= 192 and problem.sums == "plain"
            block_k = (256 if is_small else 128) // problem.itemsize
            defer = registers + promoted + held <= _FREE_REGISTERS
            shape = Tiling(block_m, block_n, block_k, swap=swap, defer=defer)
            yield shape
            if any(problem.straddles) and rows > 64 and columns >= 128:
                yield shape._replace(cluster=(1, 2) if block_m > block_n else (2, 1))
            if problem.sums != "blocks" and registers + promoted <= 128:
                yield from (shape._replace(splits=n, defer=False) for n in _SPLITS)


def _blackwell_shapes(problem: Problem) -> Iterator[Tiling]:
    for block_n in _BLACKWELL_COLUMNS:
        shape = Tiling(128, block_n, 128 // problem.itemsize, defer=True)
        if not _suits(problem, 128, block_n):
            continue
        yield shape
        if _suits(problem, 128, block_n // 2) or block_n == 256:
            yield shape._replace(cluster=(2, 1))
        if block_n <= 128:
            yield from (shape._replace(splits=n, defer=False) for n in _SPLITS)


def _suits(problem: Problem, block_m: int, block_n: int) -> bool:
    sides = zip((block_m, block_n), problem.majors, strict=True)
    # Along a contiguous dimension, TMA moves whole swizzled rows.
    has_whole_rows = all(major == "K" or n in (8, 16, 32) or n % 64 == 0 for n, major in sides)
    has_whole_blocks = problem.sums != "blocks" or 128 % block_n == 0 or block_n == 256
    stores_rows = block_n * BITS[problem.out_dtype] % 128 == 0
    holds_epilogue = block_n % (problem.epilogue_columns or 1) == 0
    return has_whole_rows and has_whole_blocks and stores_rows and holds_epilogue


def _chunk_columns(problem: Problem, tiling: Tiling) -> int:
    is_tight = problem.out_dtype == "float32" or problem.sums == "blocks"
    columns = tiling.block_m if tiling.swap else tiling.block_n
    return problem.epilogue_columns or gcd(columns, 32 if is_tight else 64)


def _stage_bytes(problem: Problem, tiling: Tiling) -> int:
    shared_by = 1 if problem.chip.has_wgmma else tiling.cluster[0]
    return (tiling.block_m + tiling.block_n // shared_by) * tiling.block_k * problem.itemsize


def _with_stages(problem: Problem, tiling: Tiling) -> Tiling:
    """With as many stages as fit beside the output's buffers and the block scales."""
    free = _SHARED_BYTES - _BARRIER_BYTES
    if problem.store == "tma":
        rows = min(tiling.block_n if tiling.swap else tiling.block_m, 128)
        free -= 2 * rows * _chunk_columns(problem, tiling) * BITS[problem.out_dtype] // 8
    if problem.sums == "blocks":
        free -= hopper_block_scaled.scale_bytes(tiling.block_m, tiling.block_n)
    return tiling._replace(stages=min(free // _stage_bytes(problem, tiling), _MOST_STAGES))


def kernel_of(problem: Problem, tiling: Tiling) -> tuple[Any, dict[str, object]]:
    """The kernel that has the tiling, and the constexprs that say so."""
    is_split = tiling.splits > 1
    if problem.sums == "blocks":
        kernel = hopper_block_scaled.gemm
    elif problem.chip.has_wgmma:
        kernel = (hopper_split_k if is_split else hopper).gemm
    else:
        kernel = (blackwell_split_k if is_split else blackwell).gemm
    known = tiling._asdict() | {
        "dtype": problem.dtype,
        "out_dtype": problem.out_dtype,
        "a_major": problem.majors[0],
        "b_major": problem.majors[1],
        "store": problem.store,
        "promote": problem.sums == "promoted",
        "epilogue_columns": _chunk_columns(problem, tiling),
        "warpgroups": min((tiling.block_n if tiling.swap else tiling.block_m) // 64, 2),
        "cta_group": tiling.cluster[0],
    }
    return kernel, {name: value for name, value in known.items() if name in kernel.constexprs}
