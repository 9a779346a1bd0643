"""The simulator's counters, for each source line."""

import os
from dataclasses import fields

from warpwright._simulation import Counters, Line, Run
from warpwright.cli._table import print_table

_LONGEST_SOURCE = 48
_NAMES = [field.name for field in fields(Counters)]


def print_counters(run: Run) -> None:
    """Adds up the inline calls of each line, and leaves out counters that stayed at zero."""
    names = [name for name in _NAMES if getattr(run.counters, name)]
    by_place: dict[tuple[str, int], list[Line]] = {}
    for line in run.lines:
        by_place.setdefault((line.file, line.line), []).append(line)

    def figures(parts: list[Counters]) -> list[str]:
        totals = (sum(getattr(part, name) for part in parts) for name in names)
        return [f"{total:,}" if total else "" for total in totals]

    rows = [
        [
            f"{os.path.basename(file)}:{number}",
            _shorten(lines[0].source),
            *figures([line.counters for line in lines]),
        ]
        for (file, number), lines in sorted(by_place.items())
    ]
    heading = ["line", "", *(name.replace("_", "\n") for name in names)]
    print_table(heading, [*rows, ["total", "", *figures([run.counters])]], text_columns=2)


def _shorten(source: str) -> str:
    return source if len(source) <= _LONGEST_SOURCE else source[: _LONGEST_SOURCE - 3] + "..."
