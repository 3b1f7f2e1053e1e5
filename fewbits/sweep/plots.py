"""Pareto plots of the score against the width and against the time."""

import io
import re
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, cast

import matplotlib
import numpy as np
import textalloc
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import FixedLocator, LogLocator, MaxNLocator, NullFormatter, StrMethodFormatter

from fewbits.sweep.naming import data_names, distinguishing_keys, label
from fewbits.sweep.pareto import COSTS, Cost, SplitName, comparable_groups, cost_of, pareto_front, score_of
from fewbits.sweep.records import RunRecord
from fewbits.sweep.seeds import MeanRecord, spread_of

# Okabe and Ito's colours, which the colour-blind can tell apart. Markers do the same in grey print.
COLOURS, MARKERS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9"), "os^DvP"
INCHES = (5.5, 3.9)
_DPI, _LABEL_CHARACTERS, _MARKER_PIXELS = 300, 40, 9
_LABEL_OPTIONS: dict[str, Any] = {
    "textsize": 7,
    "parse_math": False,
    "margin": 0.004,
    "nbr_candidates": 600,
    "direction": ["southeast", "northwest", "east", "west", "northeast", "southwest"],  # equal widths form columns
    "avoid_label_lines_overlap": True,
    "plot_kwargs": {"linewidth": 0.4, "zorder": 2},
    "draw_all": False,
}
_WITHOUT_EFFECT = {"width": ("analyze", "compile", "encrypted"), "predicted": ("analyze", "encrypted"), "measured": ()}


@dataclass(frozen=True)
class _Plot:
    """Comparable runs, each with its number in the table, and what is shown of them."""

    rows: dict[int, RunRecord]
    cost: Cost
    shown: SplitName
    front_by: SplitName

    @property
    def first(self) -> RunRecord:
        return next(iter(self.rows.values()))

    @property
    def batched(self) -> bool:
        return self.cost != "width" and self.first.batch_size != 1

    def point(self, record: RunRecord) -> tuple[float, float]:
        """The run's cost, in bits or milliseconds, and its score, as an RMSE or in percent."""
        x, y = cost_of(record, self.cost), score_of(record, self.shown)
        assert x is not None
        assert y is not None
        return x * (1 if self.cost == "width" else 1e3), y * (1 if record.metric == "rmse" else 100)

    def spreads(self, record: RunRecord) -> tuple[float, float]:
        """The deviations over seeds, in the units of `point`."""
        x = spread_of(record, "proven_bits" if self.cost == "width" else f"{self.cost}_seconds") or 0
        y = spread_of(record, f"{self.shown}_score") or 0
        x_unit = 1 if self.cost == "width" else 1e3 / (record.batch_size or 1)
        return x * x_unit, y * (1 if record.metric == "rmse" else 100)

    def is_shared(self, record: RunRecord) -> bool:
        return self.cost == "measured" and bool(record.shared_machine)


def pareto_plots(records: Sequence[RunRecord], front_by: SplitName = "validation") -> dict[str, Figure]:
    """A figure for each data set and cost, by names such as "mnist-width" and "mnist-time-measured".

    Points show the test score, where there is a test split. The front is chosen by the score on `front_by`.
    """
    names, numbers = data_names(records), {record.id: number for number, record in enumerate(records, start=1)}
    figures = {}
    for cost in COSTS:
        for group in comparable_groups(records, cost):
            shown: SplitName = "test" if group[0].test_examples else "validation"
            distinct = {_subject(each, cost): each for each in reversed(group) if score_of(each, shown) is not None}
            if distinct:
                plot = _Plot(dict(sorted((numbers[r.id], r) for r in distinct.values())), cost, shown, front_by)
                data = names[plot.first.data_id]
                kind = cost if cost == "width" else f"batch-time-{cost}" if plot.batched else f"time-{cost}"
                name = re.sub(r"\W+", "-", data).lower()[:60] + f"-{kind}"
                figures[f"{name}-{plot.first.data_id}" if name in figures else name] = _draw(plot, data)
    return figures


def picture(figure: Figure, kind: str) -> bytes:
    """The file of a figure as "png" or "pdf". A PDF has TrueType fonts, which publishers ask for, and no date."""
    stream = io.BytesIO()
    with matplotlib.rc_context({"pdf.fonttype": 42}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # drawing the figure has said so already
        figure.savefig(stream, format=kind, dpi=_DPI, metadata={"CreationDate": None} if kind == "pdf" else None)
    return stream.getvalue()


def _subject(record: RunRecord, cost: Cost) -> str:
    """What a point stands for. Runs that differ only after the stage that sets this cost are one point."""
    if cost == "measured":
        return record.id
    return repr((record.network_id, record.config.get("compile") if cost == "predicted" else None))


def _draw(plot: _Plot, data: str) -> Figure:
    figure = Figure(figsize=INCHES, dpi=150, layout="constrained")
    FigureCanvasAgg(figure)
    axes, records = figure.add_subplot(), list(plot.rows.values())
    keys = distinguishing_keys(records, _WITHOUT_EFFECT[plot.cost])
    few = len({label(record, keys[:1]) for record in records}) <= len(COLOURS)
    series_keys, label_keys = (keys[:1], keys[1:]) if len(keys) > 1 and few else ([], keys)
    front = pareto_front(records, plot.cost, plot.front_by)
    series = {record.id: label(record, series_keys) for record in records}
    styles = {name: index for index, name in enumerate(dict.fromkeys(series.values()))}
    entries = _draw_points(axes, plot, series, styles) | _draw_front(axes, plot, front)
    _draw_axes(axes, plot, data)
    if entries:
        columns = min(len(entries), 3 if max(map(len, entries)) < 32 else 2)
        legend = figure.legend(entries.values(), entries, loc="outside lower center", ncols=columns, fontsize=8)
        legend.set_frame_on(False)
        for text in legend.get_texts():
            text.set_parse_math(False)
    figure.draw_without_rendering()
    figure.set_layout_engine("none")  # labels need a layout and limits that are final
    axes.autoscale(False)
    ranked = dict(sorted(plot.rows.items(), key=lambda row: row[1] not in front))  # the front's labels choose first
    texts = {number: shortened(label(each, label_keys)) or f"#{number}" for number, each in ranked.items()}
    _draw_labels(axes, plot, texts, [COLOURS[styles[series[each.id]]] for each in ranked.values()])
    return figure


def _draw_labels(axes: Axes, plot: _Plot, texts: dict[int, str], colours: list[str]) -> None:
    """Put each run's text beside its point. Where a text finds no room, the run's number stands in for it."""
    x, y = np.transpose([plot.point(plot.rows[number]) for number in texts])
    markers = {"x_scatter": x, "y_scatter": y, "scatter_sizes": [_MARKER_PIXELS] * len(x)}
    *_, placed, leaders = textalloc.allocate(
        axes, x, y, list(texts.values()), textcolor=colours, linecolor=colours, **markers, **_LABEL_OPTIONS
    )
    shorter = texts | {number: f"#{number}" for number, text in zip(texts, placed, strict=True) if text is None}
    if shorter != texts:
        for artist in filter(None, (*placed, *leaders)):
            cast(Artist, artist).remove()
        _draw_labels(axes, plot, shorter, colours)


def _draw_points(axes: Axes, plot: _Plot, series: dict[str, str], styles: dict[str, int]) -> dict[str, Line2D]:
    """Draw the runs, and give the legend's entries. `series` names each run's series, and `styles` numbers those."""
    for record in plot.rows.values():
        index = styles[series[record.id]]
        face = "white" if plot.is_shared(record) else COLOURS[index]
        if any(spreads := plot.spreads(record)):
            axes.errorbar(*plot.point(record), *spreads[::-1], color=COLOURS[index], lw=0.7, zorder=2)
        axes.plot(*plot.point(record), MARKERS[index], color=COLOURS[index], mfc=face, ms=5, zorder=3)
    entries = {
        shortened(name) or "others": Line2D([], [], ls="", marker=MARKERS[index], color=COLOURS[index], ms=5)
        for name, index in styles.items()
        if len(styles) > 1
    }
    if any(map(plot.is_shared, plot.rows.values())):
        entries["hollow: on a shared machine"] = Line2D([], [], ls="", marker="o", color="0.3", mfc="white", ms=5)
    return entries


def _draw_front(axes: Axes, plot: _Plot, front: list[RunRecord]) -> dict[str, Line2D]:
    if not front:
        return {}
    x, y = zip(*map(plot.point, front), strict=True)
    (line,) = axes.plot(x, y, "o-", drawstyle="steps-post", color="0.45", lw=0.8, mfc="none", mew=0.7, ms=9.5)
    return {f"Pareto front, by {plot.front_by} {_metric(plot.first)}": line}


def _draw_axes(axes: Axes, plot: _Plot, data: str) -> None:
    first, costs = plot.first, [plot.point(record)[0] for record in plot.rows.values()]
    models = {label(record, ["model"]) for record in plot.rows.values()}
    title = f"{shortened(*models)} on {shortened(data)}" if len(models) == 1 else shortened(data)
    title += f", {first.test_examples:,} test examples" if first.test_examples else ""
    title += "; mean ± deviation over seeds" * isinstance(first, MeanRecord)
    axes.set_title(title, fontsize=9, parse_math=False)
    axes.set_ylabel(f"{plot.shown.capitalize()} {_metric(first)}{_scale_scores(axes, plot)}", fontsize=9)
    axes.set_xlabel(_cost_title(plot), fontsize=9)
    if (span := max(costs) / min(costs)) > 8:
        axes.set_xscale("log")
        axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if span < 500 else (1,)))
        axes.xaxis.set_major_formatter(StrMethodFormatter("{x:,g}"))
        axes.xaxis.set_minor_formatter(NullFormatter())
    elif plot.cost == "width":
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.margins(0.12, 0.14)
    axes.tick_params(labelsize=8)
    axes.grid(color="0.92", lw=0.6)
    axes.spines[["top", "right"]].set_visible(False)


def _scale_scores(axes: Axes, plot: _Plot) -> str:
    """Keep one collapsed network from squeezing all good ones into a line. Returns the unit, for the axis's title."""
    errors = [100 - plot.point(record)[1] for record in plot.rows.values()]
    if plot.first.metric == "rmse" or not 0 < 6 * min(errors) < max(errors):
        axes.ticklabel_format(axis="y", useOffset=False)
        if len(set(errors)) == 1:  # one network, whose axis would otherwise run past 100%
            axes.set_yticks([score := 100 - errors[0]], [f"{score:.4g}"])
        return "" if plot.first.metric == "rmse" else " (%)"
    axes.set_yscale("function", functions=(lambda y: -np.log(np.maximum(100 - y, 1e-9)), lambda y: 100 - np.exp(-y)))
    ticks = [100 - step * 10.0**power for power in range(-3, 2) for step in (1, 2, 3, 5, 7)]
    axes.yaxis.set_major_locator(FixedLocator([*ticks, 0]))
    axes.yaxis.set_major_formatter(StrMethodFormatter("{x:g}"))
    return " (%; errors on a log scale)"


def _cost_title(plot: _Plot) -> str:
    if plot.cost == "width":
        return "Proven width (bits)"
    machines = {getattr(record, f"{plot.cost}_on") for record in plot.rows.values()}
    remark = f", on {len(machines)} different CPUs" if len(machines) > 1 else ""
    return f"{plot.cost.capitalize()} server time per input{' of a full batch' if plot.batched else ''} (ms){remark}"


def _metric(record: RunRecord) -> str:
    return "RMSE" if record.metric == "rmse" else "accuracy"


def shortened(text: str) -> str:
    """Cut a long text in the middle, as paths differ at their ends."""
    half = _LABEL_CHARACTERS // 2
    return text if len(text) <= _LABEL_CHARACTERS else f"{text[: half - 1]}…{text[-half:]}"
