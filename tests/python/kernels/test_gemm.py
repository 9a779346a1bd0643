"""The two GEMMs that ops.matmul calls."""

from __future__ import annotations

import numpy as np
import pytest

import warpwright as ww
from warpwright import lang as T
from warpwright.kernels.gemm import blackwell, hopper
from warpwright.lang import tile as Tx

GEMMS = {"sm_90a": hopper.gemm, "sm_100a": blackwell.gemm}
MAJORS = [(a, b) for a in ("K", "MN") for b in ("K", "MN")]
VARIANTS = {
    "sm_90a": [
        {},
        {"cluster": (1, 2), "defer": True},
        {"block_k": 32, "stages": 3},
        {"block_n": 128, "block_k": 128, "stages": 2},
    ],
    "sm_100a": [
        {},
        {"block_n": 128},
        {"block_n": 64, "cta_group": 1},
        {"block_k": 32},
        {"block_k": 128, "stages": 2},
    ],
}


@pytest.fixture
def operands(random, poisoned):
    def make(m, n, k, dtype, majors=("K", "K")):
        a, b = (
            np.asarray(random((rows, k), dtype), order="C" if major == "K" else "F")
            for rows, major in zip((m, n), majors, strict=True)
        )
        return a, b, poisoned((m, n), dtype), a.astype("float64") @ b.astype("float64").T

    return make


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize("majors", MAJORS)
def test_every_tiling_is_right_at_ragged_edges_over_several_tiles(run, dtype, majors, operands):
    for variant in VARIANTS[run.target][MAJORS.index(majors) % 2 :: 2 if not run.gpu else 1]:
        a, b, d, exact = operands(776, 328, 200, dtype, majors)
        kernel = GEMMS[run.target].specialize(
            dtype=dtype, a_major=majors[0], b_major=majors[1], **variant
        )
        run(kernel, a, b, d)
        np.testing.assert_array_equal(d, exact.astype(d.dtype), str(variant))


@pytest.mark.parametrize("shape", [(1, 8, 8), (63, 72, 8), (129, 8, 72), (0, 8, 8), (8, 0, 8)])
def test_small_and_empty_shapes(run, shape, operands):
    a, b, d, exact = operands(*shape, "float16")
    run(GEMMS[run.target], a, b, d)
    np.testing.assert_array_equal(d, exact)


def test_an_epilogue_brings_its_own_tensors(run, operands, random):
    @T.inline
    def bias_and_relu(tile, at, *, bias: T.Buffer(("N",)), floor: T.float32):
        Tx.wg.add(tile, tile, at.per_column(bias))
        Tx.wg.maximum(tile, tile, floor)

    a, b, d, exact = operands(300, 264, 72, "float16")
    bias = random(264, "float32")
    run(GEMMS[run.target].specialize(epilogue=bias_and_relu), a, b, d, bias, -3.0)
    np.testing.assert_array_equal(d, np.maximum(exact + bias, -3))


@pytest.mark.parametrize(
    ("target", "variant"),
    [("sm_100a", {}), ("sm_103a", {}), ("sm_90a", {"defer": True})],
)
@pytest.mark.parametrize(("dtype", "majors"), [("float16", ("K", "K")), ("bfloat16", ("MN", "MN"))])
def test_ptxas_neither_spills_nor_serialises_nor_ignores_a_budget(target, variant, dtype, majors):
    gemm = GEMMS.get(target, blackwell.gemm)
    compiled = ww.compile(
        gemm.specialize(dtype=dtype, a_major=majors[0], b_major=majors[1], **variant), target
    )
    assert compiled.resources.spill_bytes == 0
    assert compiled.resources.notices == ()
    assert ".local" not in compiled.ptx


def test_hoppers_roles_trade_registers_in_the_machine_code():
    assert ww.compile(hopper.gemm, "sm_90a").sass.count("USETMAXREG") == 2


@pytest.mark.parametrize("target", GEMMS)
def test_a_call_that_the_kernel_cannot_take_leaves_the_output_alone(target, operands):
    gemm = ww.compile(GEMMS[target], target)
    a, b, d, _ = operands(16, 16, 24, "float16")
    refusals = {
        "A.*float32": (a.astype("float32"), b, d),
        "B.*16": (a, b[:, :16], d),
        "A.*16": (np.ascontiguousarray(a[:, :20]), np.ascontiguousarray(b[:, :20]), d),
        "A.*align": (a[:, 1:17], b[:, :16], d),
        "B.*stride": (a, np.asfortranarray(b), d),
        "0 < K": (a[:, :0], b[:, :0], d),
    }
    for pattern, args in refusals.items():
        with pytest.raises(ww.ArgumentError, match=pattern):
            gemm(*args)
    assert np.isnan(d).all()
