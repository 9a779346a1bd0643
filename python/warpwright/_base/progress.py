"""A progress bar, which shows only on a terminal or in a notebook."""

from collections.abc import Iterable
from importlib.util import find_spec
from typing import TypeVar

_Item = TypeVar("_Item")


def tracked(items: Iterable[_Item], what: str, total: int | None = None) -> Iterable[_Item]:
    from rich.console import Console
    from rich.markup import escape
    from rich.progress import track

    console = Console(stderr=True)
    # In a notebook, rich draws with ipywidgets, and warns if that is missing.
    if not (find_spec("ipywidgets") if console.is_jupyter else console.is_terminal):
        return items
    return track(items, escape(what), total, console=console, transient=True)
