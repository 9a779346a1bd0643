"""What ops need of NumPy arrays and torch tensors, in one vocabulary."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import Any

from warpwright._errors import ArgumentError

# TMA needs a tensor's address, and every stride but the innermost, to be a multiple of this.
TMA_BYTES = 16


def is_torch(array: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(array, torch.Tensor)


def check_alike(op: str, **arrays: Any) -> None:
    """Refuses arrays that are not all of one library, device and dtype."""
    import numpy as np

    (first_name, first), *_ = arrays.items()
    for name, array in arrays.items():
        if not is_torch(array) and not isinstance(array, np.ndarray):
            kind = type(array).__name__
            raise ArgumentError(
                f"{op}: {name} is a {kind}, but must be a torch tensor or a NumPy array"
            )
        for what, read in (("kind", _kind), ("dtype", lambda each: each.dtype)):
            if read(array) != read(first):
                raise ArgumentError(
                    f"{op}: the {what} of {name} is {read(array)}, "
                    f"but that of {first_name} is {read(first)}"
                )
        if is_torch(array) and array.requires_grad and sys.modules["torch"].is_grad_enabled():
            raise ArgumentError(
                f"{op}: {name} requires a gradient, which {op} does not give; detach it"
            )


def check_out(op: str, out: Any, shape: tuple[int, ...]) -> None:
    if tuple(out.shape) != shape:
        raise ArgumentError(f"{op}: out has shape {tuple(out.shape)}, but the result has {shape}")
    repeats = any(n > 1 and step == 0 for n, step in zip(shape, byte_strides(out), strict=True))
    if (repeats and 0 not in shape) or not (is_torch(out) or out.flags.writeable):
        raise ArgumentError(f"{op}: out cannot be written: it is read-only, or its elements repeat")


def _kind(array: Any) -> str:
    return f"a torch tensor on {array.device}" if is_torch(array) else "a NumPy array"


def empty(shape: Sequence[int], like: Any) -> Any:
    if is_torch(like):
        return like.new_empty(shape)
    import numpy as np

    return np.empty(shape, like.dtype)


def broadcast(array: Any, shape: Sequence[int]) -> Any:
    import numpy as np

    return array.expand(shape) if is_torch(array) else np.broadcast_to(array, shape)


def address(array: Any) -> int:
    return int(array.data_ptr() if is_torch(array) else array.ctypes.data)


def byte_strides(array: Any) -> Sequence[int]:
    return [step * array.itemsize for step in array.stride()] if is_torch(array) else array.strides


def may_overlap(a: Any, b: Any) -> bool:
    def bounds(array: Any) -> tuple[int, int]:
        reaches = [(n - 1) * step for n, step in zip(array.shape, byte_strides(array), strict=True)]
        start = address(array)
        return start + sum(min(r, 0) for r in reaches), start + sum(
            max(r, 0) for r in reaches
        ) + array.itemsize

    (a_start, a_end), (b_start, b_end) = bounds(a), bounds(b)
    return a_start < b_end and b_start < a_end


def has_tma_rows(matrix: Any) -> bool:
    """Whether TMA can walk the matrix row by row."""
    pitch, step = byte_strides(matrix)
    rows, columns = matrix.shape
    is_lazy = is_torch(matrix) and matrix.is_neg()
    steps_well = pitch % TMA_BYTES == 0 and columns * matrix.itemsize <= pitch < 2**31
    return (
        not is_lazy
        and address(matrix) % TMA_BYTES == 0
        and (step == matrix.itemsize or columns == 1)
        and (steps_well or rows == 1)
    )


def empty_for_tma(shape: Sequence[int], like: Any) -> Any:
    """An uninitialised matrix whose rows are padded so that TMA can walk them."""
    rows, columns = shape
    unit = TMA_BYTES // like.itemsize
    pitch = columns + -columns % unit
    storage = empty((rows * pitch + unit,), like)
    skipped = -address(storage) % TMA_BYTES // like.itemsize
    return storage[skipped : skipped + rows * pitch].reshape(rows, pitch)[:, :columns]
