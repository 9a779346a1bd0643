"""Conversions that Hopper lacks, as the manual has them."""

import ml_dtypes
import numpy as np
import pytest
from handwritten import kernel


def convert(instructions, a, b, c):
    """Each thread has its element of a, b and c in %r0, %r1 and %r2, and returns %r3."""
    words = np.stack([a.view(np.uint32), b.view(np.uint32), c, c], axis=1)
    body = f"""GLOBAL(%d0, %x, %t, 16); ld.global.v4.b32 {{%r0, %r1, %r2, %r3}}, [%d0];
        {instructions} st.global.b32 [%d0], %r3;"""
    kernel(body, {"x": "uint32[n, 4]"}, threads=len(a), target="sm_100a")(words)
    return words[:, 0].copy()


@pytest.mark.parametrize(
    ("name", "dtype", "lost"), [("f16x2", np.float16, 13), ("bf16x2", ml_dtypes.bfloat16, 16)]
)
def test_stochastic_rounding_adds_the_random_bits_to_those_that_are_lost(name, dtype, lost):
    rng = np.random.default_rng(0)
    x = (rng.uniform(1, 1000, (2, 256)) * rng.choice([-1, 1], (2, 256))).astype(np.float32)
    random = rng.integers(0, 1 << lost, (2, 256), np.uint32)
    packed = convert(f"cvt.rs.{name}.f32 %r3, %r0, %r1, %r2;", *x, random[0] << 16 | random[1])
    expected = ((x.view(np.uint32) + random) >> lost << lost).view(np.float32)
    np.testing.assert_array_equal(packed.view(dtype).astype(np.float32), expected[::-1].T.ravel())


def test_fixed_point_counts_64ths_of_its_scale_and_saturates():
    x = np.float32([0.5, -1.3, 2.5 / 64, 3, -3, np.nan])
    scales = np.full(6, 129 << 8 | 127, np.uint32)  # 4 for the first element, and 1 for the second
    both_ways = """cvt.u16.u32 %h0, %r2;
        cvt.rn.satfinite.scaled::n2::ue8m0.s2f6x2.f32 %h1, %r0, %r1, %h0;
        cvt.rn.scaled::n2::ue8m0.bf16x2.s2f6x2 %r3, %h1, %h0;"""
    low, high = (
        convert(both_ways, x, x, scales).view(ml_dtypes.bfloat16).astype(float).reshape(6, 2).T
    )
    assert (low * 64).tolist() == [32, -83, 2, 127, -128, 127]
    assert (high * 16).tolist() == [8, -21, 1, 48, -48, 127]
