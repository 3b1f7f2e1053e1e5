"""The tables of results/papers/bootstrapped.md."""

from collections.abc import Mapping, Sequence

from ..workshop import Record
from .cells import table, time

_METHODS = {"orion-square": "Square", "orion-hybrid": "Hybrid++", "orion-partitioned": "Partitioned"}
# By network: its title, log N, and for each method its bootstraps and its seconds.
_ORION_2 = {
    "mlp": ("MLP", 14, (0, 0, 0), (1.09, 1.21, 0.62)),
    "lola": ("LoLA", 14, (0, 0, 0), (1.91, 1.48, 1.29)),
    "lenet": ("LeNet", 15, (0, 0, 0), (14.4, 9.33, 9.12)),
    "resnet20": ("ResNet-20", 16, (5, 8, 5), (155.6, 181.4, 139.7)),
    "resnet32": ("ResNet-32", 16, (9, 14, 9), (287.9, 312.1, 260.1)),
}
# Seconds for convolutions, activations, bootstraps, the dense layer, the rest, and all.
_ORION_3 = {
    "orion-square": (54.2, 3.45, 92.6, 1.99, 3.41, 155.6),
    "orion-hybrid": (28.9, 3.14, 144.6, 0.90, 3.85, 181.4),
    "orion-partitioned": (40.4, 3.45, 92.0, 0.46, 3.40, 139.7),
}
_HYPHEN_4 = {
    "resnet20": (16.84, 1.44, 21.08, None, 0.22, 39.58),
    "resnet32": (25.08, 2.50, 33.93, None, 0.25, 61.76),
    "resnet44": (32.51, 3.40, 46.07, None, 0.40, 82.38),
}
_HYPHEN_3 = {
    "multiplexed": (1876, 11, 74.3),
    "hybrid, the fastest": (919, 11, 39.6),
    "hybrid, the fewest rotations": (789, 16, 46.3),
}
_KIM_GUYOT_3 = (10, 51, 303, 4, None, 368)
_PARTS = ("convolutions", "activations", "bootstraps", "dense", "other")


def orion_2(result: Record) -> str:
    rows: list[list[object]] = []
    for name, (title, log_n, bootstraps, seconds) in _ORION_2.items():
        for index, method in enumerate([*_METHODS, "auto"]):
            ours = result[name][method]
            pairs = [f"2^{ours['n'].bit_length() - 1}", str(ours["bootstraps"]), _total(ours)]
            if method in _METHODS:
                pairs = [
                    f"{a} / {b}"
                    for a, b in zip(pairs, (f"2^{log_n}", bootstraps[index], time(seconds[index])), strict=True)
                ]
            rows.append([None if index else title, _METHODS.get(method, "`auto`"), *pairs, ours["rotations"]])
    return table(["Network", "Method", "N", "Bootstraps", "Time", "Our rotations"], rows)


def orion_3(result: Record) -> str:
    return _by_part({title: (result["resnet20"][method], _ORION_3[method]) for method, title in _METHODS.items()})


def hyphen_3(result: Record) -> str:
    rows = [[f"The paper's {packing}", *counts, time(seconds)] for packing, (*counts, seconds) in _HYPHEN_3.items()]
    ours = ((f"`{method}`", result["resnet20"][method]) for method in ("hyphen", "auto"))
    rows += ([title, each["rotations"], each["bootstraps"], _total(each)] for title, each in ours)
    return table(["Packing", "Rotations", "Bootstraps", "Time"], rows)


def hyphen_4(result: Record) -> str:
    columns = {}
    for name, theirs in _HYPHEN_4.items():
        columns[f"ResNet-{name[-2:]}"] = result[name]["hyphen"], theirs
    auto = ", ".join(_total(result[name]["auto"]) for name in _HYPHEN_4)
    large = result["resnet18"]
    return (
        f"{_by_part(columns)}\n\nThe automatic plans take {auto}. ResNet-18 on ImageNet, with quadratics, would take "
        f"({large['bootstraps']:,}) bootstraps and {time(large['predicted_s'], predicted=True)}."
    )


def kim_guyot_3(result: Record) -> str:
    plain = result["plain20"]
    return _by_part({"`coefficient`": (plain["coefficient"], _KIM_GUYOT_3), "`auto`": (plain["auto"], [None] * 6)})


def kernels(result: Record) -> str:
    found = {name[-1]: each["coefficient"] for name, each in result.items() if name.startswith("kernel")}
    return table(["Kernel", *(f"{k}x{k}" for k in found)], [["Time", *map(_total, found.values())]])


def _total(ours: Record) -> str:
    return time(ours["measured_s"]) if "measured_s" in ours else time(ours["predicted_s"], predicted=True)


def _by_part(columns: Mapping[str, tuple[Record, Sequence[float | None]]]) -> str:
    cells = []
    for ours, theirs in columns.values():
        own = [*(time(ours["parts_s"].get(part, 0), predicted=True) for part in _PARTS), _total(ours)]
        cells.append([a if b is None else f"{a} / {time(b)}" for a, b in zip(own, theirs, strict=True)])
    return table(["", *columns], zip([*map(str.capitalize, _PARTS), "**All**"], *cells, strict=True))


TABLES = {each.__name__: each for each in (orion_2, orion_3, hyphen_3, hyphen_4, kim_guyot_3, kernels)}
