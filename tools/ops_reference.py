"""Writes docs/ops.md from the signatures and docstrings of `warpwright.ops`."""

import inspect
from pathlib import Path

from warpwright import ops

PAGE = Path(__file__).parent.parent / "docs" / "ops.md"
_WIDTH = 100


def page() -> str:
    heading = "<!-- Written by tools/ops_reference.py. -->\n\n# Ops\n"
    return "\n".join([heading, f"{inspect.getdoc(ops)}\n", *map(_section, ops.__all__)])


def _section(name: str) -> str:
    op = getattr(ops, name)
    return f"## {name}\n\n```python\n{_call(name, op)}\n```\n\n{inspect.getdoc(op)}\n"


def _call(name: str, op: object) -> str:
    """The signature without annotations, since any array is `Any`."""
    parameters = inspect.signature(op).parameters.values()
    plain = inspect.Signature([each.replace(annotation=each.empty) for each in parameters])
    listed = str(plain)[1:-1].replace("'", '"')
    if len(line := f"ops.{name}({listed})") <= _WIDTH:
        return line
    return "\n".join([f"ops.{name}(", *(f"    {each}," for each in listed.split(", ")), ")"])


if __name__ == "__main__":
    PAGE.write_text(page())
