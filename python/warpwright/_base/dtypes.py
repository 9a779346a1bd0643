"""Element types, by the names that NumPy, ml_dtypes and torch share."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import numpy as np

# The width of each in memory.
BITS = {
    "bool": 8,
    **{f"{kind}{bits}": bits for kind in ("int", "uint") for bits in (4, 8, 16, 32, 64)},
    "float16": 16,
    "bfloat16": 16,
    "float32": 32,
    "float64": 64,
    "float8_e4m3fn": 8,
    "float8_e5m2": 8,
    "float8_e8m0fnu": 8,
    "float4_e2m1fn": 4,
}


def dtype_name(dtype: object) -> str:
    """The name of a dtype given as a string, or as NumPy, ml_dtypes or torch has it.

    Raises ValueError for anything that no kernel can hold.
    """
    if isinstance(dtype, str):
        name = dtype
    elif isinstance(dtype, type):
        name = dtype.__name__
    else:
        # torch counts 4-bit values in pairs.
        name = str(dtype).removeprefix("torch.").removesuffix("_x2")
    if name not in BITS:
        raise ValueError(f"{dtype!r} is not a dtype; the dtypes are {', '.join(BITS)}")
    return name


def is_float(name: str) -> bool:
    return "float" in name


def numpy_dtype(dtype: object) -> np.dtype[Any]:
    import ml_dtypes
    import numpy as np

    name = dtype_name(dtype)
    result: np.dtype[Any] = np.dtype(getattr(ml_dtypes, name, name))
    return result
