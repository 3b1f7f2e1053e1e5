"""Markdown tables, and the figures in their cells."""

from collections.abc import Iterable, Sequence

from bench.cells import markdown

from fewbits.text import duration

_MINUTES_FROM_S = 120


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """None is an empty cell."""
    return markdown([list(map(_cell, line)) for line in (header, *rows)])


def time(seconds: float, *, predicted: bool = False) -> str:
    """A predicted time stands in brackets."""
    text = f"{seconds / 60:,.1f} min" if seconds >= _MINUTES_FROM_S else duration(seconds)
    return f"({text})" if predicted else text


def saving(before: float, after: float) -> str:
    return f"{round(100 * (1 - after / before))}%"


def _cell(value: object) -> str:
    return "" if value is None else f"{value:,}" if isinstance(value, int) else str(value)
