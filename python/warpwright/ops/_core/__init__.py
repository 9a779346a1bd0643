"""The one driver of the ops. docs/adding-an-op.md shows how to declare one for it."""

from warpwright.ops._core.arrays import Array
from warpwright.ops._core.declaration import SUM, Cut, Function, Tensor, kept
from warpwright.ops._core.op import op
from warpwright.ops._core.plan import Plan
from warpwright.ops._core.rules import Refusal

__all__ = ["SUM", "Array", "Cut", "Function", "Plan", "Refusal", "Tensor", "kept", "op"]
