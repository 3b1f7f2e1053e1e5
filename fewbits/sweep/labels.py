"""Put a label beside each point of a plot, clear of the other labels and points."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from matplotlib.axes import Axes
from matplotlib.transforms import Bbox

_DISTANCES = (6, 15, 26, 39, 54)  # in points; from the second on, a line leads to the label
_DIRECTIONS = ((1, -1), (-1, 1), (1, 0), (0, 1), (0, -1), (-1, 0), (1, 1), (-1, -1))
_MARKER_RADIUS, _FONT_SIZE, _GAP = 4.5, 7, 1

Point = tuple[float, float]


@dataclass(frozen=True)
class Label:
    """A point, and its texts from the best to the shortest."""

    point: Point
    texts: tuple[str, ...]
    colour: str


def place_labels(axes: Axes, labels: Sequence[Label]) -> None:
    """Each point gets the first of its texts for which there is room, or none. Earlier points choose first.

    The figure's layout must be final.
    """
    scale, centres = axes.figure.dpi / 72, axes.transData.transform([label.point for label in labels])
    markers = [Bbox([centre, centre]).padded(_MARKER_RADIUS * scale) for centre in centres]
    taken = list(markers)
    for label in labels:
        for text in filter(None, label.texts):
            if (box := _place(axes, label, text, markers, taken)) is not None:
                taken.append(box.padded(_GAP * scale))
                break


def _place(axes: Axes, label: Label, text: str, markers: list[Bbox], taken: list[Bbox]) -> Bbox | None:
    scale, frame, centre = axes.figure.dpi / 72, axes.get_window_extent(), axes.transData.transform(label.point)
    probe = axes.text(0, 0, text, fontsize=_FONT_SIZE, parse_math=False)
    size = probe.get_window_extent()
    probe.remove()
    for distance, (dx, dy), (across, up) in _spots():
        x, y = centre[0] + dx * scale - across * size.width, centre[1] + dy * scale - up * size.height
        box, led = Bbox.from_bounds(x, y, size.width, size.height), distance > _DISTANCES[0]
        inside = frame.contains(box.x0, box.y0) and frame.contains(box.x1, box.y1)
        ambiguous = not led and box.padded(_DISTANCES[0] * scale).count_overlaps(markers) > 1
        if inside and not ambiguous and not box.count_overlaps(taken):
            line = {"arrowstyle": "-", "lw": 0.4, "color": label.colour, "patchA": None, "relpos": (across, up)}
            axes.annotate(
                text,
                label.point,
                (dx, dy),
                textcoords="offset points",
                ha={0: "left", 0.5: "center", 1: "right"}[across],
                va={0: "bottom", 0.5: "center", 1: "top"}[up],
                color=label.colour,
                fontsize=_FONT_SIZE,
                parse_math=False,
                arrowprops=line | {"shrinkA": 0, "shrinkB": 3} if led else None,
            )
            return box
    return None


def _spots() -> Iterator[tuple[int, Point, Point]]:
    """Nearest first: a distance, the offset from the point, and the spot of the label that lies there."""
    for distance in _DISTANCES:
        for x, y in _DIRECTIONS:
            step = distance * (0.8 if x and y else 1)
            yield distance, (x * step, y * step), ((1 - x) / 2, (1 - y) / 2)
