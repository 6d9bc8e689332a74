"""Progress bars on stderr, drawn only on a terminal."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache

lazy from rich.console import Console
lazy from rich.markup import escape
lazy from rich.progress import Progress


@cache
def _get_console() -> Console:
    """Return the shared console, which nested bars require."""
    return Console(stderr=True)


@contextmanager
def show_progress(description: str, total: int | None = None) -> Iterator[Callable[[int], None]]:
    """Show a bar, and yield the function that advances it. It is indeterminate if `total` is None, and hidden if 0."""
    if total == 0 or not sys.stderr.isatty():
        yield lambda _: None
        return
    with Progress(console=_get_console(), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(escape(description), total=total)
        yield lambda steps: bar.advance(task, steps)
