"""A plot of any figure of a sweep against any of its settings."""

from collections.abc import Sequence
from itertools import cycle
from typing import Any

from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter, StrMethodFormatter

from fewbits.sweep.naming import data_names, distinguishing_keys, label, settings_of
from fewbits.sweep.plots import COLOURS, INCHES, MARKERS, shortened
from fewbits.sweep.records import RunRecord
from fewbits.sweep.seeds import MeanRecord, spread_of
from fewbits.text import printable
from fewbits_base.errors import InputError
from fewbits_base.readers.checks import listing

_SHORT_NAMES = {
    "bits": "quant.weight_bits",
    "width": "proven_bits",
    "time": "predicted_seconds",
    "validation": "validation_score",
    "test": "test_score",
}
_MOST_TICKS = 12


def plot_against(records: Sequence[RunRecord], x: str, y: str) -> Figure:
    """`y` against `x`, each a column of runs.csv or a short name for one. Other settings that vary get a line each."""
    x, y = (_SHORT_NAMES.get(name, name) for name in (x, y))
    rows = [record.row() | settings_of(record) for record in records]
    _check(rows, x, y)
    shown = [(record, row) for record, row in zip(records, rows, strict=True) if None not in (row.get(x), row.get(y))]
    places = _places([row[x] for _, row in shown])
    keys = [key for key in distinguishing_keys([record for record, _ in shown], first=x) if key != x]
    data, lines = data_names(records), dict[str, list[tuple[float, float, float]]]()
    for record, row in shown:
        name = ", ".join(filter(None, [data[record.data_id] * (len(data) > 1), label(record, keys)]))
        lines.setdefault(name, []).append((places[str(row[x])], row[y], spread_of(record, y) or 0))

    figure = Figure(figsize=INCHES, dpi=150, layout="constrained")
    FigureCanvasAgg(figure)
    axes, is_number = figure.add_subplot(), all(_is_number(row[x]) for _, row in shown)
    styles = ((colour, marker) for marker in cycle(MARKERS) for colour in COLOURS)
    handles: list[Any] = []
    for points, (colour, marker) in zip(lines.values(), styles, strict=False):
        xs, ys, spreads = zip(*sorted(points), strict=True)
        style: dict[str, Any] = {"color": colour, "marker": marker, "ms": 4, "lw": 1, "ls": "-" if is_number else ""}
        handles.append(axes.errorbar(xs, ys, spreads if any(spreads) else None, capsize=2, **style))
    for axis, name in ((axes.xaxis, x), (axes.yaxis, y)):
        values = [row[name] for _, row in shown]
        if all(_is_number(each) and each > 0 for each in values) and max(values) > 30 * min(values):
            axes.set(**{f"{axis.axis_name}scale": "log"})
            axis.set(major_formatter=StrMethodFormatter("{x:g}"), minor_formatter=NullFormatter())
        axis.set_label_text(printable(name), fontsize=9, parse_math=False)
    if len(places) <= _MOST_TICKS and (x in settings_of(shown[0][0]) or not is_number):
        axes.set_xticks(list(places.values()), [shortened(printable(each)) for each in places], parse_math=False)
    title = ", ".join(data.values()) + "; mean ± deviation over seeds" * isinstance(records[0], MeanRecord)
    axes.set_title(title, fontsize=9, parse_math=False)
    axes.tick_params(labelsize=8)
    axes.grid(color="0.92", lw=0.6)
    axes.spines[["top", "right"]].set_visible(False)
    if len(lines) > 1:
        names = [shortened(name) or "others" for name in lines]
        legend = figure.legend(
            handles, names, loc="outside lower center", ncols=min(len(lines), 3), fontsize=8, frameon=False
        )
        for text in legend.get_texts():
            text.set_parse_math(False)
    return figure


def _check(rows: list[dict[str, Any]], x: str, y: str) -> None:
    known = list(dict.fromkeys(key for row in rows for key, value in row.items() if value is not None))
    figures = [key for key in known if all(_is_number(row.get(key) or 0) for row in rows)]
    if x not in known or y not in figures:
        name, among = (x, known) if x not in known else (y, figures)
        alike = [key for key in among if name.rpartition(".")[2] in key] or among
        raise InputError(f"no run has {name!r} to plot; pick a column of runs.csv, such as {listing(alike, 12)}")
    if not any(None not in (row.get(x), row.get(y)) for row in rows):
        raise InputError(f"no run has both {x!r} and {y!r}; take the sweep to a later stage, or pick others")


def _places(values: list[Any]) -> dict[str, float]:
    """Where each value lies on its axis: a number at itself, and anything else in the order of its first run."""
    if all(map(_is_number, values)):
        return {str(value): value for value in sorted(values)}
    return {name: place for place, name in enumerate(dict.fromkeys(map(str, values)))}


def _is_number(value: object) -> bool:
    return type(value) in (int, float)
