"""The values that quantised torch tensors stand for."""

from typing import Any

import torch

from warpwright.kernels.common.formats import FORMATS

_FP4 = [sign * size for sign in (1, -1) for size in (0, 0.5, 1, 1.5, 2, 3, 4, 6)]


def dequantized(data: torch.Tensor, scale: Any, format: str, axis: int = 1) -> torch.Tensor:
    """A matrix that was quantised along `axis`, in float64."""
    if axis == 0:
        is_matrix = torch.is_tensor(scale) and scale.ndim == 2
        return dequantized(data.T, scale.T if is_matrix else scale, format).T
    form = FORMATS[format]
    if data.dtype == torch.float4_e2m1fn_x2:
        pairs = data.view(torch.uint8).int()
        codes = torch.stack([pairs & 0xF, pairs >> 4], dim=-1).flatten(-2)
        values = torch.tensor(_FP4, dtype=torch.float64, device=data.device)[codes]
    else:
        values = data.double()
    if format == "nvfp4":
        scale, tensor_scale = scale
        values *= tensor_scale
    rows, columns = values.shape
    scale = torch.atleast_2d(scale.float())
    if form.is_microscaled:
        down = -(-rows // 128)
        scale = scale.view(down, -1, 32, 4, 4).transpose(1, 3).reshape(128 * down, -1)
    i = torch.arange(rows, device=data.device) // (form.rows or rows)
    j = torch.arange(columns, device=data.device) // (form.columns or columns)
    return values.mul_(scale[i][:, j])
