"""Evaluates a kernel's expressions: to Python values where it can, and otherwise to IR."""

from __future__ import annotations

import ast
import operator
from collections.abc import Callable, Iterator, Sequence
from functools import partial, reduce
from typing import Any, ClassVar, NoReturn

from warpwright import _compiler
from warpwright._base.errors import CompileError, Frame
from warpwright._frontend.build import current
from warpwright._frontend.names import Names, did_you_mean
from warpwright._frontend.source import Source
from warpwright._frontend.values import Expr, Scalar, apply, cast, frozen, is_numeric, node

OPERATORS: dict[type[ast.AST], Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
    ast.MatMult: operator.matmul,
    ast.LShift: operator.lshift,
    ast.RShift: operator.rshift,
    ast.BitAnd: operator.and_,
    ast.BitOr: operator.or_,
    ast.BitXor: operator.xor,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
    ast.Invert: operator.invert,
    ast.Not: lambda value: apply("not", value) if isinstance(value, Expr) else not value,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Is: operator.is_,
    ast.IsNot: operator.is_not,
    ast.In: lambda item, items: _contains(items, item),
    ast.NotIn: lambda item, items: OPERATORS[ast.Not](_contains(items, item)),
}


_LEAVES = ast.Name, ast.Constant  # which can have no effects


def _folded(spelling: str, *values: Any) -> Any:
    return reduce(partial(apply, spelling), values)


def _converted(kinds: str, otherwise: str, value: Expr) -> Expr:
    return value if kinds in value.dtype else cast(value, otherwise)


# What Python's own functions mean when they are given run-time values. A callee may have no hash.
_BUILTINS: dict[int, Callable[..., Any]] = {
    id(min): partial(_folded, "min"),
    id(max): partial(_folded, "max"),
    id(int): partial(_converted, "int", "int32"),
    id(float): partial(_converted, "float64", "float32"),
    id(bool): partial(_converted, "bool", "bool"),
}


def _contains(items: Any, item: object) -> Any:
    if not isinstance(item, Expr):
        return item in items
    return _folded("or", False, *(item == each for each in items))


class Substituting:
    """A function whose arguments are evaluated again at each use."""


def _is_copied(callee: object, argument: object) -> bool:
    """Whether it is taken by value. Plain Python may keep a variable, to assign it later."""
    callee = callee.func if isinstance(callee, partial) else callee
    if not isinstance(argument, Expr) or isinstance(callee, Substituting):
        return False
    return not isinstance(argument, Scalar) or str(getattr(callee, "__module__", "")).startswith(
        ("warpwright.lang", "builtins")
    )


class Evaluator:
    """The expressions of one call of a kernel or an inline function."""

    # Each kind of syntax has the method of its name, as `_BinOp`.
    _methods: ClassVar[dict[type, Callable[[Any, Any], Any]]]

    def __init_subclass__(cls) -> None:
        kinds = (*ast.expr.__subclasses__(), *ast.stmt.__subclasses__())
        cls._methods = {kind: getattr(cls, f"_{kind.__name__}", cls.refuse) for kind in kinds}

    def __init__(
        self, source: Source, function: str, names: Names, caller: _compiler.Location | None
    ) -> None:
        self.build = current()
        self.source = source
        self.names = names
        self._call = _compiler.Activation(source.file, function, caller)
        self._only_place = caller if source.is_library else None

    def locate(self, syntax: ast.stmt | ast.expr | ast.arg) -> None:
        if self._only_place:
            self.build.ir.location = self._only_place
        else:
            line, column = self.source.place(syntax)
            self.build.ir.locate(self._call, line, column)

    def _frames(self, syntax: ast.stmt | ast.expr | ast.arg) -> tuple[Frame, ...]:
        return tuple((self._only_place or self._call.at(*self.source.place(syntax))).frames)

    def blame(self, error: Exception, syntax: ast.stmt | ast.expr | ast.arg) -> NoReturn:
        """Raises `error` as a CompileError, at `syntax` unless it has a place already."""
        if isinstance(error, CompileError):
            error.frames = error.frames or self._frames(syntax)
            raise error
        if isinstance(error, RecursionError):
            cause, fix = "this is nested too deeply", "assign its parts to variables"
        elif isinstance(error, AttributeError) and error.name:
            cause, fix = str(error), did_you_mean(error.name, dir(error.obj))
        elif isinstance(error, TypeError) and "incompatible " in str(error):
            # pybind11 would list the C++ signatures.
            cause = "an argument here has the wrong type, or is too large"
            fix = "extents, counts and alignments are compile-time integers, and names are strings"
        else:
            cause, fix = f"{type(error).__name__}: {error}", ""
        raise CompileError(cause, fix=fix, frames=self._frames(syntax)) from error

    def evaluate(self, syntax: ast.expr) -> Any:
        try:
            if type(syntax) is ast.Name:  # as nearly half are
                return self.names[syntax.id]
            return self._methods[type(syntax)](self, syntax)
        except Exception as error:
            self.blame(error, syntax)

    def refuse(self, syntax: ast.AST) -> NoReturn:
        text = ast.unparse(syntax).splitlines()[0]
        raise CompileError(
            f"`{text:.40}` has no meaning in a kernel",
            fix="do it in a plain Python function, which a kernel can call at compile time",
        )

    def condition(self, syntax: ast.expr) -> Expr | bool:
        value = self.evaluate(syntax)
        if isinstance(value, Expr):
            return value
        if is_numeric(value) and not isinstance(node(value), bool):
            failure = CompileError(
                f"this condition is the compile-time number {value}",
                fix="compare it with something, such as `!= 0`",
            )
            self.blame(failure, syntax)
        return bool(value)

    def captured(self, work: Callable[[], Any]) -> tuple[Any, _compiler.Block]:
        """What `work` gives, with the statements that it builds set aside."""
        self.build.ir.open()
        value = work()
        return value, self.build.ir.close()

    def after(self, earlier: Any, syntax: ast.expr) -> tuple[Any, Any]:
        """Evaluates `syntax`, and keeps `earlier` from seeing the effects of that."""
        if not isinstance(earlier, Expr) or isinstance(syntax, _LEAVES):
            return earlier, self.evaluate(syntax)
        value, effects = self.captured(lambda: self.evaluate(syntax))
        if effects:
            earlier = frozen(earlier)
            self.build.ir.splice(effects)
        return earlier, value

    def in_order(
        self,
        parts: Sequence[ast.expr],
        is_copied: Callable[[Any], bool],
        names: Iterator[str] | None = None,
    ) -> list[Any]:
        """As `after`, for a list: no value that `is_copied` sees the effects of later parts."""
        values: list[Any] = []
        for part in parts:
            if names is not None:
                self.build.name_hint = next(names, "")
            if not values or isinstance(part, _LEAVES) or not any(map(is_copied, values)):
                values.append(self.evaluate(part))
                continue
            value, effects = self.captured(partial(self.evaluate, part))
            if effects:
                values = [frozen(each) if is_copied(each) else each for each in values]
                self.build.ir.splice(effects)
            values.append(value)
        return values

    def _choose(self, test: Expr, then: Callable[[], Any], otherwise: Callable[[], Any]) -> Expr:
        """A run-time choice that evaluates only the arm that it takes."""
        arms = [self.captured(then), self.captured(otherwise)]
        chosen = apply("if_then_else", test, arms[0][0], arms[1][0])
        if not any(effects for _, effects in arms):
            return chosen
        result = Scalar("chosen", chosen.dtype)
        blocks = []
        for value, effects in arms:
            self.build.ir.open()
            self.build.ir.splice(effects)
            result.assign(value)
            blocks.append(self.build.ir.close())
        self.build.ir.branch(node(test), blocks[0], blocks[1])
        return Expr(result._node)

    def _short_circuit(self, spelling: str, left: Any, right: Callable[[], Any]) -> Any:
        if not isinstance(left, Expr):
            return right() if bool(left) == (spelling == "and") else left
        value, effects = self.captured(right)
        if not effects and left.dtype == _compiler.literal(node(value), None).dtype == "bool":
            return apply(spelling, left, value)

        def rest() -> Any:
            self.build.ir.splice(effects)
            return value

        # As in Python, the result is the operand that decided it.
        arms = (rest, lambda: left) if spelling == "and" else (lambda: left, rest)
        return self._choose(left, *arms)

    def _Constant(self, syntax: ast.Constant) -> Any:
        return syntax.value

    def _Attribute(self, syntax: ast.Attribute) -> Any:
        return getattr(self.evaluate(syntax.value), syntax.attr)

    def _Subscript(self, syntax: ast.Subscript) -> Any:
        container, key = self.evaluate(syntax.value), self.evaluate(syntax.slice)
        self.locate(syntax)
        return container[key]

    def _Slice(self, syntax: ast.Slice) -> slice:
        parts = (syntax.lower, syntax.upper, syntax.step)
        return slice(*[part and self.evaluate(part) for part in parts])

    def _UnaryOp(self, syntax: ast.UnaryOp) -> Any:
        return OPERATORS[type(syntax.op)](self.evaluate(syntax.operand))

    def _BinOp(self, syntax: ast.BinOp) -> Any:
        return OPERATORS[type(syntax.op)](*self.after(self.evaluate(syntax.left), syntax.right))

    def _BoolOp(self, syntax: ast.BoolOp) -> Any:
        spelling = "and" if isinstance(syntax.op, ast.And) else "or"
        value = self.evaluate(syntax.values[0])
        for operand in syntax.values[1:]:
            value = self._short_circuit(spelling, value, lambda x=operand: self.evaluate(x))  # type: ignore[misc]
        return value

    def _Compare(self, syntax: ast.Compare) -> Any:
        def from_link(position: int, left: Any) -> Any:
            left, right = self.after(left, syntax.comparators[position])
            holds = OPERATORS[type(syntax.ops[position])](left, right)
            if position + 1 == len(syntax.ops):
                return holds
            return self._short_circuit("and", holds, lambda: from_link(position + 1, right))

        return from_link(0, self.evaluate(syntax.left))

    def _IfExp(self, syntax: ast.IfExp) -> Any:
        test = self.condition(syntax.test)
        if isinstance(test, bool):
            return self.evaluate(syntax.body if test else syntax.orelse)
        arms = (lambda: self.evaluate(syntax.body), lambda: self.evaluate(syntax.orelse))
        return self._choose(test, *arms)

    def items(self, elements: Sequence[ast.expr]) -> list[Any]:
        values: list[Any] = []
        for element in elements:
            if isinstance(element, ast.Starred):
                values += self.evaluate(element.value)
            else:
                values.append(self.evaluate(element))
        return values

    def _Tuple(self, syntax: ast.Tuple) -> tuple[Any, ...]:
        return tuple(self.items(syntax.elts))

    def _List(self, syntax: ast.List) -> list[Any]:
        return self.items(syntax.elts)

    def _Dict(self, syntax: ast.Dict) -> dict[Any, Any]:
        result: dict[Any, Any] = {}
        for key, value in zip(syntax.keys, syntax.values, strict=True):
            result |= {self.evaluate(key): self.evaluate(value)} if key else self.evaluate(value)
        return result

    def _JoinedStr(self, syntax: ast.JoinedStr) -> str:
        return "".join(self.items(syntax.values))

    def _FormattedValue(self, syntax: ast.FormattedValue) -> str:
        conversion = "" if syntax.conversion < 0 else f"!{syntax.conversion:c}"
        spec = self.evaluate(syntax.format_spec) if syntax.format_spec else ""
        return f"{{0{conversion}:{{1}}}}".format(self.evaluate(syntax.value), spec)

    def _ListComp(self, syntax: ast.ListComp | ast.GeneratorExp) -> list[Any]:
        def rounds(clauses: Sequence[ast.comprehension]) -> Iterator[None]:
            if not clauses:
                yield
                return
            for value in self.evaluate(clauses[0].iter):
                self.build.step()
                self.name_target(clauses[0].target, value)
                if all(self.evaluate(test) for test in clauses[0].ifs):
                    yield from rounds(clauses[1:])

        outer, self.names = self.names, self.names.inner()
        values: list[Any] = []
        for _ in rounds(syntax.generators):
            with self.build.naming(f"{self.build.name('item')}[{len(values)}]"):
                values.append(self.evaluate(syntax.elt))
        self.names = outer
        return values

    def _GeneratorExp(self, syntax: ast.GeneratorExp) -> Iterator[Any]:
        return iter(self._ListComp(syntax))

    def name_target(self, target: ast.expr, value: Any) -> None:
        """Binds the names of a `for`, `with` or comprehension target to `value` as it is."""
        if isinstance(target, ast.Name):
            self.names.bind(target.id, value)
        elif isinstance(target, (ast.Tuple, ast.List)):
            for element, part in unpacked(target, value):
                self.name_target(element, part)
        else:
            self.refuse(target)

    def _Call(self, syntax: ast.Call) -> Any:
        return self.call(self.evaluate(syntax.func), syntax)

    def call(self, callee: Any, syntax: ast.Call) -> Any:
        is_copied = partial(_is_copied, callee)
        if syntax.keywords or ast.Starred in map(type, syntax.args):
            arguments, keywords = self._spread(syntax, is_copied)
        else:
            arguments, keywords = self.in_order(syntax.args, is_copied), {}
        self.locate(syntax)
        if id(callee) in _BUILTINS and any(isinstance(each, Expr) for each in arguments):
            callee = _BUILTINS[id(callee)]
        return callee(*arguments, **keywords)

    def _spread(
        self, syntax: ast.Call, is_copied: Callable[[Any], bool]
    ) -> tuple[list[Any], dict[str, Any]]:
        given = [each.value if isinstance(each, ast.Starred) else each for each in syntax.args]
        values = self.in_order(given + [each.value for each in syntax.keywords], is_copied)
        arguments: list[Any] = []
        keywords: dict[str, Any] = {}
        for each, value in zip(syntax.args + syntax.keywords, values, strict=True):
            if isinstance(each, ast.keyword):
                keywords |= {each.arg: value} if each.arg else value
            else:
                arguments += value if isinstance(each, ast.Starred) else [value]
        return arguments, keywords


def unpacked(target: ast.Tuple | ast.List, value: Any) -> list[tuple[ast.expr, Any]]:
    parts = list(value)
    if len(parts) != len(target.elts):
        raise CompileError(f"this unpacks {len(parts)} values into {len(target.elts)} targets")
    return list(zip(target.elts, parts, strict=True))
