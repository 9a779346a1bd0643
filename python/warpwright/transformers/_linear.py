"""Linear layers on `ops.matmul`."""

from __future__ import annotations

from torch import Tensor, float32, nn
from torch.autograd import forward_ad
from torch.compiler import is_dynamo_compiling
from torch.nn import Parameter
from transformers.pytorch_utils import Conv1D

from warpwright import ops
from warpwright._base.torch_internals import is_autocasting
from warpwright.transformers import _tensors
from warpwright.transformers._state import PatchState


class WarpwrightLinear(nn.Linear):
    _warpwright = PatchState()

    def forward(self, input: Tensor) -> Tensor:
        product = _product(self, input, "Linear")
        return super().forward(input) if product is None else product


class WarpwrightConv1D(Conv1D):
    _warpwright = PatchState()

    def forward(self, x: Tensor) -> Tensor:
        product = _product(self, x, "Conv1D")
        return super().forward(x) if product is None else product


_REPLACEMENTS = {nn.Linear: WarpwrightLinear, Conv1D: WarpwrightConv1D}


def is_linear(module: nn.Module) -> bool:
    return isinstance(module, tuple(_REPLACEMENTS))


def objection(module: nn.Module) -> str | None:
    """Why a module cannot be given one of the classes above, if it cannot."""
    if type(module) not in (*_REPLACEMENTS, *_REPLACEMENTS.values()):
        return "a subclass of a linear layer may compute something else"
    if "forward" in vars(module):
        return "its `forward` has been replaced"
    return None


def take_over(module: nn.Module, state: PatchState) -> None:
    module.__class__ = _REPLACEMENTS.get(type(module), type(module))
    module._warpwright = state


def _product(layer: nn.Module, x: Tensor, name: str) -> Tensor | None:
    """None if the call is left to torch.

    A decoding step is bound by the host, and mostly by these calls. So the usual one is asked only
    about what the op would let pass, and the rest is asked if the op fails.
    """
    own = layer._parameters  # much quicker than a module's `__getattr__`
    if "weight" in own and "bias" in own:
        weight, bias = own["weight"], own["bias"]
    else:  # it is pruned, say
        weight, bias = layer.weight, layer.bias
    is_usual = (
        type(x) is Tensor
        and x.dtype is not float32  # which the op takes, but has no tuned kernel for
        and type(weight) is Parameter
        and (bias is None or (type(bias) is Parameter and bias.dtype is x.dtype))
        and forward_ad._current_level < 0
        and not is_autocasting()
        and not is_dynamo_compiling()  # where the op would fail too late
    )
    if not is_usual and _is_left_alone(layer, name, x, weight, bias):
        return None
    try:
        product = ops.matmul(x, weight.mT if name == "Linear" else weight)
        return product if bias is None else product.add_(bias)
    except Exception:
        if _is_left_alone(layer, name, x, weight, bias):
            return None
        raise


def _is_left_alone(layer: nn.Module, name: str, *operands: Tensor | None) -> bool:
    reason = _tensors.objection(*[x for x in operands if x is not None])
    if reason:
        layer._warpwright.tell(name, reason)
    return bool(reason)
