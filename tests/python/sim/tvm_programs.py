"""Kernels that TVM itself builds and launches in the simulator. This prints what became of each."""

import ctypes
import json
import sys

sys.modules["torch"] = None  # TVM imports it if it can, which takes longer than all the rest

import numpy as np  # noqa: E402
import tvm  # noqa: E402
from tvm.script import tirx as T  # noqa: E402

import warpwright as ww  # noqa: E402
from warpwright._bench.suites._tirx_kernels import build, gemm  # noqa: E402


@T.prim_func
def reverse(x: T.handle, synchronized: T.int32, factor: T.float32):
    rows = T.int32()
    X = T.match_buffer(x, (rows, 64), "float32")
    T.device_entry()
    row = T.cta_id([rows])
    me = T.thread_id([64])
    scratch = T.alloc_buffer((64,), "float32", scope="shared")
    scratch[me] = T.float32(0)
    T.cuda.cta_sync()
    scratch[me] = X[row, me] * factor
    if synchronized != 0:
        T.cuda.cta_sync()
    X[row, me] = scratch[63 - me]


@T.prim_func
def fill(pointer: T.handle("int32", "global")):
    T.device_entry()
    T.cta_id([1])
    me = T.thread_id([32])
    Y = T.decl_buffer((32,), "int32", data=pointer)
    Y[me] = me


def tensor(array):
    return tvm.runtime.tensor(array)


def failure(function, *args):
    try:
        function(*args)
    except Exception as error:
        return f"{type(error).__name__}: {error}"


def encode(box):
    memory, x = tensor(np.zeros(128, np.uint8)), tensor(np.zeros((8, 64), np.float32))
    where, data = (ctypes.c_void_p(each.data_ptr()) for each in (memory, x))
    encoder = tvm.get_global_func("runtime.cuTensorMapEncodeTiled")
    encoder(where, "float32", 2, data, 64, 8, 256, *box, 1, 1, 0, 0, 0, 0)


results = {}
rng = np.random.default_rng(0)
reachable = []
with ww.simulate_tvm(seed=7, reachable=reachable), ww.record() as runs:
    reversal, product = build(reverse), build(gemm(256, 128, 128))

    a, b = (rng.integers(-2, 3, (rows, 128)).astype(np.float16) for rows in (256, 128))
    d = tensor(np.full((256, 128), np.nan, np.float16))
    product(tensor(a), tensor(b), d)
    results["wrong products"] = int((d.numpy() != a.astype(float) @ b.T).sum())

    x = tensor(np.arange(192, dtype=np.float32).reshape(3, 64))
    reversal["main"](x, 1, 0.5)
    results["reversed"] = x.numpy().tolist()
    results["seeds"] = [run.seed for run in runs]
    results["race"] = failure(reversal, x, 0, 1.0)
    results["wrong type"] = failure(reversal, d, 1, 1.0)
    results["maps"] = [failure(encode, box) for box in ((64, 8), (64, 300))]

    filling, y = build(fill), np.zeros(32, np.int32)
    results["unlisted"] = failure(filling, ctypes.c_void_p(y.ctypes.data))
    reachable.append(y)
    filling(ctypes.c_void_p(y.ctypes.data))
    results["filled"] = y.tolist()
results["afterwards"] = type(build(reverse).mod).__module__
print(json.dumps(results))
