"""The tables of results/papers/orion.md."""

from statistics import geometric_mean

from ..workshop import Record
from .cells import table, time

_METHODS = {"orion-square": "Square", "orion-hybrid": "Hybrid++", "orion-partitioned": "Partitioned"}
_HOISTINGS = ("none", "single", "double")


def findings(result: Record) -> str:
    kernels = result["kernels"]
    strided = [name for name in kernels if " s2 " in name]
    plain = [name for name in kernels if name not in strided]

    def wins(method: str, names: list[str], setting: str) -> str:
        fastest = [min(_METHODS, key=lambda each: kernels[name][each][setting]["measured_s"]) for name in names]
        return f"On {fastest.count(method)} of {len(names)} layers"

    def seconds(name: str) -> float:
        return float(kernels[name]["orion-partitioned"]["short"]["measured_s"])

    # A strided layer comes right after the layer that it is the strided form of.
    slower = geometric_mean(seconds(name) / seconds(list(kernels)[list(kernels).index(name) - 1]) for name in strided)
    best = min(result["copies"], key=lambda count: result["copies"][count]["measured_s"])
    none, single, double = (result["hoisting"][each]["measured_s"] for each in _HOISTINGS)
    rows = [
        ["Partitioned is fastest at the least level", "Consistently", wins("orion-partitioned", plain, "short")],
        ["Hybrid++ is fastest at an equal level", "Not stated", wins("orion-hybrid", plain, "long")],
        ["Square is fastest under a stride", "In sum", wins("orion-square", strided, "short")],
        ["A stride makes a convolution slower by", "Often 4 times", f"{slower:.1f} times, partitioned"],
        ["The best number of copies for 1024→256, of 32 that fit", "8", best],
        [
            "Double hoisting beats single and no hoisting by",
            "2 and 10 times, on rotations alone",
            f"{single / double:.1f} and {none / double:.1f} times, on a whole layer",
        ],
    ]
    return table(["Finding", "Paper", "Ours"], rows)


def counts(result: Record) -> str:
    rows = [
        [name, *(f"{run['products']:,} / {run['rotations']}" for run in (kernel[m]["short"] for m in _METHODS))]
        for name, kernel in result["kernels"].items()
    ]
    return table(["Layer", *_METHODS.values()], rows)


def times(result: Record) -> str:
    rows = []
    for name, kernel in result["kernels"].items():
        short, long = ([kernel[method][setting] for method in _METHODS] for setting in ("short", "long"))
        rows.append([name, ", ".join(str(run["primes"]) for run in short), *_marked(short), *_marked(long)])
    titles = [f"{title}, {setting} q" for setting in ("short", "long") for title in _METHODS.values()]
    return table(["Layer", "Primes of the short q", *titles], rows)


def copies(result: Record) -> str:
    runs = list(result["copies"].values())
    rows = [[title, *(run[title.lower()] for run in runs)] for title in ("Products", "Rotations")]
    return table(["Copies", *result["copies"]], [*rows, ["Time", *_marked(runs)]])


def hoisting(result: Record) -> str:
    runs = [result["hoisting"][each] for each in _HOISTINGS]
    rows = [["Rotations", *(run["rotations"] for run in runs)], ["Time", *_marked(runs)]]
    return table(["Hoisting", *(f"`{each}`" for each in _HOISTINGS)], rows)


def _marked(runs: list[Record]) -> list[str]:
    """Their times, the least in bold."""
    times = [run["measured_s"] for run in runs]
    return [f"**{time(each)}**" if each == min(times) else time(each) for each in times]


TABLES = {each.__name__: each for each in (findings, counts, times, copies, hoisting)}
