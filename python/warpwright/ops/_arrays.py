"""What ops need of torch tensors, and of NumPy and CuPy arrays, in one vocabulary."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from contextlib import nullcontext
from math import prod
from typing import Any

from warpwright._base.devices import Gpu
from warpwright._base.dtypes import numpy_dtype
from warpwright._base.errors import ArgumentError

# TMA needs a tensor's address, and every stride but the innermost, to be a multiple of this.
TMA_BYTES = 16
L2_LINE_BYTES = 128
_TARGETS = ("sm_90a", "sm_100a", "sm_103a")


def is_torch(array: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(array, torch.Tensor)


def is_cupy(array: object) -> bool:
    cupy = sys.modules.get("cupy")
    return cupy is not None and isinstance(array, cupy.ndarray)


def has_memory(array: Any) -> bool:
    """False for the tensors with which torch works out shapes."""
    return not is_torch(array) or array.untyped_storage().device.type != "meta"


def is_array(value: object) -> bool:
    import numpy as np

    return is_torch(value) or isinstance(value, np.ndarray) or is_cupy(value)


def dtype_of(array: Any) -> str:
    return str(array.dtype).removeprefix("torch.")


def check_dtype(op: str, name: str, array: Any, allowed: Sequence[str]) -> None:
    if (dtype := dtype_of(array)) not in allowed:
        raise ArgumentError(f"{op}: {name} is {dtype}, but must be {' or '.join(allowed)}")


def check_shape(op: str, name: str, array: Any, shape: Sequence[int], meaning: str) -> None:
    if array.shape != shape:
        raise ArgumentError(
            f"{op}: {name} has shape {tuple(array.shape)}, but needs {tuple(shape)}: {meaning}"
        )


def check_alike(op: str, **arrays: Any) -> None:
    """Refuses arrays that are not all of one library, device and dtype."""
    check_together(op, **arrays)
    (first_name, first), *others = arrays.items()
    for name, array in others:
        if array.dtype != first.dtype:
            raise ArgumentError(
                f"{op}: the dtype of {name} is {array.dtype}, "
                f"but that of {first_name} is {first.dtype}"
            )


def check_together(op: str, /, **arrays: Any) -> None:
    """Refuses arrays that are not all of one library and device."""
    (first_name, first), *_ = arrays.items()
    for name, array in arrays.items():
        if not is_array(array):
            kind = type(array).__name__
            raise ArgumentError(
                f"{op}: {name} is a {kind}, but must be an array of torch, NumPy, CuPy or JAX"
            )
        if array.device != first.device:  # NumPy's is a string, and so equals none of torch's
            raise ArgumentError(
                f"{op}: {name} is {_kind(array)}, but {first_name} is {_kind(first)}"
            )
        if is_torch(array) and array.layout is not sys.modules["torch"].strided:
            raise ArgumentError(f"{op}: {name} has the layout {array.layout}, but must be dense")


def check_out(op: str, out: Any, shape: tuple[int, ...]) -> None:
    if tuple(out.shape) != shape:
        raise ArgumentError(f"{op}: out has shape {tuple(out.shape)}, but the result has {shape}")
    repeats = any(n > 1 and step == 0 for n, step in zip(shape, byte_strides(out), strict=True))
    if (repeats and 0 not in shape) or not (is_torch(out) or is_cupy(out) or out.flags.writeable):
        raise ArgumentError(f"{op}: out cannot be written: it is read-only, or its elements repeat")


def _kind(array: Any) -> str:
    if is_cupy(array):
        return f"a CuPy array on GPU {array.device.id}"
    return f"a torch tensor on {array.device}" if is_torch(array) else "a NumPy array"


def choose_target(op: str, gpu: Gpu | None, asked: str | None) -> str:
    target = asked or (gpu.target if gpu else "sm_100a")
    if target not in _TARGETS:
        way_on = "; pass CPU tensors to run it in the simulator" if gpu else ""
        raise ArgumentError(f"{op}: runs on {', '.join(_TARGETS)}, but not on {target}{way_on}")
    return target


def sm_count(gpu: Gpu | None) -> int:
    """What work is cut up for. Where there is no GPU, it is an H100's."""
    return gpu.sm_count if gpu else 132


def empty(shape: Sequence[int], like: Any, dtype: str | None = None) -> Any:
    if is_torch(like):
        return like.new_empty(shape, dtype=dtype and getattr(sys.modules["torch"], dtype))
    import numpy as np

    with like.device if is_cupy(like) else nullcontext():
        return np.empty(shape, numpy_dtype(dtype) if dtype else like.dtype, like=like)


def copy(array: Any) -> Any:
    return array.clone() if is_torch(array) else array.copy()


def is_plain(array: Any) -> bool:
    """Whether an address and strides that count elements upwards say all about the array."""
    if is_torch(array):
        return not array.is_neg()
    return all(n >= 0 and n % array.itemsize == 0 for n in (address(array), *array.strides))


def plain(array: Any) -> Any:
    return array if is_plain(array) else copy(array)


def strided(array: Any, shape: Sequence[int], strides: Sequence[int]) -> Any:
    """A view from the array's first element, with strides that count elements."""
    if is_torch(array):
        return array.as_strided(shape, strides)
    if is_cupy(array):
        steps = [step * array.itemsize for step in strides]
        return type(array)(tuple(shape), array.dtype, array.data, steps)
    from numpy.lib.stride_tricks import as_strided

    # By way of integers, since NumPy cannot describe the dtypes of ml_dtypes to itself.
    bits = array.view(f"uint{8 * array.itemsize}")
    return as_strided(bits, shape, [step * array.itemsize for step in strides]).view(array.dtype)


def view_from(base: Any, view: Any) -> tuple[Any, Any] | None:
    """What `as_strided` needs to make one torch tensor of another, or None if they are alike."""
    wanted = view.shape, view.stride()
    return None if wanted == (base.shape, base.stride()) else wanted


def broadcast(array: Any, shape: Sequence[int]) -> Any:
    import numpy as np

    return array.expand(shape) if is_torch(array) else np.broadcast_to(array, shape)


def address(array: Any) -> int:
    if is_torch(array):
        return int(array.data_ptr())
    return int(array.data.ptr if is_cupy(array) else array.ctypes.data)


def byte_strides(array: Any) -> Sequence[int]:
    return [step * array.itemsize for step in array.stride()] if is_torch(array) else array.strides


def span(array: Any) -> int:
    """The bytes from the first element to the end of the last."""
    reaches = zip(array.shape, byte_strides(array), strict=True)
    return 0 if prod(array.shape) == 0 else sum((n - 1) * s for n, s in reaches) + array.itemsize


def may_overlap(a: Any, b: Any) -> bool:
    def bounds(array: Any) -> tuple[int, int]:
        reaches = [(n - 1) * step for n, step in zip(array.shape, byte_strides(array), strict=True)]
        start = address(array) + sum(min(reach, 0) for reach in reaches)
        return start, start + sum(map(abs, reaches)) + array.itemsize

    (a_start, a_end), (b_start, b_end) = bounds(a), bounds(b)
    return a_start < b_end and b_start < a_end


class Footprints:
    """How far an op's plain arrays reach, so that a later call like it needs only addresses."""

    def __init__(self, inputs: Sequence[Any], out: Any) -> None:
        self._spans, self._out_span = [span(each) for each in inputs], span(out)

    def overlap(self, inputs: Sequence[Any], out: Any) -> bool:
        """Whether `out` may share memory with an input."""
        address_of = getattr(type(out), "data_ptr", address)
        start = address_of(out)
        for i, reach in enumerate(self._spans):
            if -self._out_span < start - address_of(inputs[i]) < reach:
                return True
        return False


def has_tma_rows(matrices: Any) -> bool:
    """Whether TMA can walk a matrix, or each of a stack of them, row by row."""
    *leaps, pitch, step = byte_strides(matrices)
    *stack, rows, columns = matrices.shape
    is_lazy = is_torch(matrices) and matrices.is_neg()
    steps_well = pitch % TMA_BYTES == 0 and columns * matrices.itemsize <= pitch < 2**31
    return (
        not is_lazy
        and address(matrices) % TMA_BYTES == 0
        and (step == matrices.itemsize or columns == 1)
        and (steps_well or rows == 1)
        and all(n == 1 or (s > 0 and s % TMA_BYTES == 0) for n, s in zip(stack, leaps, strict=True))
    )


def has_whole_rows(matrix: Any) -> bool:
    """Whether TMA can write a matrix and nothing else: it clips a row only at TMA_BYTES."""
    return bool(matrix.shape[-1] * matrix.itemsize % TMA_BYTES == 0 and has_tma_rows(matrix))


def empty_for_tma(shape: Sequence[int], like: Any) -> Any:
    """Uninitialised matrices whose rows are padded so that TMA can walk them."""
    *leading, columns = shape
    unit = TMA_BYTES // like.itemsize
    padded = *leading, columns + -columns % unit
    storage = empty((prod(padded) + unit,), like)
    skipped = -address(storage) % TMA_BYTES // like.itemsize
    return storage[skipped : skipped + prod(padded)].reshape(padded)[..., :columns]


def with_tma_rows(matrices: Any) -> Any:
    """The matrices themselves if TMA can walk their rows, and otherwise a copy that it can."""
    if has_tma_rows(matrices):
        return matrices
    padded = empty_for_tma(matrices.shape, like=matrices)
    padded[...] = matrices
    return padded


def as_operand(matrices: Any) -> tuple[Any, str]:
    """(..., rows, K) matrices that TMA can walk, copied only if need be, and their majorness."""
    if has_tma_rows(matrices):
        return matrices, "K"
    return (matrices, "MN") if has_tma_rows(matrices.mT) else (with_tma_rows(matrices), "K")
