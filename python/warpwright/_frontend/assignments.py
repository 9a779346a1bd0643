"""The binding rules: when `x = e` stores, when it declares, and when it only names."""

from __future__ import annotations

import ast
from typing import Any, TypeGuard, TypeVar

from warpwright import _compiler
from warpwright._base.errors import CompileError
from warpwright._frontend.buffers import Buffer
from warpwright._frontend.build import current
from warpwright._frontend.expressions import OPERATORS, Evaluator, unpacked
from warpwright._frontend.names import UNBOUND
from warpwright._frontend.values import (
    ArrayType,
    DType,
    Expr,
    Extents,
    Named,
    Scalar,
    cast,
    describe,
    frozen,
    is_numeric,
    is_pointer,
    node,
    nodes,
    type_name,
)

_Any = TypeVar("_Any")
_namers: dict[int, object] = {}


def names_its_result(function: _Any) -> _Any:
    """Makes `x = function(...)` name the result, where a number would be copied to a variable."""
    _namers[id(function)] = function
    return function


@names_its_result
def meta_var(value: _Any) -> _Any:
    """`x = T.meta_var(v)` makes `x` another name for `v`, which is evaluated again at each use."""
    return value


@names_its_result
def local_scalar(dtype: object = "float32") -> Scalar:
    """A new variable, for plain Python such as a constructor; a kernel can write `x: T.int32`."""
    return Scalar(current().name("scalar"), type_name(dtype))


class Let:
    """`x: T.let = e` evaluates `e` once, here. `T.let[T.int64]` also converts it."""

    def __init__(self, dtype: str | None = None) -> None:
        self.dtype = dtype

    def __getitem__(self, dtype: object) -> Let:
        return Let(type_name(dtype))


def _is_variable(value: object) -> bool:
    if isinstance(value, Buffer):
        return all(isinstance(extent, int) for extent in value.shape) and value.shape == (1,)
    return isinstance(value, Scalar)


def _store(variable: Any, value: Any) -> None:
    if isinstance(variable, Scalar):
        variable.assign(value)
    else:
        variable[0] = value


def _name_in(target: ast.expr) -> str:
    if isinstance(target, ast.Attribute):
        return target.attr
    return target.id if isinstance(target, ast.Name) else ""


def _is_plain_tuple(syntax: ast.expr) -> TypeGuard[ast.Tuple]:
    return isinstance(syntax, ast.Tuple) and ast.Starred not in map(type, syntax.elts)


class Assigner(Evaluator):
    def _Assign(self, syntax: ast.Assign) -> None:
        callee, first = None, syntax.targets[0]
        with self.build.naming(_name_in(first)):
            if isinstance(syntax.value, ast.Call):
                callee = self.evaluate(syntax.value.func)
                value = self._called(callee, syntax.value)
            elif _is_plain_tuple(syntax.value) and isinstance(first, ast.Tuple):
                names = map(_name_in, first.elts)
                value = tuple(self.in_order(syntax.value.elts, is_numeric, names))
            else:
                value = self.evaluate(syntax.value)
        self.locate(syntax)
        is_alias = id(callee) in _namers
        if len(syntax.targets) > 1 and not is_alias:
            value = frozen(value)
        for target in syntax.targets:
            if is_alias and not isinstance(target, ast.Subscript):
                self._name(target, value)
            else:
                self._assign(target, value)

    def _called(self, callee: Any, syntax: ast.Call) -> Any:
        try:
            return self.call(callee, syntax)
        except Exception as error:
            self.blame(error, syntax)

    def _name(self, target: ast.expr, value: Any) -> None:
        if isinstance(target, ast.Attribute):
            setattr(self.evaluate(target.value), target.attr, value)
        else:
            self.name_target(target, value)

    def _assign(self, target: ast.expr, value: Any, *, only_names: bool = False) -> None:
        if isinstance(target, ast.Name):
            self._assign_name(target.id, value, only_names)
        elif isinstance(target, ast.Attribute):
            self._assign_attribute(self.evaluate(target.value), target.attr, value, only_names)
        elif isinstance(target, ast.Subscript):
            container = self.evaluate(target.value)
            value, key = self.after(value, target.slice)
            self.locate(target)
            self._assign_item(container, key, value)
        elif isinstance(target, (ast.Tuple, ast.List)):
            # Every part is read before any is stored, so that `a, b = b, a` swaps.
            parts = [(element, frozen(part)) for element, part in unpacked(target, value)]
            for element, part in parts:
                self._assign(element, part, only_names=isinstance(value, Extents))
        else:
            self.refuse(target)

    def _assign_name(self, name: str, value: Any, only_names: bool) -> None:
        old = self.names.local(name)
        if is_numeric(value) and not is_pointer(value) and _is_variable(old):
            return _store(old, value)
        is_update = is_numeric(old) and is_numeric(value) and not isinstance(value, Named)
        if is_update and self.names.is_from_outer_block(name):
            raise CompileError(
                f"{name} cannot change: it was bound outside this block, and not as a variable",
                fix="give the new pointer a new name, or keep an index that changes"
                if is_pointer(old)
                else f"make it one before the block: `{name}: T.int32 = ...`",
            )
        self.names.bind(name, value if only_names else self._declared(name, value))

    def _assign_attribute(self, owner: object, name: str, value: Any, only_names: bool) -> None:
        old = getattr(owner, name, UNBOUND)
        if is_numeric(value) and _is_variable(old):
            return _store(old, value)
        self._refuse_in_block(f"the attribute {name}", old is not UNBOUND)
        setattr(owner, name, value if only_names else self._declared(name, value))

    def _assign_item(self, container: Any, key: Any, value: Any) -> None:
        if isinstance(container, (list, dict)):
            old = container.get(key) if isinstance(container, dict) else container[key]
            if isinstance(old, Scalar) and is_numeric(value):
                return old.assign(value)
            self._refuse_in_block(f"an item of a {type(container).__name__}", True)
            value = frozen(value)
        container[key] = value

    def _refuse_in_block(self, what: str, exists: bool) -> None:
        if exists and self.names.in_block:
            raise CompileError(
                f"{what} exists only at compile time, so a run-time block cannot change it",
                fix="keep the value in a T.local_scalar or a T.alloc_local array",
            )

    def _declared(self, name: str, value: Any) -> Any:
        """What a new name stands for: a variable if `value` is a number."""
        if not is_numeric(value) or isinstance(value, Named):
            return value
        if is_pointer(value) or not self.build.ir.on_device:
            return self._let(name, value)
        return Scalar.holding(name, value)

    def _let(self, name: str, value: Any) -> Any:
        if not isinstance(value, Expr):
            return value
        return Expr(self.build.ir.let(name, value._node))

    def _AugAssign(self, syntax: ast.AugAssign) -> None:
        target = syntax.target
        combine = OPERATORS[type(syntax.op)]
        if isinstance(target, ast.Subscript):
            container, key = self.evaluate(target.value), self.evaluate(target.slice)
            value = combine(*self.after(container[key], syntax.value))
            self.locate(syntax)
            return self._assign_item(container, key, value)
        old = self.evaluate(target)
        held = old[0] if isinstance(old, Buffer) and _is_variable(old) else old
        value = combine(*self.after(held, syntax.value))
        self.locate(syntax)
        self._assign(target, value)

    def _AnnAssign(self, syntax: ast.AnnAssign) -> None:
        name = _name_in(syntax.target) or self.refuse(syntax.target)
        kind = self.evaluate(syntax.annotation)
        with self.build.naming(name):
            value = self.evaluate(syntax.value) if syntax.value else UNBOUND
        self.locate(syntax)
        self._name(syntax.target, self._annotated(name, kind, value))

    def _annotated(self, name: str, kind: object, value: Any) -> Any:
        if isinstance(kind, Let):
            if value is UNBOUND:
                raise CompileError(f"{name} is a T.let, so it needs its value here")
            return self._let(name, cast(value, kind.dtype) if kind.dtype else value)
        if isinstance(kind, ArrayType):
            if value is not UNBOUND:
                raise CompileError("an array has no initialiser", fix="follow it with Tx.fill")
            array = _compiler.Buffer(name, kind.dtype, "local", nodes(kind.shape), None, (), 1)
            self.build.ir.allocate(array)
            return Buffer(array)
        if not isinstance(kind, DType):
            raise CompileError(
                f"{name} is annotated with {describe(kind)}, which is not a type of the language",
                fix="use T.let, a dtype such as T.int32, or an array such as T.float32[4]",
            )
        if value is not UNBOUND and not self.build.ir.on_device:
            return self._let(name, Expr(_compiler.cast(node(value), kind)))
        scalar = Scalar(name, kind)
        if value is not UNBOUND:
            scalar.assign(value)
        return scalar
