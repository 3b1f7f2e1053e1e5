"""Accuracy against the server's time for one image of CIFAR-10: what we measured, and what others have published."""

import io
import json
from collections.abc import Iterator
from typing import Any, NamedTuple

from matplotlib import rc_context
from matplotlib.figure import Figure

from bench.heats import FAST, PADDED, RESNET
from bench.results import FOLDER, Results

STYLE = {"font.size": 8, "svg.hashsalt": "fewbits", "axes.linewidth": 0.6}  # the salt makes equal plots equal files

_KINDS: dict[str, dict[str, Any]] = {
    "fewbits, exact": {"marker": "o", "color": "#0072b2"},
    "fewbits, approximate": {"marker": "s", "color": "#009e73"},
    "A peer, measured here": {"marker": "D", "color": "#d55e00"},
    "Published, on other hardware": {"marker": "^", "color": "#6b6b6b", "markerfacecolor": "white"},
}
_EXACT, _APPROXIMATE, _PEER, _PUBLISHED = _KINDS
_RIGHT, _LEFT, _ABOVE, _BELOW = (6, 0), (-6, 0), (0, 8), (0, -9)


class Point(NamedTuple):
    kind: str
    label: str
    seconds: float | None
    accuracy: float  # in percent
    side: tuple[int, int] = _RIGHT  # where its label lies


_PAPERS = (
    Point(_PUBLISHED, "HyPHEN, 64 cores", 39.6, 92.17),
    Point(_PUBLISHED, "Concrete ML, exact, 128 cores", 9 * 3600, 88.7, _LEFT),
    Point(_PUBLISHED, "Concrete ML, rounded", 40, 86.0),
    Point(_PUBLISHED, "HCNN, GPU", 304, 77.55),
    Point(_PUBLISHED, "LoLa", 730, 74.1),
)


def points(results: Results) -> Iterator[Point]:
    exact, approximate, speed = (
        json.loads((FOLDER / f"{name}.json").read_text()) for name in ("accuracy", "approximate", "approximate-speed")
    )
    percent = {model: 100 * each["correct"] / each["images"] for model, each in exact.items()}
    for model, side in (("hcnn-cifar-2bit", _BELOW), (PADDED, _ABOVE), (FAST, _LEFT), (RESNET, _RIGHT)):
        yield Point(_EXACT, model, results.median(f"{model}/native"), percent[model], side)
    yield Point(_PEER, "Orion, on the padded architecture", results.median(f"{PADDED} alone/orion"), percent[PADDED])
    for model in sorted(approximate.keys() & speed.keys()):
        accuracy = 100 * approximate[model]["correct_in_simulation"] / approximate[model]["images"]
        yield Point(_APPROXIMATE, model, speed[model]["seconds"], accuracy, _LEFT)
    yield from _PAPERS


def plot(results: Results, file_format: str = "svg") -> bytes:
    with rc_context(STYLE):  # type: ignore[arg-type]
        figure = Figure((6.5, 3.9), dpi=200, layout="constrained")
        axes = figure.subplots()
        for kind, style in _KINDS.items():
            axes.plot([], [], linestyle="", markersize=5, label=kind, **style)
        for kind, label, seconds, accuracy, side in points(results):
            if seconds is not None:
                axes.plot(seconds, accuracy, markersize=5, **_KINDS[kind])
                text = axes.annotate(label, (seconds, accuracy), side, textcoords="offset points", va="center")
                text.set(color=_KINDS[kind]["color"], ha="left" if side[0] > 0 else "right" if side[0] else "center")
        axes.set(xscale="log", xlim=(0.25, 6e4), ylim=(72, 94), ylabel="Test accuracy on CIFAR-10 (%)")
        axes.set_xlabel("Server time for one image, on one thread where it is measured")
        axes.set_xticks([1, 10, 60, 600, 3600, 36000], ["1 s", "10 s", "1 min", "10 min", "1 h", "10 h"])
        axes.minorticks_off()
        axes.grid(color="#e8e8e8", linewidth=0.6)
        axes.spines[["top", "right"]].set_visible(False)
        figure.legend(loc="outside upper center", ncols=len(_KINDS), frameon=False, handletextpad=0, columnspacing=1)
        picture = io.BytesIO()
        metadata = {"Date": None, "Creator": None} if file_format == "svg" else None
        figure.savefig(picture, format=file_format, metadata=metadata)
    return picture.getvalue()
