"""Borrowing tensors through `__dlpack__`, from libraries that offer no quicker way."""

import sys
from typing import Any, NamedTuple

_GPU_DEVICE_TYPES = (2, 13)  # CUDA and CUDA managed memory
_LEGACY_DEFAULT_STREAM = 1  # DLPack's name for stream 0


class Export(NamedTuple):
    capsule: object
    stream: int | None  # where to launch; None until a GPU tensor has been seen
    must_wait: bool  # the tensor's library will not order its later work after that stream


def export(tensor: Any, stream: int | None) -> Export:
    """Borrows `tensor` for work on `stream`, or on its own library's stream if that is None."""
    if getattr(tensor, "requires_grad", False):
        tensor = tensor.detach()  # the same memory, which torch is then willing to export
    device_type, device = tensor.__dlpack_device__()
    if device_type not in _GPU_DEVICE_TYPES:
        return Export(_capsule(tensor), stream, must_wait=False)

    own = _current_stream(tensor, device)
    if stream is None:
        stream = own or 0
    capsule = _capsule(tensor, stream=stream or _LEGACY_DEFAULT_STREAM)
    return Export(capsule, stream, must_wait=own != stream)


def _capsule(tensor: Any, **options: int) -> object:
    try:
        return tensor.__dlpack__(max_version=(1, 1), copy=False, **options)
    except TypeError:  # a producer from before DLPack 1.0
        return tensor.__dlpack__(**options)


def _current_stream(tensor: object, device: int) -> int | None:
    """The stream on which the tensor's library works now, if it says."""
    torch, cupy = sys.modules.get("torch"), sys.modules.get("cupy")
    if torch and isinstance(tensor, torch.Tensor):
        return int(torch.cuda.current_stream(device).cuda_stream)
    if cupy and isinstance(tensor, cupy.ndarray):
        return int(cupy.cuda.get_current_stream(device).ptr)
    return None
