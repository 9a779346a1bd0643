"""Tensor maps that a TIRx program encodes itself, with the arguments of cuTensorMapEncodeTiled.

It does so in a kernel's host code, or in Python before the call. Either way the map becomes a
recipe over one of the kernel's tensors, so the launch checks it as it does those of tile copies.
"""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from dataclasses import dataclass
from operator import index
from typing import Any

import numpy as np

from warpwright import _compiler, _runtime
from warpwright import lang as T
from warpwright._base import devices
from warpwright._base.errors import ArgumentError, CompileError
from warpwright._frontend.buffers import Addressed, Buffer
from warpwright._frontend.kernels import Handle, TensorType
from warpwright._frontend.values import Expr, type_name
from warpwright._launch.compiled import CompiledKernel
from warpwright._tirx.absent import lacking

__all__ = ["TensorMap", "call_packed", "tvm_stack_alloca"]

ENCODE = "runtime.cuTensorMapEncodeTiled"

# What the driver's codes for an element add to the dtype.
_ELEMENTS: dict[int | None, dict[str, Any]] = {
    None: {},
    -1: {},
    11: {"padded": True},  # tf32
    13: {"dtype": "float4_e2m1fn"},
    14: {"dtype": "float4_e2m1fn", "padded": True},
}


def _described(dtype: object, rank: int, arguments: Sequence[Any]) -> dict[str, Any]:
    """The options of `T.tensor_map`, from what follows the address."""
    if len(arguments) not in (4 * rank + 3, 4 * rank + 4):
        raise CompileError(
            f"a map of {rank} dimensions takes {4 * rank + 3} arguments after its address, "
            f"not {len(arguments)}"
        )
    constants = [index(each) for each in arguments[2 * rank - 1 :]]
    interleave, swizzle, promotion, fill, *forced = constants[2 * rank :]
    element = forced[0] if forced else None
    unusual = {
        "element strides": constants[rank : 2 * rank] != [1] * rank,
        "an interleave": interleave != 0,
        f"the swizzle {swizzle}": not 0 <= swizzle <= 3,
        f"the L2 promotion {promotion}": not 0 <= promotion <= 3,
        "a fill of NaN": fill != 0,
        f"the data type {element}": element not in _ELEMENTS,
    }
    for what in filter(unusual.__getitem__, unusual):
        raise CompileError(lacking(f"a tensor map with {what}"))
    return {
        "dtype": type_name(dtype),
        "extents": arguments[:rank],
        "byte_strides": arguments[rank : 2 * rank - 1],
        "box": constants[:rank],
        "swizzle_bytes": swizzle and 16 << swizzle,
        "l2_promotion_bytes": promotion and 32 << promotion,
    } | _ELEMENTS[element]


@dataclass
class _Slot(Addressed):
    """A map, or room for one, in a kernel."""

    map: Expr | None = None

    def _address(self) -> Expr:
        if self.map is None:
            raise CompileError("this tensor map is empty", fix=f'T.call_packed("{ENCODE}", ...) it')
        return self.map


def tvm_stack_alloca(dtype_str: str, num: int) -> _Slot:
    if (dtype_str, num) != ("tensormap", 1):
        raise CompileError(lacking(f"T.tvm_stack_alloca({dtype_str!r}, {num})"))
    return _Slot()


def call_packed(name: str, *args: Any) -> None:
    if name != ENCODE:
        raise CompileError(lacking(f"the packed function {name}"))
    slot, dtype, rank, data, *rest = args
    place = data._node.place if isinstance(data, Expr) else None
    if not isinstance(slot, _Slot) or place is None or place[1]:
        raise CompileError(f"{ENCODE} takes a T.tvm_stack_alloca, and the .data of a parameter")
    slot.map = T.tensor_map(Buffer(place[0]), **_described(dtype, index(rank), rest))


class _MapParameter(TensorType):
    def _declared(self, parameter: Handle) -> _Slot:
        """It takes the bytes that the map covers. Each call replaces the recipe."""
        memory = parameter.matched(TensorType((f"{parameter.name}_bytes: int64",), "uint8"))
        return _Slot(T.tensor_map(memory, extents=[16], byte_strides=[], box=[16]))


def TensorMap() -> TensorType:
    """As a parameter, a map that the caller has encoded."""
    return _MapParameter(())


# The address of each map's tensor, and its description. A map itself holds only its number here.
_encoded: list[tuple[int, dict[str, Any]]] = []
_MARK = b"Warpwright's map"


def encode(
    into: ctypes.c_void_p, dtype: object, rank: int, data: ctypes.c_void_p, *rest: int
) -> None:
    """Describes a tensor in host memory, for the simulator."""
    entry = data.value or 0, _described(dtype, rank, [index(each) for each in rest])
    if entry not in _encoded:
        _encoded.append(entry)
    contents = _MARK + _encoded.index(entry).to_bytes(8, "little")
    ctypes.memmove(into, contents, len(contents))


def with_callers_maps(
    kernel: CompiledKernel, args: tuple[object, ...]
) -> tuple[CompiledKernel, tuple[object, ...]]:
    """The kernel and the arguments that stand for a call which passes pointers to maps."""
    if not any(isinstance(each, ctypes.c_void_p) for each in args):
        return kernel, args
    passed, recipes = list(args), list(kernel._artifact.arguments)
    for number, recipe in enumerate(recipes):
        if not isinstance(recipe, _runtime.TensorMapRecipe) or recipe.parameter >= len(args):
            continue
        if isinstance(pointer := args[recipe.parameter], ctypes.c_void_p):
            address, described = _decoded(pointer)
            memory = (ctypes.c_uint8 * _span(**described)).from_address(address)
            passed[recipe.parameter] = np.ctypeslib.as_array(memory)
            recipes[number] = _runtime.TensorMapRecipe(
                recipe.parameter,
                **described,
                stored_columns=recipe.stored_columns and described["extents"][0],
            )
    if devices.gpu_of(tuple(each for each in args if not isinstance(each, ctypes.c_void_p))):
        raise ArgumentError(
            f"{kernel.name}: a T.TensorMap parameter is for the simulator; on a GPU, encode "
            "the map in the kernel with T.call_packed, or use Tx.copy_async"
        )
    return CompiledKernel(kernel._artifact.with_arguments(recipes)), tuple(passed)


def _decoded(pointer: ctypes.c_void_p) -> tuple[int, dict[str, Any]]:
    contents = ctypes.string_at(pointer, len(_MARK) + 8) if pointer else b""
    if not contents.startswith(_MARK):
        raise ArgumentError(f'this tensor map was not encoded by tvm.get_global_func("{ENCODE}")')
    return _encoded[int.from_bytes(contents.removeprefix(_MARK), "little")]


def _span(dtype: str, extents: Sequence[int], byte_strides: Sequence[int], **rest: object) -> int:
    """In bytes, from the first element to the end of the last."""
    row = -(-extents[0] * _compiler.bits_of(dtype) // 8)
    return row + sum((n - 1) * stride for n, stride in zip(extents[1:], byte_strides, strict=True))
