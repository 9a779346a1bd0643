"""A layout, as a grid of its elements coloured by where each one lives."""

import math
import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby

from warpwright._base.dtypes import BITS, dtype_name
from warpwright.layout import TileLayout
from warpwright.pictures._svg import FAINT_INK, MARGIN, WIDTH, Picture, Sheet, colour, width_of

_Point = Mapping[str, int]

_THREADS_PER_STEP = {
    "laneid": 1, "tid_in_wg": 1, "tx": 1, "warpid": 32, "wid_in_wg": 32, "wgid": 128,
}  # fmt: skip
_MOST_ELEMENTS = 2**16
_MOST_TIPS = 2**12
_LEFT = MARGIN + 30
_WIDEST_CELL = 44


@dataclass(frozen=True)
class _Colouring:
    memory: str  # that the layout must be of
    meaning: str
    value: Callable[[_Point, int], int]  # from an element's place and its width in bits
    run: int  # of consecutive values that share a hue
    prefix: str = ""
    detail: str = ""  # another colouring, whose value goes below where there is room


def _thread(point: _Point, _: int) -> int:
    return sum(point.get(axis, 0) * threads for axis, threads in _THREADS_PER_STEP.items())


def _on(axis: str) -> Callable[[_Point, int], int]:
    return lambda point, _: point.get(axis, 0)


def _word_on(axis: str, modulus: int) -> Callable[[_Point, int], int]:
    return lambda point, bits: point.get(axis, 0) * bits // 32 % modulus


# The first for each memory is its default.
_COLOURINGS = {
    "thread": _Colouring("registers", "the thread that holds it", _thread, 4, "T", "register"),
    "register": _Colouring("registers", "its index in its thread", _on("m"), 1, "r", "thread"),
    "bank": _Colouring("memory", "its bank of shared memory", _word_on("m", 32), 4),
    "address": _Colouring("memory", "its offset, in elements", _on("m"), 8),
    "lane": _Colouring("tensor memory", "its lane", _on("TLane"), 32, "L", "column"),
    "column": _Colouring("tensor memory", "its column", _word_on("TCol", 512), 4, "c", "lane"),
}


def layout(
    layout: TileLayout,
    shape: Sequence[int],
    *,
    by: str | None = None,
    dtype: object = "float32",
    region: Sequence[tuple[int, int]] | None = None,
) -> Picture:
    """Draws a tile with one cell for each element.

    Args:
        shape: Of the tile. Its last dimension runs across, and the others down.
        by: "thread" or "register" for registers, "bank" or "address" for shared memory, "lane" or
            "column" for tensor memory. The first of each pair is the default.
        dtype: Of the elements, which decides their banks and columns.
        region: The (begin, end) of the rows and of the columns to draw.
    """
    if not isinstance(layout, TileLayout):
        raise TypeError(f"{layout!r} is not a TileLayout")
    shape = tuple(map(operator.index, shape))
    if not shape or min(shape) < 1 or math.prod(shape) != layout.size():
        raise ValueError(f"the layout has {layout.size()} elements, which is not the shape {shape}")
    by = _choose_colouring(layout, by)
    rows, columns = _ranges((math.prod(shape[:-1]), shape[-1]), region)
    colouring, bits = _COLOURINGS[by], BITS[dtype_name(dtype)]

    typed = f" of {dtype_name(dtype)}" if by in ("bank", "column") else ""
    sheet = Sheet(f"{' x '.join(map(str, shape))} elements{typed}, by {by}")
    sheet.paragraph(repr(layout))
    points = [[layout.apply(row * shape[-1] + column) for column in columns] for row in rows]
    caption = _draw_grid(sheet, rows, columns, points, colouring, bits)
    if (copies := math.prod(each.extent for each in layout.replica)) > 1:
        caption += f" This is the first of {copies} copies."
    sheet.paragraph(caption)
    return sheet.picture()


def _choose_colouring(layout: TileLayout, by: str | None) -> str:
    axes = {each.axis for each in layout.shard + layout.replica} | set(layout.offset)
    memory = "registers" if axes & set(_THREADS_PER_STEP) else "memory"
    if axes & {"TLane", "TCol"}:
        memory = "tensor memory"
    suited = [name for name, colouring in _COLOURINGS.items() if colouring.memory == memory]
    if by not in (None, *suited):
        raise ValueError(f"a layout of {memory} is drawn by {' or '.join(suited)}, not by {by!r}")
    return by or suited[0]


def _ranges(
    extents: tuple[int, int], region: Sequence[tuple[int, int]] | None
) -> tuple[range, range]:
    region = [(0, extent) for extent in extents] if region is None else region
    if len(region) != 2 or any(
        not 0 <= begin < end <= extent for (begin, end), extent in zip(region, extents, strict=True)
    ):
        raise ValueError(f"{region} is not a (begin, end) of the rows and columns of {extents}")
    rows, columns = (range(*bounds) for bounds in region)
    if (count := len(rows) * len(columns)) > _MOST_ELEMENTS:
        raise ValueError(f"{count} elements are more than {_MOST_ELEMENTS}; draw a region of them")
    return rows, columns


def _draw_grid(
    sheet: Sheet,
    rows: range,
    columns: range,
    points: Sequence[Sequence[_Point]],
    colouring: _Colouring,
    bits: int,
) -> str:
    """Returns the caption. Neighbours that would say the same share one box."""
    step = min(_WIDEST_CELL, (WIDTH - MARGIN - _LEFT) / len(columns))
    shown = [colouring]
    if colouring.detail and step >= width_of("T000", 9) + 2:
        shown.append(_COLOURINGS[colouring.detail])

    def labels(point: _Point) -> tuple[str, ...]:
        return tuple(f"{each.prefix}{each.value(point, bits)}" for each in shown)

    boxes = [[list(same) for _, same in groupby(line, labels)] for line in points]
    legible = all(
        width_of(labels(box[0])[0], 9) + 1 <= step * len(box) for line in boxes for box in line
    )
    height = 6 + 11 * len(shown) if legible else max(3, min(step, 17))
    gap = 1 if legible else 0

    for i in _ticks(len(columns), step, width_of(f"{columns[-1]}  ", 9)):
        sheet.text(
            _LEFT + step * (i + 0.5),
            sheet.y + 6,
            str(columns[i]),
            size=9,
            anchor="middle",
            fill=FAINT_INK,
        )
    sheet.y += 14
    for i in _ticks(len(rows), height, 12):
        sheet.text(
            _LEFT - 5,
            sheet.y + height * (i + 0.5),
            str(rows[i]),
            size=9,
            anchor="end",
            fill=FAINT_INK,
        )

    has_tips = sum(map(len, boxes)) <= _MOST_TIPS
    for row, line in zip(rows, boxes, strict=True):
        i = 0
        for box in line:
            x, width = _LEFT + step * i, step * len(box) - gap
            hue, rest = divmod(colouring.value(box[0], bits), colouring.run)
            shade = rest * 4 // colouring.run if colouring.run > 1 else 1 + hue // 8
            tip = f"[{row}, {columns[i]}]: " + ", ".join(f"{a} {n}" for a, n in box[0].items())
            sheet.box(x, sheet.y, width, height - gap, colour(hue, shade), tip * has_tips)
            for k, label in enumerate(labels(box[0]) if legible else ()):
                sheet.text(x + width / 2, sheet.y + 8 + 11 * k, label, size=9, anchor="middle")
            i += len(box)
        sheet.y += height
    sheet.y += 8

    if not legible:
        return f"An element's colour is {colouring.meaning}. Draw a smaller region for numbers."
    return f"Each element shows {', and below, '.join(each.meaning for each in shown)}."


def _ticks(count: int, step: float, room: float) -> range:
    """Every index, or every second or fourth, so that each has `room`."""
    return range(0, count, 2 ** max(0, math.ceil(math.log2(room / step))))
