"""The server's time for one image, for each contender on each network."""

import io
import statistics

from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bench import cells
from bench.comparison import LABELS, ONE_IMAGE, PEERS
from bench.results import Results

STYLE = {"font.size": 8, "svg.hashsalt": "fewbits", "axes.linewidth": 0.6}  # the salt makes equal plots equal files
_OURS, _PEER, _ON_SEAL = ("#0072b2", "o"), ("#d55e00", "D"), ("#6b6b6b", "s")
_ROWS = {
    work: {label: name for label, name in contenders.items() if label != LABELS["two workers"]}
    for work, contenders in ONE_IMAGE.items()
}


def plot(results: Results, file_format: str = "svg") -> bytes:
    with rc_context(STYLE):  # type: ignore[arg-type]
        figure = Figure((6.5, 4.1), dpi=200, layout="constrained")
        panels = figure.subplots(len(_ROWS), sharex=True, height_ratios=[len(rows) for rows in _ROWS.values()])
        for axes, (work, contenders) in zip(panels, _ROWS.items(), strict=True):
            _panel(axes, work.strip("`"), contenders, results)
        bottom = panels[-1]
        ticks = [10.0**power for power in range(-2, 3)]
        bottom.set_xticks(ticks, map(cells.seconds, ticks))
        medians = [results.median(name) or 1 for rows in _ROWS.values() for name in rows.values()]
        bottom.set_xlim(min(*medians, 0.01) / 1.5, max(medians) * 12)
        bottom.set_xlabel("Server time for one image on one thread (median and range)")
        bottom.spines["bottom"].set_visible(True)
        bottom.tick_params(which="both", bottom=True)
        picture = io.BytesIO()
        metadata = {"Date": None, "Creator": None} if file_format == "svg" else None
        figure.savefig(picture, format=file_format, metadata=metadata)
    return picture.getvalue()


def _panel(axes: Axes, title: str, contenders: dict[str, str], results: Results) -> None:
    first = next(iter(contenders.values()))
    for row, name in enumerate(contenders.values()):
        if not (samples := results.get(name, "server_s")):
            axes.annotate("not measured", (0.01, row), xycoords=("axes fraction", "data"), va="center", color="gray")
            continue
        colour, marker = _OURS if name == first else _PEER if name.endswith(PEERS) else _ON_SEAL
        median, ratio = statistics.median(samples), results.ratio(name, first)
        axes.hlines(row, min(samples), max(samples), color=colour, linewidth=1.2)
        axes.plot(median, row, marker=marker, color=colour, markersize=4.5)
        text = cells.seconds(median) + (f" ({cells.times(ratio)})" if ratio and name != first else "")
        axes.annotate(text, (max(samples), row), (6, 0), textcoords="offset points", va="center", color=colour)
    axes.set_title(title, loc="left", fontsize=8, fontweight="bold", pad=3)
    axes.set(xscale="log", ylim=(len(contenders) - 0.5, -0.5), facecolor="#f5f5f5")
    axes.set_yticks(range(len(contenders)), contenders)
    axes.tick_params(which="both", left=False, bottom=False)
    axes.grid(axis="x", color="white", linewidth=1)
    axes.set_axisbelow(True)
    axes.spines[:].set_visible(False)
