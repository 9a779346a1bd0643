"""`T.ptx` and `T.cuda`, made from the compiler's table of instructions."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import nullcontext
from functools import partial
from typing import TYPE_CHECKING, Any

from warpwright import _compiler
from warpwright._base.errors import CompileError
from warpwright._base.files import without_byte_order_mark
from warpwright._frontend.buffers import argument
from warpwright._frontend.build import current
from warpwright._frontend.flow import when
from warpwright._frontend.values import (
    Elements,
    Expr,
    Named,
    Value,
    cast,
    is_pointer,
    node,
    type_name,
)
from warpwright.lang import _cuda_source

if TYPE_CHECKING:
    from warpwright.lang._namespaces import Cuda, Ptx

# These work on each element of a tile value. Any other instruction takes a tile's registers.
_OF_NUMBERS = frozenset(_compiler.pure_instructions())


class Namespace:
    """A name such as `T.ptx.mbarrier.arrive`: an instruction, a group of them, or both."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._is_instruction = False

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"{self!r} has nothing called {name}", name=name, obj=self)

    def __call__(self, *args: object, pred: Value | None = None, **kwargs: object) -> Any:
        """Emits the instruction; with `pred`, only where that holds."""
        if not self._is_instruction:
            members = ", ".join(name for name in vars(self) if name[0] != "_")
            raise CompileError(f"{self!r} is a group of instructions", fix=f"choose from {members}")
        if self._path in _OF_NUMBERS and (tile := _first_tile(args)) is not None:
            return tile._mapped(lambda *numbers: self(*numbers, pred=None, **kwargs), args)
        build = current()
        named = {name: argument(value) for name, value in kwargs.items()}
        with nullcontext() if pred is None else when(pred):
            result = build.ir.call(self._path, list(map(argument, args)), named, build.name_hint)
        if result is not None and pred is not None:
            raise CompileError(f"{self!r} has a result, so it takes no pred=", fix="use `if`")
        return None if result is None else Expr(result)

    def __repr__(self) -> str:
        return f"T.{self._path}"


def _first_tile(args: Sequence[object]) -> Elements | None:
    return next((each for each in args if isinstance(each, Elements)), None)


def _inline(template: str, *args: Any, return_type: object = None, volatile: bool = False) -> Any:
    """Any PTX. The results are numbered from `%0`, and the arguments follow, singly or as one list.

    With a tuple for `return_type`, it gives a tuple. Unless it is `volatile` or takes a pointer,
    PTX with a result may be moved, merged or dropped.
    """
    if len(args) == 1 and isinstance(args[0], list | tuple):
        args = tuple(args[0])
    if (tile := _first_tile(args)) is not None:
        on_numbers = partial(_inline, template, return_type=return_type, volatile=volatile)
        return tile._mapped(on_numbers, args)
    if isinstance(template, str):
        template = without_byte_order_mark(template)
    if not isinstance(return_type, list | tuple):
        name = None if return_type is None else type_name(return_type)
        return _table_inline(template, args, name, volatile)
    names = [type_name(each) for each in return_type]
    lanes = _table_inline(template, args, ", ".join(names) or None, volatile)
    if len(names) == 1:
        return (lanes,)
    return tuple(_from_bits(lanes[i], name) for i, name in enumerate(names))


def _from_bits(lane: Expr, dtype: str) -> Any:
    """The compiler gives several results as one vector, with each in the low bits of a lane."""
    if dtype == "bool":
        return lane != 0
    bits = cast(lane, f"uint{min(_compiler.bits_of(dtype), 64)}")
    return Expr(_compiler.reinterpret(bits._node, dtype))


def _func_call(name: str, *args: Value, source_code: str, return_type: object = "void") -> Any:
    """Calls the CUDA C++ function `name`, which `source_code` defines.

    Unless the function only wraps one `asm` statement, this needs NVRTC.
    """
    if not (isinstance(name, str) and name.isidentifier() and isinstance(source_code, str)):
        raise CompileError("func_call takes a function's name, and its source_code as text")
    if "\0" in source_code:
        raise CompileError("source_code contains a NUL character")
    source_code = without_byte_order_mark(source_code)
    wanted = None if return_type == "void" else type_name(return_type)
    values = [Expr(_compiler.literal(node(each), None)) for each in args]
    dtypes = [_cuda_source.POINTER if is_pointer(each) else each.dtype for each in values]
    template = _cuda_source.wrapped_asm(name, source_code, len(args))
    template = template or _cuda_source.compiled(name, source_code, dtypes, wanted)
    if wanted and not template.result:
        raise CompileError(f"{name} returns nothing, but return_type is {wanted}")
    result = _inline(
        template.text,
        *(_c_argument(values[position], dtype) for position, dtype in template.operands),
        return_type=template.result and _register_type(template.result),
        volatile=template.is_volatile or any(map(is_pointer, values)),
    )
    return cast(result, wanted) if wanted else None


def _register_type(dtype: str) -> str:
    return {"bool": "uint16", "uint8": "uint16", "int8": "int16"}.get(dtype, dtype)


def _c_argument(value: Expr, dtype: str) -> Any:
    if dtype != _cuda_source.POINTER:
        return cast(value, _register_type(dtype))
    if not is_pointer(value):
        raise CompileError(f"{value} is passed for a pointer", fix="pass buffer.ptr_to([...])")
    # The unused operand shows the compiler that the memory may be read and written.
    address = Expr(_compiler.reinterpret(value._node, "uint64"))
    space = value.dtype.removesuffix(" pointer")
    to_generic = "mov" if space == "local" else f"cvta.{space}"  # a local pointer is generic
    return _inline(f"{to_generic}.u64 %0, %1;", address, value, return_type="uint64")


def printf(format: str, *values: Value) -> None:
    """Prints as C's printf does, once for each thread that reaches it."""
    cuda.printf(format, values)


def _thread_rank() -> Expr:
    """The thread's linear index within its CTA."""
    return Named(_compiler.thread_rank())


def _cluster_rank() -> Expr:
    """The CTA's linear index within its cluster."""
    return Named(_compiler.cluster_rank())


def _trap_when_assert_failed(condition: Value) -> None:
    """Stops the kernel unless `condition` holds."""
    current().ir.check(node(condition), "")


def _namespaces() -> dict[str, Any]:
    roots: dict[str, Any] = {}
    for name, signature, doc, _ in _compiler.instructions():
        members, parts = roots, name.split(".")
        for depth, part in enumerate(parts, 1):
            namespace = members.setdefault(part, Namespace(".".join(parts[:depth])))
            members = vars(namespace)
        namespace._is_instruction = True
        namespace.__doc__ = f"T.{name}{signature}\n\n{doc}"
    return roots


_roots = _namespaces()
_table_inline = _roots["ptx"].inline
vars(_roots["ptx"]).update(inline=_inline)
vars(_roots["cuda"]).update(
    cluster_rank=_cluster_rank,
    func_call=_func_call,
    thread_rank=_thread_rank,
    trap_when_assert_failed=_trap_when_assert_failed,
)
ptx: Ptx = _roots["ptx"]
cuda: Cuda = _roots["cuda"]
