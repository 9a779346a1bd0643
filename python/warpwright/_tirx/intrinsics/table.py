"""Lays TIRx's functions over the language's `T.ptx` and `T.cuda`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

from warpwright import lang
from warpwright._base.errors import CompileError
from warpwright._tirx.absent import lacking
from warpwright.lang._instructions import Namespace

_Function = TypeVar("_Function", bound=Callable[..., Any])

_SPELLINGS: dict[str, Callable[..., Any]] = {}


def spelled(*paths: str) -> Callable[[_Function], _Function]:
    """Makes a function `T.<path>` under `tvm`."""

    def register(function: _Function) -> _Function:
        _SPELLINGS.update(dict.fromkeys(paths, function))
        return function

    return register


class _Group:
    """A name such as `T.ptx.fence`, which holds others and may be a function too."""

    def __init__(self, path: str, function: Callable[..., Any] | None) -> None:
        self._path, self._function = path, function

    def __call__(self, *args: Any, **options: Any) -> Any:
        if self._function is None:
            members = ", ".join(name for name in vars(self) if name[0] != "_")
            raise CompileError(
                f"T.{self._path} is a group of instructions", fix=f"choose from {members}"
            )
        return self._function(*args, **options)

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(lacking(f"T.{self._path}.{name}"), name=name, obj=self)


def namespace(path: str, own: Any = None) -> Any:
    """`T.<path>`, in which what TIRx does not spell otherwise is the language's `own`."""
    own = own or getattr(lang, path, None)
    inner = vars(own) if isinstance(own, Namespace) else {}
    spellings = [
        each.removeprefix(f"{path}.") for each in _SPELLINGS if each.startswith(f"{path}.")
    ]
    members = {each.partition(".")[0] for each in spellings} | {n for n in inner if n[0] != "_"}
    function = _SPELLINGS.get(path, own if inner.get("_is_instruction", True) else None)
    if not members:
        return function
    group = _Group(path, function)
    vars(group).update({name: namespace(f"{path}.{name}", inner.get(name)) for name in members})
    return group


def flattened(name: str, member: Any) -> dict[str, Any]:
    """Each function within `member`, by a name such as `ptx_bar_sync`."""
    found = {name: member}
    if isinstance(member, _Group):
        for part, inner in vars(member).items():
            found |= flattened(f"{name}_{part}", inner) if part[0] != "_" else {}
    return found
