"""Writes the stubs through which editors know `T.ptx`, `T.cuda` and `Tx`.

After a change to the compiler's tables, run `python -m warpwright.lang._stubs`.
"""

from __future__ import annotations

import ast
import inspect
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from textwrap import indent
from typing import Any

from warpwright import _compiler
from warpwright._base.dtypes import BITS
from warpwright.lang._instructions import Namespace, _roots

_HEADING = """\
# Written by `python -m warpwright.lang._stubs` from the compiler's tables.
# fmt: off
# ruff: noqa: E501
"""
_NAMESPACE_IMPORTS = """\
# mypy: disable-error-code="overload-cannot-match"
from typing import Any, Literal, overload

from warpwright._frontend.values import Expr, Value
"""
_TILE_IMPORTS = """\
from typing import Any

from warpwright._frontend.tiles import dot as dot
from warpwright.lang._tile_values import TileMakers
"""


def _annotation(choices: Sequence[str]) -> str:
    """A modifier takes one of some words. What other operands take, the compiler checks."""
    if set(choices) <= set(BITS):
        return "Any"
    if set(choices) == {"False", "True"}:
        return "bool"
    if all(choice.isdecimal() for choice in choices):
        return "int"
    words = ", ".join(f'"{choice}"' for choice in choices)
    return f"Literal[{words}]"


def _parameters(signature: str, choices: Mapping[str, Sequence[str]]) -> list[str]:
    parameters: list[str] = []
    for operand in filter(None, signature.strip("()").split(", ")):
        name, is_optional, _ = operand.partition("=")
        if not is_optional and any("=" in each for each in parameters) and "*" not in parameters:
            parameters.append("*")
        parameters.append(f"{name}: {_annotation(choices.get(name, ()))}{is_optional and ' = ...'}")
    return parameters


def _method(name: str, parameters: Sequence[str], result: str, doc: str) -> str:
    quoted = indent(f'"""{doc}"""', "    ")
    return f"def {name}({', '.join(['self', *parameters])}) -> {result}:\n{quoted}"


def _instruction(name: str, path: str) -> Iterator[str]:
    forms = {}
    rows = zip(_compiler.instructions(), _compiler.instruction_operands(), strict=True)
    for (row_name, signature, doc, _), choices in rows:
        if row_name == path:
            parameters = _parameters(signature, choices)
            parameters += ["*"] * ("*" not in parameters) + ["pred: Value | None = ..."]
            forms[tuple(parameters)] = _method(name, parameters, "Any", doc)
    yield from (f"@overload\n{form}" if len(forms) > 1 else form for form in forms.values())


def _function(name: str, function: Any) -> str:
    [definition] = ast.parse(inspect.getsource(function)).body
    assert isinstance(definition, ast.FunctionDef)
    parameters = filter(None, [ast.unparse(definition.args)])
    result = function.__annotations__["return"]
    return _method(name, list(parameters), result, inspect.getdoc(function) or "")


def _members(namespace: Namespace) -> dict[str, Any]:
    return {name: member for name, member in sorted(vars(namespace).items()) if name[0] != "_"}


def _class_name(namespace: Namespace) -> str:
    return namespace._path.title().replace(".", "").replace("_", "")


def _classes(namespace: Namespace) -> Iterator[str]:
    body = list(_instruction("__call__", namespace._path))
    for name, member in _members(namespace).items():
        if not isinstance(member, Namespace):
            body.append(_function(name, member))
        elif _members(member):
            yield from _classes(member)
            body.append(f"{name}: {_class_name(member)}")
        else:
            body += _instruction(name, member._path)
    yield _class(_class_name(namespace), body)


def _class(name: str, body: Sequence[str]) -> str:
    return f"class {name}:\n" + indent("\n".join(body), "    ") + "\n"


def _tile_operations() -> Iterator[str]:
    rows = _compiler.tile_operations()
    methods = [_method(name, _parameters(taken, {}), "None", doc) for name, taken, doc in rows]
    yield _class("_Scope", methods)
    yield "class _Group(TileMakers, _Scope): ...\n"
    groups = ("warp", "wg", "warpgroup", "cta", "cluster")
    yield "thread: _Scope\n" + "".join(f"{scope}: _Group\n" for scope in groups)
    yield "".join(f"{name} = thread.{name}\n" for name, _, _ in rows)


def stubs() -> dict[Path, str]:
    """Each stub's path, and what it should hold."""
    folder = Path(__file__).parent
    classes = [each for root in _roots.values() for each in _classes(root)]
    return {
        folder / "_namespaces.pyi": "\n".join([_HEADING + _NAMESPACE_IMPORTS, *classes]),
        folder / "tile.pyi": "\n".join([_HEADING + _TILE_IMPORTS, *_tile_operations()]),
    }


if __name__ == "__main__":
    for path, text in stubs().items():
        path.write_text(text, encoding="utf-8")
