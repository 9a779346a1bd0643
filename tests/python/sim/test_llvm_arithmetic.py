"""The simulator runs whatever LLVM makes of the language's arithmetic and casts."""

from __future__ import annotations

import numpy as np
import pytest

from warpwright import lang as T
from warpwright._base.dtypes import numpy_dtype

DTYPES = ("int8", "uint16", "int32", "uint32", "int64", "float16", "bfloat16", "float32", "float64")
OTHERS = (*DTYPES, "float8_e4m3fn", "float8_e5m2")


@pytest.mark.parametrize("dtype", DTYPES)
def test_each_type_has_every_operation_and_every_cast(run, dtype):
    @T.prim_func
    def kernel(x: T.Buffer((2,), dtype), y: T.Buffer((8,), dtype), casts: T.Buffer(len(OTHERS))):
        T.device_entry()
        T.thread_id([1])
        a, b = x[0], x[1]
        y[0], y[1], y[2] = a * b + a - b, T.min(a, b), T.max(T.abs(a), b)
        y[3] = a if a < b else b
        if "float" in dtype:
            y[4], y[5], y[6] = a / b, T.sqrt(a), T.fma(a, b, -a)
            y[7] = T.floor(a) + T.ceil(a) + T.round(a)
        else:
            y[4], y[5], y[6], y[7] = a // b, a % b, (a << b) ^ (a >> b), ~a & b | -a & 8
        for i, other in T.static(enumerate(OTHERS)):
            casts[i] = T.float32(T.cast(a, other)) * T.float32(T.cast(b, other))

    y, casts = np.zeros(8, numpy_dtype(dtype)), np.zeros(len(OTHERS), "float32")
    run(kernel, np.array([4, 2], y.dtype), y, casts)
    own = [2, 2, 4, 12] if "float" in dtype else [2, 0, 17, 10]
    assert y.tolist() == [10, 2, 4, 2, *own]
    assert casts.tolist() == [8] * len(OTHERS)
