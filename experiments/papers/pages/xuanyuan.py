"""The tables of results/papers/xuanyuan.md."""

from collections import Counter
from collections.abc import Mapping, Sequence

from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import ScalarFormatter

from ..workshop import Record
from .cells import table, time

_COLUMNS = ["Add PC", "Add CC", "Mul PC", "Mul CC", "Rotations"]
_OURS = [["plaintext additions"], ["additions"], ["plaintext products", "scalar products"], ["squares"], ["rotations"]]

# Each part has the last of our layers that belongs to it, and the paper's counts in the order of _COLUMNS.
# The rows that the paper calls Flat are added to the layers before them.
Parts = Mapping[str, tuple[str, Sequence[int]]]
_ME: Parts = {
    "Conv1": ("conv1", [5, 44, 45, 0, 4]),
    "Square1": ("square1", [0, 0, 0, 1, 0]),
    "Conv2-Dense1": ("dense1", [1, 38, 32, 0, 39]),
    "Square2": ("square2", [0, 0, 0, 1, 0]),
    "Dense2": ("dense2", [1, 12, 10, 0, 13]),
}
_CRYPTONETS_HS: Parts = {
    **_ME,
    "Conv1": ("conv1", [5, 124, 125, 0, 4]),
    "Conv2-Dense1": ("dense1", [1, 103, 100, 0, 104]),
    "Dense2": ("dense2", [1, 13, 10, 0, 14]),
}
_LOLA: Parts = {
    **_CRYPTONETS_HS,
    "Conv2-Dense1": ("dense1", [0, 246, 13, 0, 246]),
    "Dense2": ("dense2", [0, 139, 10, 0, 130]),
}
_CE: Parts = {
    "Conv1": ("conv1", [18, 483, 486, 0, 15]),
    "Square1": ("square1", [0, 0, 0, 3, 0]),
    "Pool1-Conv3": ("conv3", [65, 3335, 3328, 0, 2581]),
    "Square2": ("square2", [0, 0, 0, 1, 0]),
    "Pool2-Dense1": ("dense1", [1, 260, 256, 0, 261]),
    "Square3": ("square3", [0, 0, 0, 1, 0]),
    "Dense2": ("dense2", [1, 14, 10, 0, 15]),
}
# The paper's name for a network under a method, its counts, and its time.
_PUBLISHED = {
    ("me-mnist", "halevi-shoup"): ("ME", _ME, "0.97 s"),
    ("lola-mnist", "halevi-shoup"): ("CryptoNets-HS", _CRYPTONETS_HS, "2.7 s"),
    ("lola-mnist", "lola-stacked"): ("LoLa-MNIST", _LOLA, "2.2 s on 8 cores"),
    ("ce-cifar", "halevi-shoup"): ("CE", _CE, None),
}
_ACCURACY = {"me-mnist": "98.7%", "lola-mnist": "98.95%", "ce-cifar": "73.1%"}


def networks(result: Record) -> str:
    rows = []
    for name, theirs in _ACCURACY.items():
        net = result[name]
        training = f"{net['epochs']} epochs at 4 bits" if "epochs" in net else "the shipped `lola-mnist-2bit`"
        rows.append([f"`{name}`", training, f"{net['accuracy']:.2%}", theirs])
    return table(["Network", "Our training", "Test accuracy", "Paper"], rows)


def table_1(result: Record) -> str:
    rows = [row for key in list(_PUBLISHED)[:3] for row in _breakdown(result, *key)]
    return table(["Model", "Layers", "All", *_COLUMNS], rows)


def ce(result: Record) -> str:
    return table(["Layers", "All", *_COLUMNS], [row[1:] for row in _breakdown(result, "ce-cifar", "halevi-shoup")])


def times(result: Record) -> str:
    rows = []
    for name in _ACCURACY:
        for method, plan in result[name]["plans"].items():
            measured, theirs = plan["measured_s"], _PUBLISHED.get((name, method), ("", {}, None))[2]
            native = time(measured["native"]) if measured else time(plan["predicted_s"], predicted=True)
            shape = [str(plan["n"]), plan["instances"], plan["rotations"]]
            rows.append(
                [f"`{name}`", f"`{method}`", *shape, native, time(measured["seal"]) if measured else None, theirs]
            )
    return table(["Network", "Method", "N", "Instances", "Rotations", "`native`", "`seal`", "Paper"], rows)


def figure_2(result: Record) -> Figure:
    figure = Figure(figsize=(8.4, 3.8), layout="constrained")
    panels = [("inputs", "outputs"), ("outputs", "inputs")]
    for axes, (varied, fixed) in zip(figure.subplots(1, 2, sharey=True), panels, strict=True):
        points = result[f"by_{varied}"]
        sizes = [point[varied] for point in points]
        for index, method in enumerate(points[0]["compiled"]):
            style = {"color": f"C{index}", "marker": "os^D"[index], "label": method, "markersize": 5}
            axes.plot(sizes, [point["compiled"][method] for point in points], **style)
            if method in points[0]["formula"]:
                formula = [point["formula"][method] for point in points]
                axes.plot(sizes, formula, "--", color=f"C{index}", linewidth=3, alpha=0.45)
        axes.set(xscale="log", yscale="log", xlabel=varied, title=f"{points[0][fixed]} {fixed}")
        axes.set_xticks(sizes, map(str, sizes))
        axes.minorticks_off()
        axes.yaxis.set_major_formatter(ScalarFormatter())
    figure.axes[0].set_ylabel("rotations")
    handles, _ = figure.axes[0].get_legend_handles_labels()
    key = Line2D([], [], linestyle="--", color="grey", linewidth=3, alpha=0.6, label="the paper's formula")
    figure.legend(handles=[*handles, key], loc="outside lower center", ncols=5, frameon=False)
    return figure


def _breakdown(result: Record, name: str, method: str) -> list[list[object]]:
    """Ours / the paper's. Our layers are gathered into the paper's parts: each ends with the layer that it names."""
    title, parts, _ = _PUBLISHED[name, method]
    layers = iter(result[name]["plans"][method]["layers"].items())
    counts: dict[str, tuple[Sequence[int], Sequence[int]]] = {}
    for part, (last, theirs) in parts.items():
        found: Counter[str] = Counter()
        for layer, operations in layers:
            found.update(operations)
            if last in layer.split("+"):
                break
        else:
            raise SystemExit(f"the plan of {name} has no layer {last} where the paper has {part}")
        counts[part] = [sum(found[kind] for kind in kinds) for kinds in _OURS], theirs
    ours, theirs = ([sum(column) for column in zip(*side, strict=True)] for side in zip(*counts.values(), strict=True))
    rows: list[list[object]] = []
    for part, (a, b) in (counts | {"**Total**": (ours, theirs)}).items():
        pairs = zip([sum(a), *a], [sum(b), *b], strict=True)
        rows.append([None if rows else title, part, *(f"{x:,} / {y:,}" if x or y else None for x, y in pairs)])
    return rows


TABLES = {each.__name__: each for each in (networks, table_1, ce, times)}
