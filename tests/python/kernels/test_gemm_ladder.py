from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import warpwright as ww
from warpwright.kernels.gemm import ladder

DTYPES = {"float16": np.float16, "bfloat16": ml_dtypes.bfloat16}
ONE_TILE, K_LOOP, MANY_CTAS, *WITH_TMA = ladder.RUNGS

# On four SMs, every persistent CTA takes several tiles, and pairs get an odd number between them.
# Six K steps do not divide into the ring, so its laps straddle tiles.
SM_COUNT = 4
RAGGED = 1100, 520, 328
SHAPES = {ONE_TILE: (128, 128, 64), K_LOOP: (128, 128, 320), MANY_CTAS: (256, 384, 192)}


def each_of(rungs):
    return pytest.mark.parametrize("rung", rungs, ids=lambda rung: rung.__name__.split(".")[-1])


def problem(m, n, k, dtype="float16", seed=0):
    rng = np.random.default_rng(seed)
    a, b = (rng.standard_normal((rows, k)).astype(DTYPES[dtype]) for rows in (m, n))
    return a, b, np.full((m, n), np.nan, DTYPES[dtype])


def assert_is_product(d, a, b):
    """Allows the worst that a float32 sum can lose, and then one rounding."""
    half_ulp = float(ml_dtypes.finfo(d.dtype).eps) / 2
    a, b, d = (each.astype(np.float64) for each in (a, b, d))
    exact = a @ b.T
    allowed = half_ulp * abs(exact) + a.shape[1] * 2.0**-23 * (abs(a) @ abs(b).T)
    assert (abs(d - exact) <= allowed).all()


def assert_right_and_clean(rung, shape, *, dtype="float16", seed=0, sm_count=SM_COUNT, **options):
    a, b, d = problem(*shape, dtype, seed)
    compiled = ww.compile(rung.gemm.specialize(dtype=dtype, **options), "sm_100a")
    run = compiled.simulate(a, b, d, seed=seed, sm_count=sm_count, on_error="continue")
    assert not run.findings, run.findings[0]
    assert_is_product(d, a, b)


def test_the_ladder_lists_every_step_in_order():
    files = sorted(Path(ladder.__file__).parent.glob("step*.py"))
    assert [Path(rung.__file__) for rung in ladder.RUNGS] == files


@each_of(ladder.RUNGS)
@pytest.mark.parametrize(("dtype", "seed"), [("float16", 0), ("float16", 1), ("bfloat16", 2)])
def test_every_rung_is_right_and_clean(rung, dtype, seed):
    assert_right_and_clean(rung, SHAPES.get(rung, RAGGED), dtype=dtype, seed=seed)


@each_of(ladder.RUNGS)
@pytest.mark.parametrize("dtype", DTYPES)
def test_every_rung_assembles_without_spills_or_notices(rung, dtype):
    resources = ww.compile(rung.gemm.specialize(dtype=dtype), "sm_100a").resources
    assert (resources.spill_bytes, resources.notices) == (0, ())


@each_of(WITH_TMA)
@pytest.mark.parametrize("shape", [(1, 8, 8), (129, 264, 72), (0, 8, 8), (8, 0, 8)], ids=str)
def test_tma_takes_tiny_ragged_and_empty_results(rung, shape):
    assert_right_and_clean(rung, shape, sm_count=148)


@each_of(WITH_TMA[1:])
@pytest.mark.parametrize("stages", [2, 3])
def test_a_shorter_ring_is_right_too(rung, stages):
    assert_right_and_clean(rung, (520, 264, 264), stages=stages, sm_count=2)


@pytest.mark.parametrize(
    ("rung", "shape", "reason"),
    [
        (ONE_TILE, (128, 128, 128), "64"),
        (K_LOOP, (256, 128, 64), "128"),
        (K_LOOP, (128, 128, 72), "whole tiles"),
        (MANY_CTAS, (136, 128, 64), "whole tiles"),
        (MANY_CTAS, (128, 136, 64), "whole tiles"),
        *((rung, (128, 128, 0), "clears the accumulator") for rung in ladder.RUNGS[1:]),
        *((rung, shape, "16") for rung in WITH_TMA for shape in [(8, 8, 12), (8, 12, 8)]),
    ],
)
def test_a_rung_refuses_sizes_beyond_it(rung, shape, reason):
    a, b, d = problem(*shape)
    with pytest.raises(ww.ArgumentError, match=reason):
        rung.gemm(a, b, d)
    assert np.isnan(d).all()


@each_of(ladder.RUNGS)
@pytest.mark.gpu("sm_100a")
def test_every_rung_is_right_on_a_blackwell(rung):
    import torch

    a, b, d = problem(*SHAPES.get(rung, (4000, 4104, 520)))
    tensors = [torch.from_numpy(each).cuda() for each in (a, b, d)]
    rung.gemm(*tensors)
    assert_is_product(tensors[-1].cpu().numpy(), a, b)
