"""The tilings that can do a dense product, within registers and shared memory."""

from __future__ import annotations

from collections.abc import Iterator
from math import gcd, prod
from typing import Any

from warpwright._base.dtypes import BITS
from warpwright.kernels.gemm import blackwell, hopper
from warpwright.kernels.gemm.blackwell import one_tile as blackwell_one_tile
from warpwright.kernels.gemm.hopper import block_scaled, one_tile, slabs
from warpwright.kernels.gemm.hopper.options import Schedule, Steps
from warpwright.kernels.gemm.main_loop.hopper import promoted_columns
from warpwright.kernels.gemm.storage import Storage
from warpwright.kernels.gemm.tile_grid import taper
from warpwright.ops._matmul.cost import Problem, Tiling

_SHARED_BYTES = 232_448
_BARRIER_BYTES = 1024  # with the padding that aligns the next tile
_MOST_STAGES = 9
_UNEVEN_QUEUE_BYTES = 160 * 1024
# What a math thread has left once addresses and counters have theirs, by how many warpgroups.
_FREE_REGISTERS = {1: 208, 2: 208, 3: 128}

# Hopper's accumulators, as (rows, columns).
_HOPPER_TILES = (
    *((64, n) for n in (8, *range(16, 257, 16))),
    *((128, n) for n in (8, *range(16, 128, 16), *range(128, 257, 8))),
    *((192, n) for n in (8, 16, 32, 64, 96, 128, 160, 192)),
    *((256, n) for n in (8, 16, 32, 64, 96, 112, 128, 144, 160, 176, 192)),
)
_BLACKWELL_COLUMNS = (32, 64, 128, 192, 256)
_SPLITS = (1, 2, 3, 4, 8)
_LEAST_SLAB = 512


def tilings(problem: Problem) -> Iterator[Tiling]:
    """Every tiling that can do the product."""
    shapes = _hopper_shapes(problem) if problem.chip.has_wgmma else _blackwell_shapes(problem)
    for shape in shapes:
        tiling = _fitted(problem, shape)
        stage_bytes = tiling.stages * _stage_bytes(problem, tiling)
        fits_over_stages = tiling.persistent or _output_bytes(problem, tiling) <= stage_bytes
        has_steps = problem.k > (tiling.splits * tiling.slabs - 1) * tiling.block_k
        if tiling.stages >= 3 and fits_over_stages and has_steps:
            yield tiling


def _hopper_shapes(problem: Problem) -> Iterator[Tiling]:
    for swap in (False,) if problem.epilogue_columns else (False, True):
        for rows, columns in _HOPPER_TILES:
            down, across = (problem.n, problem.m) if swap else (problem.m, problem.n)
            if rows > max(2 * down, 64) or columns > max(
                2 * across, problem.epilogue_columns or 32
            ):
                continue  # mostly outside the result
            block_m, block_n = (columns, rows) if swap else (rows, columns)
            shape = Tiling(block_m, block_n, 128 // problem.itemsize, swap=swap)
            registers = _sum_registers(problem, shape)
            # Threads that store for themselves need room for the addresses.
            free = _FREE_REGISTERS[shape.warpgroups] - (32 if problem.store == "threads" else 0)
            if registers > free or not _suits(problem, *shape[:2]):
                continue
            if problem.sums == "plain":  # promotion is by 128 values
                shape = shape._replace(
                    block_k=shape.block_k * _step_length(problem, rows + columns)
                )
            elif columns % 16 != 0 and columns > 8:
                continue
            yield from _hopper_schedules(problem, shape, registers)


def _hopper_schedules(problem: Problem, shape: Tiling, registers: int) -> Iterator[Tiling]:
    rows, columns = shape.accumulator
    tiles = shape.ctas(problem)
    clusters = [(1, 1)] if tiles > problem.chip.sms or problem.sums == "blocks" else []
    # Multicast pays only where L2 is the limit, which is where rows straddle its lines.
    if any(problem.straddles) and columns >= 64 and columns % 16 == 0 and rows != 192:
        clusters.append((1, 2) if shape.block_m > shape.block_n else (2, 1))
    for each in (shape._replace(cluster=cluster) for cluster in clusters):
        for drain in _drains(problem, each):
            yield each._replace(drain=drain)
            if drain != "whole" and (last_n := _last_n(problem, each)):
                yield each._replace(drain=drain, last_n=last_n)
    if problem.sums == "blocks":
        return
    # CTAs that split K do not trade registers, and each adds up whole chunks.
    can_split = registers <= 128 and shape.warpgroups < 3 and (columns % 16 == 0 or columns == 8)
    for splits in _SPLITS if can_split else (1,):
        if tiles * splits <= problem.chip.room(splits):
            drain = "whole" if splits == 1 else "chunks"
            yield shape._replace(splits=splits, persistent=False, drain=drain)
    # What adds up slabs has no scaling and no epilogue.
    is_bare = problem.itemsize == 2 and problem.epilogue_columns is None and problem.batch == 1
    count = min(problem.chip.sms // tiles, problem.k // _LEAST_SLAB)
    if is_bare and count > 1:
        yield shape._replace(slabs=count, persistent=False, drain="whole")


def _last_n(problem: Problem, tiling: Tiling) -> int | None:
    """The fewest columns to which the last wave's tiles can shrink, if that is worth its code."""
    is_bare = (
        problem.epilogue_columns is None and problem.sums != "blocks" and problem.store == "tma"
    )
    if not is_bare or tiling.swap or max(tiling.cluster) > 1 or prod(tiling[:2]) < 128 * 192:
        return None
    sms, (down, across) = problem.chip.sms, tiling.grid(problem)
    wide, columns, rows = map(int, taper(problem.batch * down, across, sms))
    places = (-(-tiling.ctas(problem) // sms) * sms - wide) // rows
    is_fine = problem.sums == "plain" and BITS[problem.out_dtype] > 8
    unit = 64 if problem.majors[1] == "MN" else 8 if is_fine else 16
    last_n = -(-(problem.n - columns * tiling.block_n) // (places * unit)) * unit
    return max(last_n, 64) if last_n < tiling.block_n else None


def _step_length(problem: Problem, rows: int) -> int:
    """How many times 128 bytes of K to take at once, so that a small tile has fewer barriers."""
    lines = problem.k * problem.itemsize // 128
    return 4 if rows <= 80 and lines >= 16 else 2 if rows <= 160 and lines >= 4 else 1


def _sum_registers(problem: Problem, tiling: Tiling) -> int:
    rows, columns = tiling.accumulator
    own = rows * columns // (128 * tiling.warpgroups)
    if problem.sums == "plain":
        return own
    factors = columns // 4 if problem.sums == "blocks" and tiling.swap else 0
    return own + int(promoted_columns(columns)) // 2 + factors


def _blackwell_shapes(problem: Problem) -> Iterator[Tiling]:
    for block_n in _BLACKWELL_COLUMNS:
        shape = Tiling(128, block_n, 128 // problem.itemsize)
        if not _suits(problem, 128, block_n):
            continue
        yield shape
        if problem.majors[1] == "K" or block_n != 192:
            yield shape._replace(cluster=(2, 1))
        for splits in _SPLITS[1:] if block_n <= 128 else ():
            if shape.ctas(problem) * splits <= problem.chip.room(splits):
                yield shape._replace(splits=splits, persistent=False)


def _suits(problem: Problem, block_m: int, block_n: int) -> bool:
    sides = zip((block_m, block_n), problem.majors, strict=True)
    # Along a contiguous dimension, TMA moves whole swizzled rows.
    has_whole_rows = all(major == "K" or n in (8, 16, 32) or n % 64 == 0 for n, major in sides)
    has_whole_blocks = problem.sums != "blocks" or 128 % block_n == 0 or block_n == 256
    stores_rows = block_n * BITS[problem.out_dtype] % 128 == 0
    holds_epilogue = block_n % (problem.epilogue_columns or 1) == 0
    return has_whole_rows and has_whole_blocks and stores_rows and holds_epilogue


def _store(problem: Problem, tiling: Tiling) -> str:
    if tiling.slabs > 1:
        return "tma"
    # A few values are out sooner straight from registers.
    is_narrow = tiling.accumulator[1] <= 16 and not tiling.persistent
    return "threads" if is_narrow else problem.store


def _output_bytes(problem: Problem, tiling: Tiling) -> int:
    """The shared memory that a tile passes through on its way out."""
    rows, columns = tiling.accumulator
    sums = 4 * rows * columns if tiling.splits > 1 else 0
    chunk = tiling.chunk
    buffers = (
        rows // 64 * -(-columns // chunk) if tiling.drain == "whole" else 2 * tiling.warpgroups
    )
    staged = buffers * 64 * chunk * tiling.stored_bits(problem) // 8
    return sums + (staged if _store(problem, tiling) == "tma" else 0)


def _stage_bytes(problem: Problem, tiling: Tiling) -> int:
    shared_by = 1 if problem.chip.has_wgmma else tiling.cluster[0]
    return (tiling.block_m + tiling.block_n // shared_by) * tiling.block_k * problem.itemsize


def _fitted(problem: Problem, shape: Tiling) -> Tiling:
    """With as many stages as fit, and the widest chunk that does not cost one of the first four."""
    columns = shape.accumulator[1]
    free = _SHARED_BYTES - _BARRIER_BYTES
    if problem.sums == "blocks":
        free -= block_scaled.scale_bytes(shape.block_m, shape.block_n)
    # Where memory is the limit and CTAs are spread unevenly, longer queues only hold some back.
    is_uneven = 0.5 < shape.ctas(problem) / problem.chip.sms < 0.9
    if problem.chip.has_wgmma and columns <= 32 and is_uneven:
        free = min(free, _UNEVEN_QUEUE_BYTES)

    def with_chunk(chunk: int) -> Tiling:
        tiling = shape._replace(chunk=chunk)
        room = free - (_output_bytes(problem, tiling) if shape.persistent else 0)
        return tiling._replace(stages=min(room // _stage_bytes(problem, shape), _MOST_STAGES))

    if shape.slabs > 1:
        return with_chunk(min(columns, 32))
    if problem.epilogue_columns or shape.splits > 1:
        return with_chunk(problem.epilogue_columns or gcd(columns, 32))
    widest = with_chunk(min(columns, 64))
    if widest.stages >= 4 or shape.drain == "whole":
        return widest
    return max(widest, with_chunk(32), with_chunk(16), key=lambda each: each.stages)


def _drains(problem: Problem, tiling: Tiling) -> tuple[str, ...]:
    """The ways worth considering for a persistent CTA to get a tile out of the next one's way."""
    if problem.store != "tma" or tiling.ctas(problem) <= problem.chip.sms:
        return ("chunks",)
    held = prod(tiling.accumulator) // (128 * tiling.warpgroups) * BITS[problem.out_dtype] // 32
    fits = _sum_registers(problem, tiling) + held <= _FREE_REGISTERS[tiling.warpgroups]
    return ("deferred",) if fits else ("chunks", "whole")


def _cache_hints(problem: Problem, tiling: Tiling) -> tuple[str | None, str | None]:
    """Over several waves, an operand that is read once should leave the other in L2."""
    if tiling.ctas(problem) <= problem.chip.sms or (problem.m <= 256) == (problem.n <= 256):
        return None, None
    return (None, "evict_first") if problem.m <= 256 else ("evict_first", None)


def kernel_of(problem: Problem, tiling: Tiling, batch_dims: int = 0) -> tuple[Any, dict[str, Any]]:
    """The kernel that has the tiling, and its constexprs."""
    storage = Storage(problem.majors, batch_dims, problem.out_dtype, _store(problem, tiling))
    own = {"dtype": problem.dtype, "block_n": tiling.block_n, "stages": tiling.stages}
    output = {"storage": storage, "epilogue_columns": tiling.chunk}
    if not problem.chip.has_wgmma:
        own |= {"block_k": tiling.block_k, **output}
        if tiling.persistent:
            return blackwell.gemm, own | {"cta_group": tiling.cluster[0]}
        return blackwell_one_tile.gemm, own | {"splits": tiling.splits}

    steps = Steps(
        tiling.block_k,
        problem.sums != "plain",
        tiling.overhang(problem),
        (None, None) if problem.sums == "blocks" else _cache_hints(problem, tiling),
        # Memory gives two lines together faster, but rows that straddle them waste the second.
        tuple(128 if straddles else 256 for straddles in problem.straddles),
    )
    own |= {"block_m": tiling.block_m, "swap": tiling.swap, "steps": steps}
    if tiling.slabs > 1:
        return slabs.gemm, own | {"storage": Storage(problem.majors)}
    if not tiling.persistent:
        return one_tile.gemm, own | output | {"splits": tiling.splits}
    own |= output | {"schedule": Schedule(tiling.cluster, tiling.drain)}
    if problem.sums == "blocks":
        return block_scaled.gemm, own
    return hopper.gemm, own | {"last_n": tiling.last_n}
