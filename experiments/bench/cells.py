"""Figures as the text of a table's cells. A figure that is missing is None, and shows as a dash."""

import re
import statistics
from collections.abc import Sequence

Table = list[list[str]]
"""Rows of cells. The first is the head."""

MISSING = "\N{EN DASH}"


def number(value: float | None) -> str:
    """Three digits.

    >>> number(0.12345), number(9.996), number(12345.6)
    ('0.123', '10', '12,300')
    """
    if value is None:
        return MISSING
    rounded = float(f"{value:.3g}")
    return f"{rounded:,.0f}" if rounded >= 100 else f"{rounded:.3g}"


def seconds(value: float | None) -> str:
    """
    >>> seconds(3.21e-5), seconds(0.0712), seconds(167)
    ('32.1 µs', '71.2 ms', '167 s')
    """
    return _in_units(value, {"s": 1, "ms": 1e-3, "µs": 1e-6})


def size(count: float | None) -> str:
    """
    >>> size(20472), size(3145861), size(2.6e9)
    ('20.5 kB', '3.15 MB', '2.6 GB')
    """
    return _in_units(count, {"GB": 1e9, "MB": 1e6, "kB": 1e3})


def spread(samples: Sequence[float] | None) -> str:
    """The median of some times, and half of their interquartile range as a share of it.

    >>> spread([0.09, 0.1, 0.1, 0.12, 0.5]), spread([2.0])
    ('100 ms ± 10%', '2 s, once')
    """
    if not samples:
        return MISSING
    if len(samples) == 1:
        return f"{seconds(samples[0])}, once"
    low, median, high = statistics.quantiles(samples, method="inclusive")
    return f"{seconds(median)} ± {(high - low) / 2 / median:.0%}"


def times(ratio: float | None) -> str:
    return MISSING if ratio is None else f"{number(ratio)}\N{MULTIPLICATION SIGN}"


def percent(share: float | None) -> str:
    return MISSING if share is None else f"{share:.0%}"


def error(samples: Sequence[float] | None) -> str:
    return MISSING if not samples else f"{number(100 * max(samples))}%" if any(samples) else "exact"


def whole(count: int | None) -> str:
    return MISSING if count is None else f"{count:,}" if count > 99999 else str(count)


def literal(text: str) -> str:
    """Another program's words, so that Markdown reads nothing into them."""
    return f"`{re.sub(r'[`|]', ' ', ' '.join(text.split()))[:200]}`"


def markdown(table: Table) -> str:
    head, *rows = table
    return "\n".join(f"| {' | '.join(row)} |" for row in (head, ["---"] * len(head), *rows))


def _in_units(value: float | None, units: dict[str, float]) -> str:
    if value is None:
        return MISSING
    unit = next((name for name, scale in units.items() if value >= 0.9995 * scale), list(units)[-1])
    return f"{number(value / units[unit])} {unit}"
