"""Progress bars for long work. They go to standard error, and only where that is a terminal."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn, TimeRemainingColumn


@contextmanager
def progress_bar(label: str, total: int | None = None, done: int = 0) -> Iterator[Callable[..., None]]:
    """Yields `advance(steps=1)`. Without a total, the bar only shows that work goes on."""
    console = Console(stderr=True)
    clock = TimeElapsedColumn() if total is None else TimeRemainingColumn()
    columns = TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn(), clock
    is_shown = console.is_terminal and sys.stderr.isatty()  # a notebook's FORCE_COLOR makes a pipe pass for a terminal
    with Progress(*columns, console=console, transient=True, disable=not is_shown) as progress:
        task = progress.add_task(label, total=total, completed=done)
        yield lambda steps=1: progress.advance(task, steps)
