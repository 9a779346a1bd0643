"""Assignment: to names, attributes and items, and the declarations that give a name a type."""

from __future__ import annotations

import ast
import operator
from collections.abc import Collection, Iterable
from functools import cached_property
from typing import Any, TypeVar

from warpwright import _compiler
from warpwright._base.errors import CompileError
from warpwright._frontend.buffers import Buffer, Region, address_of
from warpwright._frontend.build import current
from warpwright._frontend.expressions import OPERATORS, Evaluator, names_in, unpacked
from warpwright._frontend.flow import UNBOUND, Cell, flow
from warpwright._frontend.holders import Number, Unlike, at_least, widest
from warpwright._frontend.mutation import call_watched, is_outside, iterated, refuse_change
from warpwright._frontend.values import (
    ArrayType,
    DType,
    Elements,
    Expr,
    Live,
    Named,
    Reading,
    Scalar,
    cast,
    describe,
    is_numeric,
    is_pointer,
    node,
    nodes,
    now,
    parts_of,
    require_whole,
    type_name,
    with_parts,
)

_Any = TypeVar("_Any")


def meta_var(value: _Any) -> _Any:
    """Stands for `value`, which is evaluated again at each use, and so follows its variables."""
    return _following(value)  # type: ignore[no-any-return]


def _following(value: Any) -> Any:
    if isinstance(value, Expr):
        if not value._node.reads_memory or isinstance(value, Live):
            return value
        return value.variable if isinstance(value, Reading) else Live(value._node)
    if isinstance(value, tuple | slice):
        return with_parts(value, map(_following, parts_of(value)))
    if type(value) is Region:
        return value._moved(value._buffer, _following(value._starts))
    if type(value) in (list, dict):
        items = value.items() if isinstance(value, dict) else enumerate(value)
        for key, item in [(key, _following(item)) for key, item in items]:
            value[key] = item
    return value


def local_scalar(dtype: object = "float32") -> Scalar:
    """A new variable, for plain Python such as a constructor; a kernel can write `x: T.int32`."""
    return Scalar(current().name("scalar"), type_name(dtype))


class Let:
    """`x: T.let = e` binds `x` anew, declared or not. `T.let[T.int64]` converts `e`."""

    def __init__(self, dtype: str | None = None) -> None:
        self.dtype = dtype

    def __getitem__(self, dtype: object) -> Let:
        return Let(type_name(dtype))


class _Widening(Scalar):
    """The variable of a number that is not declared, and yet must stay in one place: an attribute
    that a run-time block changes, or a name that T.meta_var follows or whose address is taken."""

    __slots__ = ("_key",)

    def __init__(self, name: str, key: object, value: Any) -> None:
        try:
            super().__init__(name, widest([value, *flow().lessons.values[key]], least_bits=32))
        except Unlike as unlike:
            raise CompileError(f"{name} is {unlike}", fix="convert one of them") from None
        self._key = key
        self.assign(value)

    def assign(self, value: Any) -> None:
        if Number(self.dtype).takes(value):
            super().assign(value)
        else:
            flow().lessons.learn(self._key, [value])


def _name_in(target: ast.expr) -> str:
    if isinstance(target, ast.Attribute):
        return target.attr
    return target.id if isinstance(target, ast.Name) else ""


def _is_plain_number(value: object) -> bool:
    return is_numeric(value) and not is_pointer(value) and not isinstance(value, Live)


def _is_one_element(value: object) -> bool:
    return isinstance(value, Buffer) and repr(value.shape) == "(1,)"


class Assigner(Evaluator):
    is_kernel = False

    @cached_property
    def _stores(self) -> dict[str, ast.Assign | ast.AugAssign]:
        """The last assignment of a number to each of the function's names."""
        return {}

    def call(self, callee: Any, syntax: ast.Call) -> Any:
        if callee is meta_var or callee is address_of:
            self._follow(syntax, must_have_address=callee is not meta_var)
        if callee is meta_var and not syntax.keywords:
            return meta_var(*self.items(syntax.args))
        return super().call(callee, syntax)

    def _follow(self, call: ast.Call, must_have_address: bool) -> None:
        for part in call.args if must_have_address else ast.walk(call):
            cell = self.names.find(part.id) if isinstance(part, ast.Name) else None
            if cell is not None and cell.is_assigned:
                cell.followed = cell.value
                if must_have_address:
                    self._keep_in_place(cell, ())

    def _keep_in_place(self, cell: Cell, values: Any) -> None:
        if not self.flow.lessons.learn(cell.key, values):
            raise CompileError(
                f"{cell.name} must stay in one place, but is first assigned within a block",
                fix=f"declare it before that block, as in `{cell.name}: T.int32`",
            )

    def _Assign(self, syntax: ast.Assign) -> None:
        callee, first = None, syntax.targets[0]
        self.updated = first.id if isinstance(first, ast.Name) else ""
        with self.build.naming(_name_in(first)):
            if isinstance(syntax.value, ast.Call):
                callee = self.evaluate(syntax.value.func)
                value = self._called(callee, syntax.value)
            elif isinstance(syntax.value, ast.Tuple) and isinstance(first, ast.Tuple):
                value = tuple(self.items(syntax.value.elts, map(_name_in, first.elts)))
            else:
                value = self.evaluate(syntax.value)
        self.updated = ""
        self.locate(syntax)
        for target in syntax.targets:
            if callee is meta_var and not isinstance(target, ast.Subscript):
                self._name(target, value)
            elif isinstance(target, ast.Tuple | ast.List) and type(syntax.value) is not ast.Tuple:
                self._assign(target, [now(part) for part in iterated(value)])
            else:
                self._assign(target, value)
        if not self.is_kernel:
            self._note_stores(names_in(first), syntax)

    def _called(self, callee: Any, syntax: ast.Call) -> Any:
        try:
            return self.call(callee, syntax)
        except Exception as error:
            self.blame(error, syntax)

    def _note_stores(self, names: Iterable[str], syntax: ast.Assign | ast.AugAssign) -> None:
        for name in names:
            if (cell := self.names.cells[name]).is_assigned and self.names.is_own(cell):
                self._stores[name] = syntax
                # In a loop, the next round may read it.
                cell.is_read &= any(loop.level > cell.depth for loop in self.flow.loops)

    def refuse_lost_stores(self, parameters: Collection[str]) -> None:
        """One that nothing reads was meant for the caller's variable, or the enclosing code's."""
        cells, enclosing = self.names.cells, self.names.enclosing
        for name, syntax in self._stores.items():
            unpacks = isinstance(syntax, ast.Assign) and not isinstance(syntax.value, ast.Tuple)
            together = names_in(syntax.targets[0]) if unpacks else [name]  # type: ignore[union-attr]
            if any(each not in cells or cells[each].is_read for each in together):
                continue
            outer = enclosing.find(name) if enclosing else None
            if name in parameters:
                fix = f"return it; or declare the caller's variable, and pass T.meta_var({name})"
            elif outer is not None and (outer.is_assigned or isinstance(outer.value, Scalar)):
                fix = f"to change the {name} outside it, start the function with `nonlocal {name}`"
            else:
                continue
            cause = f"{name} is this function's own, and nothing reads what it is given here"
            self.blame(CompileError(cause, fix=fix), syntax)

    def _name(self, target: ast.expr, value: Any) -> None:
        if isinstance(target, ast.Attribute):
            self._set_attribute(self.reach(target.value), target.attr, value)
        else:
            self.name_target(target, value)

    def _assign(self, target: ast.expr, value: Any) -> None:
        if isinstance(target, ast.Name):
            self._assign_name(self._cell_of(target.id, is_numeric(value)), value)
        elif isinstance(target, ast.Attribute):
            self._assign_attribute(self.reach(target.value), target.attr, value)
        elif isinstance(target, ast.Subscript):
            container, key = self.reach(target.value), self.evaluate(target.slice)
            self.locate(target)
            self._assign_item(container, key, value)
        elif isinstance(target, (ast.Tuple, ast.List)):
            for element, part in unpacked(target, value):
                self._assign(element, part)
        else:
            self.refuse(target)

    def _cell_of(self, name: str, is_for_number: bool) -> Cell:
        """TIRx needs no `nonlocal` to store to a variable of the enclosing code."""
        if self.source.is_tirx and is_for_number and name not in self.names.cells:
            cell = self.names.find(name)
            if cell and (
                cell.is_assigned or isinstance(cell.value, Scalar) or _is_one_element(cell.value)
            ):
                self.names.share(name)
        return self.names.own(name)

    def _assign_name(self, cell: Cell, value: Any) -> None:
        if not _is_plain_number(value):
            cell.is_assigned = False
            if not (isinstance(value, Elements) and self.flow.write_in_place(cell, value)):
                self.flow.write(cell, self._let(cell.name, value))
            return None
        if isinstance(cell.value, Scalar) or _is_one_element(cell.value):
            old = self.flow.read(cell)  # which a loop may have rebound
            if isinstance(old, Scalar | Buffer):
                return self._store(cell.name, old, value)
        if not self.build.ir.on_device:
            return self.flow.write(cell, self._let(cell.name, value))

        if cell.is_assigned and cell.followed is cell.value:
            self._keep_in_place(cell, [value])
        if self.flow.lessons.values and cell.key in self.flow.lessons.values:
            cell.is_assigned = False
            return self.flow.write(cell, _Widening(cell.name, cell.key, value))
        cell.is_assigned = True
        value = self._typed(cell, value)
        if not self.flow.write_in_place(cell, value):
            self.flow.write(cell, self._let(cell.name, value))

    def _typed(self, cell: Cell, value: Any) -> Any:
        if isinstance(value, Expr):
            return cast(value, at_least(32, value.dtype)) if cell.began_as_literal else value
        cell.began_as_literal |= cell.value is UNBOUND
        # TIRx gives a named literal its own type, whatever is beside it.
        return Expr(_compiler.literal(node(value), None)) if self.source.is_tirx else value

    def _store(self, name: str, variable: Scalar | Buffer, value: Any) -> None:
        if isinstance(variable, Scalar):
            variable.assign(value)
        elif self.source.is_tirx:
            variable[0] = value
        else:
            raise CompileError(
                f"{name} is a buffer, and this would only rebind its name",
                fix=f"to store, write `{name}[0]`; otherwise give the number another name",
            )

    def _assign_attribute(self, owner: object, name: str, value: Any) -> None:
        if not _is_plain_number(value):
            return self._set_attribute(owner, name, self._let(name, value))
        old = getattr(owner, name, None)
        if isinstance(old, Scalar) or _is_one_element(old):
            return self._store(name, old, value)  # type: ignore[arg-type]
        first = self.build.attribute_sites.get((id(owner), name))
        if first and is_outside(owner) and self.flow.lessons.learn(first[1], [value]):
            return setattr(owner, name, value)  # the next reading makes it a variable
        if not self.build.ir.on_device:
            return self._set_attribute(owner, name, self._let(name, value))
        key = first[1] if first else (tuple(self.build.ir.location.frames), name)
        self.build.attribute_sites[id(owner), name] = owner, key
        is_variable = key in self.flow.lessons.values
        held = _Widening(name, key, value) if is_variable else self._let(name, value)
        self._set_attribute(owner, name, held)

    def _set_attribute(self, owner: object, name: str, value: Any) -> None:
        if is_outside(owner) and (hasattr(owner, name) or not self.source.is_tirx):
            refuse_change(f"the attribute {name}")
        setattr(owner, name, value)

    def _assign_item(self, container: Any, key: Any, value: Any) -> None:
        if isinstance(container, Region):
            container[key] = value
            return
        if isinstance(container, (list, dict)):
            old = container.get(key) if isinstance(container, dict) else container[key]
            if isinstance(old, Scalar) and is_numeric(value):
                return old.assign(value)
            if is_outside(container):
                refuse_change(f"an item of a {type(container).__name__}")
        call_watched(operator.setitem, container, key, value)

    def _let(self, name: str, value: Any) -> Any:
        if not isinstance(value, Expr) or isinstance(value, Named | Live):
            return value
        return Expr(self.build.ir.let(name, value._node))

    def _AugAssign(self, syntax: ast.AugAssign) -> None:
        target = syntax.target
        if isinstance(target, ast.Name):
            cell = self._cell_of(target.id, True)
            was_read = cell.is_read
            value = self._updated(self.evaluate(target), syntax)
            cell.is_read = was_read
            self._assign_name(cell, value)
            return self._note_stores([target.id], syntax)
        assert isinstance(target, ast.Attribute | ast.Subscript)
        owner = self.reach(target.value)
        if isinstance(target, ast.Attribute):
            value = self._updated(now(getattr(owner, target.attr)), syntax)
            return self._assign_attribute(owner, target.attr, value)
        key = self.evaluate(target.slice)
        self._assign_item(owner, key, self._updated(now(owner[key]), syntax))

    def _updated(self, old: Any, syntax: ast.AugAssign) -> Any:
        other = self.evaluate(syntax.value)
        self.locate(syntax)
        combine = OPERATORS[type(syntax.op)]
        if _is_one_element(old) and is_numeric(other):
            return combine(old[0], other)
        if is_numeric(old):
            return combine(old, self.beside(old, other))
        return call_watched(getattr(operator, f"i{combine.__name__.rstrip('_')}"), old, other)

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
            return self._let(name, cast(value, kind.dtype) if kind.dtype else now(value))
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
            require_whole(name, kind, node(value))
            return self._let(name, Expr(_compiler.cast(node(value), kind)))
        scalar = Scalar(name, kind)
        if value is not UNBOUND:
            scalar.assign(value)
        return scalar
