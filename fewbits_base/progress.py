"""Progress bars for long work. They go to standard error, and only where that is a terminal."""

import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from contextvars import ContextVar

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn, TimeRemainingColumn

_shown: ContextVar[Progress | None] = ContextVar("shown", default=None)


@contextmanager
def progress_bar(label: str, total: float | None = None, done: int = 0) -> Iterator[Callable[..., None]]:
    """Yields `advance(steps=1, label=None)`. Without a total, the bar only shows that work goes on.

    A bar within another's work appears below that one.
    """
    with ExitStack() as stack:
        if (outer := _shown.get()) is not None and outer.live.is_started:
            progress, task = outer, outer.add_task(label, total=total, completed=done)
            stack.callback(progress.update, task, visible=False)
        else:
            _shown.set(progress := stack.enter_context(_display(total)))
            task = progress.add_task(label, total=total, completed=done)
        yield lambda steps=1, label=None: progress.update(task, advance=steps, description=label)


def inner_bar(label: str, total: float) -> AbstractContextManager[Callable[..., None]]:
    """The same for work that is often short. It appears only within another bar."""
    outer = _shown.get()
    return progress_bar(label, total) if outer is not None and outer.live.is_started else nullcontext(lambda *_: None)


def _display(total: float | None) -> Progress:
    console = Console(stderr=True)
    clock = TimeElapsedColumn() if total is None else TimeRemainingColumn()
    columns = TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn(), clock
    is_shown = console.is_terminal and sys.stderr.isatty()  # a notebook's FORCE_COLOR makes a pipe pass for a terminal
    return Progress(*columns, console=console, transient=True, disable=not is_shown)
