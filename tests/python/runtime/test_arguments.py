"""How each library's tensors and scalars reach a kernel. tests/cpp/runtime has the rules."""

import gc
import weakref

import ml_dtypes
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import warpwright as ww
from warpwright import _runtime
from warpwright._base.dtypes import BITS, dtype_name, numpy_dtype
from warpwright._runtime import Formula

WHOLE_BYTE_DTYPES = [name for name, bits in BITS.items() if bits >= 8]


def artifact_taking(kind, symbols=()):
    """Its entry receives the parameter, then every symbol."""
    return _runtime.Artifact(
        entry="k",
        target="sm_90a",
        ptx="",
        symbols=[_runtime.Symbol(name, "int64") for name in symbols],
        parameters=[_runtime.Parameter("x", kind)],
        arguments=[
            _runtime.PassedArgument(0),
            *(
                _runtime.ComputedArgument(name, "int64", Formula.symbol(i))
                for i, name in enumerate(symbols)
            ),
        ],
    )


def bind_matrix(x, dtype="float32", written=False):
    rows, columns, row_stride, column_stride = map(Formula.symbol, range(4))
    kind = _runtime.TensorParameter(dtype, [rows, columns], [row_stride, column_stride], 1, written)
    return _runtime.bind(artifact_taking(kind, ["M", "N", "s", "t"]), [x], sm_count=1)


def bind_scalar(value, dtype):
    launch = _runtime.bind(artifact_taking(_runtime.ScalarParameter(dtype)), [value], sm_count=1)
    return launch.arguments[0]


class Foreign:
    """A tensor of a library that has only the Python side of DLPack."""

    def __init__(self, tensor):
        self.tensor = tensor

    def __dlpack_device__(self):
        return self.tensor.__dlpack_device__()

    def __dlpack__(self, **options):
        return self.tensor.__dlpack__(**options)


class OldForeign(Foreign):
    def __dlpack__(self, stream=None):
        return self.tensor.__dlpack__()


@pytest.mark.parametrize("dtype", WHOLE_BYTE_DTYPES)
def test_numpy_arrays_of_every_dtype_are_passed_in_place(dtype):
    x = np.zeros((4, 6), numpy_dtype(dtype))[1:, ::2]
    assert bind_matrix(x, dtype).arguments == [x.ctypes.data, 3, 3, 6, 2]


@pytest.mark.parametrize("wrap", [lambda x: x, Foreign, OldForeign])
@pytest.mark.parametrize("dtype", WHOLE_BYTE_DTYPES)
def test_torch_tensors_of_every_dtype_are_passed_in_place(dtype, wrap):
    x = torch.empty((4, 6), dtype=getattr(torch, dtype))[1:, ::2]
    assert bind_matrix(wrap(x), dtype).arguments == [x.data_ptr(), 3, 3, 6, 2]


def test_tensors_that_require_grad_are_accepted():
    x = torch.nn.Parameter(torch.zeros(2, 3))
    assert bind_matrix(x).arguments[0] == x.data_ptr()


def test_four_bit_values_come_packed_in_pairs():
    pairs = torch.empty((4, 8), dtype=torch.float4_e2m1fn_x2)
    for x in (pairs, np.zeros((4, 8), np.uint8)):
        launch = bind_matrix(x, "float4_e2m1fn")
        assert (launch.arguments[1:], launch.tensors[0].bytes) == ([4, 16, 16, 1], 32)
    assert bind_matrix(pairs.T, "float4_e2m1fn").arguments[1:] == [16, 4, 1, 16]
    assert bind_matrix(np.zeros((0, 8), np.uint8), "float4_e2m1fn").arguments[1:3] == [0, 16]
    assert bind_matrix(np.zeros((4, 8), np.uint8)[:, ::8], "float4_e2m1fn").arguments[1:3] == [4, 2]
    with pytest.raises(ww.ArgumentError, match="packed in pairs"):
        bind_matrix(np.zeros((4, 16), ml_dtypes.float4_e2m1fn), "float4_e2m1fn")


@pytest.mark.parametrize("wrap", [lambda x: x, Foreign])
def test_a_read_only_array_can_be_read_but_not_written(wrap):
    x = np.zeros((2, 2), np.float32)
    x.flags.writeable = False
    assert bind_matrix(wrap(x)).arguments[0] == x.ctypes.data
    with pytest.raises(ww.ArgumentError, match="x is read-only, but the kernel writes it"):
        bind_matrix(wrap(x), written=True)


@pytest.mark.parametrize(
    ("x", "complaint"),
    [
        ([[1.0]], "has type list, but needs a tensor of float32"),
        (None, "has type NoneType, but needs a tensor"),
        (np.zeros((2, 2), ">f4"), "has dtype >f4, but needs float32"),
        (np.zeros((2, 2), np.complex64), "has dtype complex64, but needs float32"),
        (torch.zeros(2, 2, dtype=torch.complex64), "has a dtype that no kernel takes"),
        (np.zeros((2, 2), "f4,i1")["f0"], "has a stride of 10 bytes"),
        (np.zeros((2, 2), np.float32)[::-1], r"has strides \(-2, 1\)"),
        (np.zeros((1,) * 9, np.float32), "has 9 dimensions"),
        (torch.zeros(2, 2, device="meta"), "cannot share its memory"),
        (torch.zeros(2, 2).to_sparse(), "cannot share its memory"),
    ],
)
def test_what_is_no_usable_tensor_is_refused_by_name(x, complaint):
    with pytest.raises(ww.ArgumentError, match=f"^k: x {complaint}"):
        bind_matrix(x)


def test_a_launch_keeps_its_tensors_alive():
    x = np.zeros((2, 2), np.float32)
    watch, launch = weakref.ref(x), bind_matrix(Foreign(x))
    del x
    assert watch() is not None
    del launch
    gc.collect()
    assert watch() is None


@pytest.mark.parametrize(
    "dtype", ["float32", "float16", "bfloat16", "float8_e4m3fn", "float8_e5m2"]
)
@given(value=st.floats(width=32, allow_nan=False) | st.floats(-512, 512, width=32))
def test_float_scalars_round_as_numpy_does_but_never_overflow(dtype, value):
    with np.errstate(over="ignore", invalid="ignore"):
        rounded = np.float32(value).astype(numpy_dtype(dtype))
    if np.isfinite(rounded) or float(rounded) == value:
        assert bind_scalar(value, dtype) == int.from_bytes(rounded.tobytes(), "little")
    else:
        with pytest.raises(ww.ArgumentError, match=f"needs a value that {dtype} can hold"):
            bind_scalar(value, dtype)


def test_scalars_may_be_python_or_numpy_numbers():
    assert bind_scalar(np.int8(-1), "int32") == 2**32 - 1
    assert bind_scalar(2**64 - 1, "uint64") == 2**64 - 1
    assert bind_scalar(True, "bool") == bind_scalar(np.True_, "bool") == 1
    assert bind_scalar(ml_dtypes.bfloat16(1), "float32") == bind_scalar(1, "float32") == 0x3F800000


@pytest.mark.parametrize(
    ("value", "complaint"),
    [
        (2.0, "is the float 2"),
        (2**31, "is 2147483648, but needs a value that int32 can hold"),
        (-(2**70), "has more than 64 bits"),
        ("3", "has type str"),
        (torch.tensor(3), "has type Tensor"),
    ],
)
def test_what_is_no_int32_is_refused_by_name(value, complaint):
    with pytest.raises(ww.ArgumentError, match=f"^k: x {complaint}"):
        bind_scalar(value, "int32")


@pytest.mark.parametrize("name", WHOLE_BYTE_DTYPES)
def test_every_spelling_of_a_dtype_has_one_name(name):
    spellings = [name, numpy_dtype(name), numpy_dtype(name).type, getattr(torch, name)]
    assert {dtype_name(spelling) for spelling in spellings} == {name}


@pytest.mark.parametrize("dtype", ["half", float, None, np.dtype(">f4"), torch.complex64])
def test_anything_else_is_not_a_dtype(dtype):
    with pytest.raises(ValueError, match="is not a dtype"):
        dtype_name(dtype)


def test_a_transposed_tensor_is_refused_for_its_strides():
    kernel = ww.load_ptx(
        ".version 8.0\n.target sm_80\n.entry k(.param .u64 x) {}", {"x": "float32[M, N]"}, block=1
    )
    with pytest.raises(ww.ArgumentError, match=r"x has strides \(1, 8\), but needs \(N, 1\)"):
        kernel(np.zeros((4, 8), "float32").T)
