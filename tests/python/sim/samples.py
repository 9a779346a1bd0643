"""What the simulator's tests share."""

import ml_dtypes
import numpy as np

SEEDS = range(25)


def small_integers(shape, dtype, seed=0):
    """From -2 to 2, so that every format holds them and a product is exact in any order."""
    return np.random.default_rng(seed).integers(-2, 3, shape).astype(np.float32).astype(dtype)


def quantized(element, block, shape, seed):
    """The data and the scales as they are stored, and the values that they stand for."""
    x = small_integers(shape, "float8_e4m3fn", seed=seed)
    exponents = np.random.default_rng(seed).integers(-2, 3, (shape[0], shape[1] // block))
    values = x.astype(float) * np.exp2(exponents).repeat(block, 1)
    if element == "e2m1":
        nibbles = x.astype(np.float32).astype(ml_dtypes.float4_e2m1fn).view(np.uint8)
        x = nibbles[:, ::2] | nibbles[:, 1::2] << 4
    if block == 32:
        return x, (exponents + 127).astype(np.uint8), values
    return x, np.exp2(exponents).astype("float8_e4m3fn"), values


def in_blocks(scales):
    """As tcgen05.cp takes them: 512 bytes hold 4 scales of each of 128 rows."""
    return scales.reshape(-1, 4, 32, scales.shape[1] // 4, 4).transpose(0, 3, 2, 1, 4).copy()


def assert_no(findings):
    assert len(findings) == 0, "\n".join(map(str, findings))
