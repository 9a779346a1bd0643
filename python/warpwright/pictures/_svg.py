"""A sheet to draw on, and the picture that it becomes."""

import colorsys
import os
import textwrap
from dataclasses import dataclass, field
from html import escape
from pathlib import Path

from warpwright._base.files import replace_file

WIDTH = 760
MARGIN = 12
INK, FAINT_INK, RULE = "#1f2328", "#656d76", "#d0d7de"

_FONT = "ui-monospace, Menlo, Consolas, 'DejaVu Sans Mono', monospace"
_ADVANCE = 0.61  # of each character of those fonts, as a part of their size
_HUES = (210, 30, 130, 335, 55, 265, 175, 5)


@dataclass(frozen=True)
class Picture:
    """A drawing that a notebook shows, and that can be saved."""

    svg: str = field(repr=False)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes an .svg file."""
        if Path(path).suffix.lower() != ".svg":
            raise ValueError(f"a picture is saved as .svg, which {os.fspath(path)!r} is not")
        replace_file(Path(path), self.svg.encode())

    def _repr_svg_(self) -> str:
        return self.svg


def colour(hue: int, shade: int = 1) -> str:
    """One of eight hues in one of four shades, all light enough to write on."""
    parts = colorsys.hls_to_rgb(_HUES[hue % len(_HUES)] / 360, 0.88 - 0.06 * (shade % 4), 0.7)
    return "#" + "".join(f"{round(255 * part):02x}" for part in parts)


def width_of(text: str, size: float = 10) -> float:
    return len(text) * size * _ADVANCE


def shortened(text: str, width: float, size: float = 10) -> str:
    most = int(width / width_of(" ", size))
    return text if len(text) <= most else text[: most - 1] + "…"


def _as_text(words: str) -> str:
    """XML cannot hold most control characters, even escaped."""
    return escape("".join(c if c.isprintable() else "\N{REPLACEMENT CHARACTER}" for c in words))


class Sheet:
    """Grows downwards: `y` is where the next thing goes."""

    def __init__(self, title: str) -> None:
        self.y: float = MARGIN
        self._title = title
        self._shapes: list[str] = []
        self.paragraph(title, size=13, fill=INK)

    def box(
        self, x: float, y: float, width: float, height: float, fill: str, tip: str = ""
    ) -> None:
        """`tip` shows under the pointer."""
        place = f'x="{x:.1f}" y="{y:.1f}" width="{width:.1f}" height="{height:.1f}"'
        rest = f"><title>{_as_text(tip)}</title></rect>" if tip else "/>"
        self._shapes.append(f'<rect {place} fill="{fill}"{rest}')

    def text(
        self,
        x: float,
        middle: float,
        words: str,
        *,
        size: float = 10,
        anchor: str = "start",
        fill: str = INK,
    ) -> None:
        self._shapes.append(
            f'<text x="{x:.1f}" y="{middle + 0.35 * size:.1f}" font-size="{size:g}" fill="{fill}" '
            f'text-anchor="{anchor}" pointer-events="none">{_as_text(words)}</text>'
        )

    def paragraph(self, words: str, *, size: float = 10, fill: str = FAINT_INK) -> None:
        for line in textwrap.wrap(words, int((WIDTH - 2 * MARGIN) / width_of(" ", size))):
            self.text(MARGIN, self.y + 0.7 * size, line, size=size, fill=fill)
            self.y += 1.4 * size
        self.y += 4

    def picture(self) -> Picture:
        height = round(self.y + MARGIN)
        head = (
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" '
            f'viewBox="0 0 {WIDTH} {height}" font-family="{_FONT}" role="img" '
            f'aria-label="{_as_text(self._title)}">'
        )
        paper = '<rect width="100%" height="100%" rx="6" fill="#ffffff"/>'
        return Picture("\n".join([head, paper, *self._shapes, "</svg>", ""]))
