"""Tables of figures for the terminal."""

from collections.abc import Iterable, Sequence

from rich import box
from rich.console import Console
from rich.table import Table

_NEVER_WRAP = 10_000  # columns; a figure is never to be cut short


def print_table(
    heading: Sequence[str], rows: Iterable[Sequence[str]], *, text_columns: int = 1
) -> None:
    """The first columns hold text, and the rest hold figures."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0))
    for i, title in enumerate(heading):
        table.add_column(title, justify="left" if i < text_columns else "right")
    for row in rows:
        table.add_row(*row)
    Console(width=_NEVER_WRAP, markup=False, emoji=False, highlight=False).print(table)
