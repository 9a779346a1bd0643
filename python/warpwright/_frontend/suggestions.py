"""What an author may have meant by a name that the language lacks."""

from __future__ import annotations

import math
import re
from collections.abc import Collection
from itertools import takewhile

# Names in NumPy, torch and Triton, and ours for the same thing.
_SYNONYMS = {
    "absolute": "abs", "amax": "max", "amin": "min", "cdiv": "ceildiv", "div": "fdiv",
    "fabs": "abs", "matmul": "dot", "max": "maximum", "maximum": "max", "min": "minimum",
    "minimum": "min", "multiply": "mul", "num_sms": "sm_count", "power": "pow",
    "program_id": "cta_id", "static_range": "unroll", "subtract": "sub", "t": "T", "to": "astype",
    "trans": "T",
}  # fmt: skip


def same_meaning(name: str, known: Collection[str]) -> str:
    """A fix that offers a synonym, or what `name` is a slip of the fingers for."""
    public = [each for each in known if each[0] != "_"]
    if _SYNONYMS.get(name) in public:
        return f"did you mean {_SYNONYMS[name]}?"
    slips = [] if hasattr(math, name) else [each for each in public if _is_slip(name, each)]
    return f"did you mean {slips[0]}?" if slips else ""


def _is_slip(typed: str, name: str) -> bool:
    """One letter is wrong, swapped, missing or extra. At either end that makes another word, as in
    rsqrt and tanh, and so does any other digit."""
    typed, name = (re.sub(r"(.)\1", r"\1", each.lower().replace("_", "")) for each in (typed, name))
    if typed == name:
        return True
    start = _shared_length(typed, name)
    end = _shared_length(typed[start:][::-1], name[start:][::-1])
    wrong, right = (each[start : len(each) - end] for each in (typed, name))
    if start == 0 or re.search(r"\d", wrong + right):
        return False
    if len(wrong) == len(right):
        return len(wrong) <= 2 and (wrong == right[::-1] or (len(wrong) == 1 and len(name) > 3))
    return len(wrong + right) == 1 and end > 0


def _shared_length(a: str, b: str) -> int:
    return sum(takewhile(bool, map(str.__eq__, a, b)))
