"""What the simulator's tests share."""

import ml_dtypes  # noqa: F401 (it teaches NumPy the narrow floats' names)
import numpy as np

SEEDS = range(25)


def small_integers(shape, dtype, seed=0):
    """From -2 to 2, so that every format holds them and a product is exact in any order."""
    return np.random.default_rng(seed).integers(-2, 3, shape).astype(np.float32).astype(dtype)


def assert_no(findings):
    assert len(findings) == 0, "\n".join(map(str, findings))
