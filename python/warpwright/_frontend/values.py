"""Run-time values as Python objects, whose operators build expressions."""

from __future__ import annotations

import numbers
from collections.abc import Callable, Iterable, Sequence
from functools import partial, wraps
from operator import index
from typing import Any, ClassVar, NoReturn, TypeAlias, TypeVar, overload

from warpwright import _compiler
from warpwright._base.dtypes import dtype_name
from warpwright._base.errors import CompileError
from warpwright._frontend.build import current

Value: TypeAlias = "Expr | int | float | bool"
Node: TypeAlias = _compiler.Expr | int | float | bool
_Function = TypeVar("_Function", bound=Callable[..., Any])


def _operator(spelling: str, *, swapped: bool = False) -> Callable[[Expr, Value], Expr]:
    def method(self: Expr, other: Value) -> Expr:
        if not is_numeric(other):
            return NotImplemented  # type: ignore[no-any-return]
        operands = (node(other), self._node) if swapped else (self._node, node(other))
        return Expr(_compiler.apply(spelling, operands))

    return method


def _operators(spelling: str) -> tuple[Callable[[Expr, Value], Expr], ...]:
    return _operator(spelling), _operator(spelling, swapped=True)


class Expr:
    """A value that is known only when the kernel runs."""

    __slots__ = ("_formula", "_when")
    __array_ufunc__ = None  # so that `np.int32(2) * x` comes here
    # T.pow, which is written in the language and so puts itself here.
    _power: ClassVar[Callable[[Value, Value], Expr]]

    def __init__(self, node: _compiler.Expr) -> None:
        self._formula = node
        self._when = current().ir.present() if node.reads_memory else None

    @property
    def _node(self) -> _compiler.Expr:
        """Its value when it was made, whatever has been stored since."""
        return self._formula if self._when is None else self._when.value_of(self._formula)

    @property
    def dtype(self) -> str:
        return self._formula.dtype

    __add__, __radd__ = _operators("+")
    __sub__, __rsub__ = _operators("-")
    __mul__, __rmul__ = _operators("*")
    __truediv__, __rtruediv__ = _operators("/")
    __floordiv__, __rfloordiv__ = _operators("//")
    __mod__, __rmod__ = _operators("%")
    __and__, __rand__ = _operators("&")
    __or__, __ror__ = _operators("|")
    __xor__, __rxor__ = _operators("^")
    __lshift__, __rlshift__ = _operators("<<")
    __rshift__, __rrshift__ = _operators(">>")
    __lt__, __gt__ = _operators("<")
    __le__, __ge__ = _operators("<=")
    __eq__ = _operator("==")  # type: ignore[assignment]
    __ne__ = _operator("!=")  # type: ignore[assignment]
    __hash__ = None  # type: ignore[assignment]  # a dict would never find one

    def __pow__(self, exponent: Value) -> Expr:
        return Expr._power(self, exponent)

    def __rpow__(self, base: Value) -> Expr:
        return Expr._power(base, self)

    def __divmod__(self, other: Value) -> tuple[Expr, Expr]:
        return self // other, self % other

    def __rdivmod__(self, other: Value) -> tuple[Expr, Expr]:
        return other // self, other % self

    def __neg__(self) -> Expr:
        return apply("-", self)

    def __pos__(self) -> Expr:
        return self

    def __invert__(self) -> Expr:
        return apply("~", self)

    def __abs__(self) -> Expr:
        return apply("abs", self)

    def __getitem__(self, lane: int) -> Expr:
        """A lane of a vector."""
        if not isinstance(lane, numbers.Integral | Expr):
            raise CompileError(f"{self} is a {self.dtype}, not a buffer: [{lane!r}] names no lane")
        return Expr(_compiler.extract(self._node, index(lane)))

    def __iter__(self) -> NoReturn:
        raise CompileError(f"{self} is one value, so it cannot be unpacked or iterated")

    def __index__(self) -> int:
        if (known := self._formula.constant) is not None:
            return int(known)
        raise CompileError(
            f"{self} is known only at run time, but a compile-time integer is needed",
            fix="compute it from literals and constexprs, and change it in no run-time block",
        )

    def __bool__(self) -> bool:
        if self._node.constant is not None:
            return bool(self._node.constant)
        raise CompileError(
            f"plain Python is asking whether {self} is true, which is known only at run time",
            fix="mark the function that branches on it with @T.inline",
        )

    def __repr__(self) -> str:
        return repr(self._formula)


class Named(Expr):
    """A value that is cheaper to work out again than to keep: a scope id, or a size."""

    __slots__ = ()


class Live(Expr):
    """An expression that reads memory again at each use, as T.meta_var's does."""

    __slots__ = ()

    def __init__(self, node: _compiler.Expr) -> None:
        self._formula, self._when = node, None

    def now(self) -> Expr:
        return Expr(self._formula)


class Scalar(Live):
    """A mutable variable of each thread's own."""

    __slots__ = ("_buffer", "_made_at")

    def __init__(self, name: str, dtype: str) -> None:
        buffer = _compiler.Buffer.scalar(name, dtype)
        current().ir.allocate(buffer)
        self._lie_in(buffer)

    @classmethod
    def holding(cls, name: str, value: Value) -> Scalar:
        scalar = cls(name, _compiler.literal(node(value), None).dtype)
        scalar.assign(value)
        return scalar

    @classmethod
    def within(cls, buffer: _compiler.Buffer) -> Scalar:
        """The one element of a buffer that has been allocated."""
        scalar = cls.__new__(cls)
        scalar._lie_in(buffer)
        return scalar

    def _lie_in(self, buffer: _compiler.Buffer) -> None:
        build = current()
        self._buffer, self._made_at = buffer, build.steps
        super().__init__(build.ir.load(buffer, (0,), None))

    def assign(self, value: Value) -> None:
        store(self._buffer, (0,), value)

    def now(self) -> Expr:
        value = Reading(self._formula)
        value.variable = self
        return value


class Reading(Expr):
    """A variable's value at one time."""

    __slots__ = ("variable",)
    variable: Scalar


class Elements:
    """Many numbers, to each of which a function of numbers can be applied."""

    __slots__ = ()

    @classmethod
    def _mapped(cls, function: Callable[..., Any], operands: Sequence[Any]) -> Any:
        raise NotImplementedError

    def astype(self, dtype: object) -> Any:
        raise NotImplementedError


def lifted(function: _Function) -> _Function:
    """Lets a function of numbers take tiles too."""

    @wraps(function)
    def on_tiles_too(*operands: Any, **options: Any) -> Any:
        for each in operands:
            if isinstance(each, Elements):
                return each._mapped(partial(function, **options), operands)
        return function(*operands, **options)

    return on_tiles_too  # type: ignore[return-value]


class DType(str):
    """A type of the language, such as `T.float32`: an annotation, and a conversion."""

    __slots__ = ()

    def __call__(self, value: Value | str | None = None) -> Expr:
        """Converts `value`. Without one, declares a size for T.match_buffer."""
        if value is None:
            build = current()
            return Named(build.ir.size(build.name("size"), self))
        return cast(float(value) if isinstance(value, str) else value, self)

    def __getitem__(self, shape: Any) -> ArrayType:  # type: ignore[override]
        return ArrayType(self, shape if isinstance(shape, tuple) else (shape,))


class ArrayType:
    """The annotation `T.float32[4]`, which declares a local array."""

    def __init__(self, dtype: str, shape: tuple[Any, ...]) -> None:
        self.dtype = dtype
        self.shape = shape


def type_name(dtype: object) -> str:
    """The name of a scalar, vector or pointer type, however it is given."""
    return str(dtype) if isinstance(dtype, str) else dtype_name(dtype)


def is_numeric(value: object) -> bool:
    if isinstance(value, (Expr, int, float)):
        return True
    # Asking an abstract class about a new type is slow.
    return hasattr(type(value), "__float__") and (
        isinstance(value, numbers.Real) or _is_numpy_bool(value)
    )


def is_pointer(value: object) -> bool:
    return isinstance(value, Expr) and value.dtype.endswith("pointer")


def _is_numpy_bool(value: object) -> bool:
    return type(value).__module__ == "numpy" and type(value).__name__ in ("bool", "bool_")


def node(value: object) -> Node:
    """A value as the compiler takes it. Literals stay Python's, until their type is known."""
    if isinstance(value, (int, float)):
        return value
    if isinstance(value, Expr):
        return value._node
    if _is_numpy_bool(value):
        return bool(value)
    if isinstance(value, numbers.Real):
        return int(value) if isinstance(value, numbers.Integral) else float(value)
    if isinstance(value, Elements):
        raise CompileError(
            f"a number is needed here, but this is {value}",
            fix="reduce it with .sum() or .max(), or write it to memory with Tx.cta.store",
        )
    raise CompileError(
        f"a number is needed here, but this is {describe(value)}",
        fix="index it down to one element" if hasattr(value, "shape") else "",
    )


def nodes(values: Iterable[object]) -> tuple[Node, ...]:
    return tuple([each if type(each) is int else node(each) for each in values])


def describe(value: object) -> str:
    is_plain = value is None or isinstance(value, Elements)
    return repr(value) if is_plain else f"the {type(value).__name__} {value!r:.60}"


def settled(expr: _compiler.Expr) -> Any:
    """An int32 constant as a Python int, and anything else as a named value."""
    known = expr.constant
    return known if known is not None and expr.dtype == "int32" else Named(expr)


def apply(spelling: str, *operands: object) -> Expr:
    return Expr(_compiler.apply(spelling, nodes(operands)))


@overload
def cast(value: Value, dtype: object) -> Expr: ...
@overload
def cast(value: Elements, dtype: object) -> Any: ...
def cast(value: Value | Elements, dtype: object) -> Any:
    """Converts a value: floats round to the nearest, and to integers toward zero."""
    if isinstance(value, Elements):
        return value.astype(dtype)
    return Expr(_compiler.cast(node(value), type_name(dtype)))


def frozen(value: Any, name: str = "value") -> Any:
    """`value` as it is now, whatever is later stored to the variables that it reads."""
    if isinstance(value, Expr) and value._formula.reads_memory:
        return Expr(current().ir.let(name, value._node))
    return value


def now(value: Any) -> Any:
    """The present value of a variable. Anything else is a value already."""
    return value.now() if isinstance(value, Live) else value


def parts_of(whole: Any) -> tuple[Any, ...]:
    """Of a tuple or a slice."""
    return (whole.start, whole.stop, whole.step) if isinstance(whole, slice) else whole


def with_parts(model: Any, parts: Iterable[Any]) -> Any:
    """A tuple or a slice of the same class as `model`."""
    return slice(*parts) if isinstance(model, slice) else tuple.__new__(type(model), parts)


def store(buffer: _compiler.Buffer, indices: Iterable[object], value: object) -> None:
    stored = node(value)
    require_whole(buffer.name, buffer.dtype, stored)
    current().ir.store(buffer, nodes(indices), stored)


def require_whole(name: str, dtype: str, value: Node) -> None:
    """Refuses a fraction for what holds integers. TIRx converts, and its programs rely on it."""
    has_fraction = "float" in value.dtype if isinstance(value, _compiler.Expr) else value % 1 != 0
    if has_fraction and "float" not in dtype:
        cause = f"{name} holds {dtype}, so this assignment would drop the fraction"
        fix = f"convert with T.{dtype}(...), or declare {name} as a float"
        if not current().is_tirx:
            raise CompileError(cause, fix=fix)
        current().ir.warn(cause, fix)
