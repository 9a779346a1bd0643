"""Where a kernel's buffers lie in shared memory and in tensor memory."""

from collections.abc import Sequence
from typing import NamedTuple

from warpwright._launch.compiled import CompiledKernel
from warpwright.pictures._svg import (
    FAINT_INK,
    MARGIN,
    RULE,
    WIDTH,
    Picture,
    Sheet,
    colour,
    shortened,
)

_TMEM_COLUMNS = 512
_TYPE_AT, _BAR_AT, _BAR_WIDTH, _ROW = 122, 290, 340, 19


class _Buffer(NamedTuple):
    name: str
    dtype: str
    shape: tuple[int, ...]
    start: int
    size: int


def memory(kernel: CompiledKernel) -> Picture:
    """Draws a row for each buffer. Bars that lie above one another share their storage."""
    if not isinstance(kernel, CompiledKernel):
        raise TypeError(f"{kernel!r} is not a CompiledKernel; pass it through ww.compile first")
    names, total = kernel._artifact.names, kernel._artifact.shared_bytes
    shared = [_Buffer(b.name, b.dtype, tuple(b.shape), b.offset, b.bytes) for b in names.shared]
    tensor = [
        _Buffer(b.name, b.dtype, tuple(b.shape), b.column, b.columns) for b in names.tensor_memory
    ]

    sheet = Sheet(f"The memory of one CTA of {kernel.name}, on {kernel.target}")
    _draw_map(sheet, f"Shared memory: {total:,} bytes", shared, total)
    if tensor:
        used = max(buffer.start + buffer.size for buffer in tensor)
        _draw_map(sheet, f"Tensor memory: {used} of {_TMEM_COLUMNS} columns", tensor, _TMEM_COLUMNS)
    return sheet.picture()


def _draw_map(sheet: Sheet, heading: str, buffers: Sequence[_Buffer], total: int) -> None:
    def figures(start: str, size: str) -> None:
        for x, words in ((WIDTH - MARGIN - 58, start), (WIDTH - MARGIN, size)):
            sheet.text(x, sheet.y + _ROW / 2, words, anchor="end", fill=FAINT_INK)

    sheet.y += 4
    sheet.text(MARGIN, sheet.y + _ROW / 2, heading)
    if buffers:
        figures("start", "size")
    sheet.y += _ROW
    sheet.box(MARGIN, sheet.y, WIDTH - 2 * MARGIN, 1, RULE)
    sheet.y += 3

    scale = _BAR_WIDTH / max(total, 1)
    for hue, buffer in enumerate(sorted(dict.fromkeys(buffers), key=lambda b: b.start)):
        middle, kind = sheet.y + _ROW / 2, f"{buffer.dtype}{list(buffer.shape) or ''}"
        sheet.text(MARGIN, middle, shortened(buffer.name, _TYPE_AT - MARGIN - 6))
        sheet.text(_TYPE_AT, middle, shortened(kind, _BAR_AT - _TYPE_AT - 6), fill=FAINT_INK)
        figures(f"{buffer.start:,}", f"{buffer.size:,}")

        sheet.box(_BAR_AT, sheet.y + 2, _BAR_WIDTH + 3, _ROW - 4, "#f3f5f7")
        width = max(buffer.size * scale, 3)
        stages = buffer.shape[0] if len(buffer.shape) > 2 and width >= 4 * buffer.shape[0] else 1
        for stage in range(stages):
            x = _BAR_AT + buffer.start * scale + stage * width / stages
            length = width / stages - (stage + 1 < stages)
            sheet.box(x, sheet.y + 2, length, _ROW - 4, colour(hue, 3), f"{buffer.name}: {kind}")
        sheet.y += _ROW
