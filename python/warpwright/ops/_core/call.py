"""One call of an op, checked, with an Array in the place of each array."""

from __future__ import annotations

from functools import lru_cache
from typing import Any

from warpwright._frontend.statements import InlineFunction
from warpwright.ops._core.arrays import L2_LINE_BYTES, Array
from warpwright.ops._core.declaration import Declaration
from warpwright.ops._core.libraries import library_of
from warpwright.ops._core.rules import Refusal, check_dtype


class Number:
    """A number for a user's function, which a plan passes on."""


class Call:
    """`values` are its arrays and Numbers in the order of `_runtime.key_of_call`, and `slots` has
    the place of each among them. `own` are the arguments of the user's functions, in their order.
    """

    def __init__(self, op: Declaration, given: dict[str, Any], has_memory: bool = False) -> None:
        self.op, self._has_memory = op, has_memory
        self.values: list[Any] = []
        self.slots: dict[object, int] = {}
        self.library: Any = None
        self.arguments: dict[str, Any] = {}
        own = {}
        try:
            for name, value in given.items():
                kind = op.parameters.get(name)
                if kind is None:
                    own[name] = self._own(name, value)
                else:
                    self.arguments[name] = self._described(name, value)
                    if kind == "Tensor" or (kind == "Tensor | None" and value is not None):
                        check_is_array(name, self.arguments[name])
            self.functions = {n: given[n] for n in op.functions if given[n] is not None}
            self.own = _in_order(op, self.functions, own) if own or self.functions else ()
            results = op.rules(**self.arguments)
            self.results: tuple[Array, ...] = results if type(results) is tuple else (results,)
            self.out: Array | None = self.arguments.get("out")
            if self.out:
                self._check_out(self.out, self.results[0])
        except Refusal as refusal:
            raise op.error(refusal) from None

    def _described(self, name: str, value: Any) -> Any:
        library = None if value is None else library_of(type(value))
        if library is None:
            if isinstance(value, tuple | list) and name.count("[") < 2:
                return tuple([self._described(f"{name}[{i}]", x) for i, x in enumerate(value)])
            return value
        if self.library is None:
            self.library, self.first = library, len(self.values)
            self._first_name, self._place = name, library.place(value)
        elif (place := library.place(value)) != self._place:
            ours, theirs = (
                x if type(x) is str else f"a torch tensor on {x}" for x in (place, self._place)
            )
            raise Refusal(f"{name} is {ours}, but {self._first_name} is {theirs}")
        try:
            array = library.describe(value)
        except Refusal as fault:
            raise Refusal(f"{name} {fault}, but must be dense") from None
        array.name = name
        if self._has_memory:
            array.address = library.address(value) % L2_LINE_BYTES
        return self._kept(array, value)

    def _own(self, name: str, value: Any) -> object:
        is_array = library_of(type(value)) is not None
        return self._described(name, value) if is_array else self._kept(Number(), value)

    def _kept(self, stand_in: object, value: Any) -> object:
        self.slots[stand_in] = len(self.values)
        self.values.append(value)
        return stand_in

    def _check_out(self, out: Array, result: Array) -> None:
        check_dtype(out, (result.dtype,))
        if out.shape != result.shape:
            raise Refusal(f"out has shape {out.shape}, but the result has {result.shape}")
        repeats = 0 in out.strides and 0 not in out.shape
        repeats = repeats and any(
            n > 1 and not s for n, s in zip(out.shape, out.strides, strict=True)
        )
        if repeats or not self.library.is_writable(self.values[self.slots[out]]):
            raise Refusal("out cannot be written: it is read-only, or its elements repeat")


def check_is_array(name: str, value: object) -> None:
    if type(value) is not Array:
        kind = "list or tuple" if type(value) is tuple else type(value).__name__
        raise Refusal(f"{name} is a {kind}, but must be an array of torch, NumPy, CuPy or JAX")


def _in_order(op: Declaration, functions: dict[str, Any], own: dict[str, Any]) -> tuple[Any, ...]:
    names: list[str] = []
    for role, function in functions.items():
        if not isinstance(function, InlineFunction):
            raise Refusal(
                f"{role} is a {type(function).__name__}, but must be a @T.inline function"
            )
        names += _own_parameters(function)
    if not functions:
        roles = " or ".join(op.functions)
        raise Refusal(
            f"has no argument {', '.join(own)}" + f", and no {roles} to pass it to" * bool(roles)
        )
    if set(names) != set(own):
        takers = " with ".join(f"the {role} {each.name}" for role, each in functions.items())
        raise Refusal(
            f"{takers} takes {', '.join(names) or 'nothing'} by keyword, "
            f"but is given {', '.join(own) or 'nothing'}"
        )
    return tuple([own[name] for name in names])


@lru_cache(maxsize=256)
def _own_parameters(function: InlineFunction) -> tuple[str, ...]:
    listed = function._signature.parameters.values()
    return tuple(x.name for x in listed if x.kind is x.KEYWORD_ONLY and x.default is x.empty)
