"""A progress bar, which shows only on a terminal or in a notebook."""

from collections.abc import Iterable
from typing import TypeVar

_Item = TypeVar("_Item")


def tracked(items: Iterable[_Item], what: str, total: int | None = None) -> Iterable[_Item]:
    from rich.console import Console
    from rich.markup import escape
    from rich.progress import track

    console = Console(stderr=True)
    if not (console.is_terminal or console.is_jupyter):
        return items
    return track(items, escape(what), total, console=console, transient=True)
