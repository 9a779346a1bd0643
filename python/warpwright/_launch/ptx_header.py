"""What PTX text declares about an entry: its target, parameters and launch shape."""

import re
from dataclasses import dataclass

_COMMENT_OR_STRING = re.compile(r'//[^\n]*|/\*.*?\*/|"[^"\n]*"', re.DOTALL)
_ENTRY = re.compile(r"\.entry\s+([\w$%]+)\s*(?:\(([^)]*)\))?([^{]*)\{")
_PARAMETER = re.compile(
    r"\.param\b.*?\.([busf])(\d+)\b.*?([\w$%]+)\s*(?:\[\s*(\d+)\s*\])?\s*$", re.DOTALL
)


@dataclass(frozen=True)
class EntryParameter:
    name: str
    kind: str  # PTX's letter: b, u, s or f
    bytes: int


@dataclass(frozen=True)
class Header:
    entry: str
    target: str
    parameters: list[EntryParameter]
    block: tuple[int, ...] | None
    cluster: tuple[int, ...] | None


def read_header(ptx: str, entry: str | None) -> Header:
    """Describes the named entry, or the only one. Raises ValueError if it cannot."""
    code = _COMMENT_OR_STRING.sub(" ", ptx)
    target = re.search(r"\.target\s+(sm_\d+[a-z]?)\b", code)
    if target is None:
        raise ValueError("the PTX has no .target directive")

    entries = {match[1]: match for match in _ENTRY.finditer(code)}
    if not entries:
        raise ValueError("the PTX has no .entry")
    if entry is None and len(entries) == 1:
        [entry] = entries
    if entry is None or entry not in entries:
        raise ValueError(f"entry is {entry!r}, but needs to be one of {', '.join(entries)}")

    _, parameters, directives = entries[entry].groups("")
    return Header(
        entry=entry,
        target=target[1],
        parameters=[_read_parameter(text) for text in parameters.split(",") if text.strip()],
        block=_read_extents("reqntid", directives),
        cluster=_read_extents("reqnctapercluster", directives),
    )


def _read_parameter(text: str) -> EntryParameter:
    match = _PARAMETER.search(text)
    if match is None:
        raise ValueError(f"cannot read the PTX parameter {text.strip()!r}")
    kind, bits, name, count = match.groups("1")
    return EntryParameter(name, kind, int(bits) // 8 * int(count))


def _read_extents(directive: str, text: str) -> tuple[int, ...] | None:
    match = re.search(rf"\.{directive}\s+(\d+(?:\s*,\s*\d+)*)", text)
    return tuple(map(int, match[1].split(","))) if match else None
