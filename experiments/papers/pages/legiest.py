"""The tables of results/papers/legiest.md."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure

from ..baseline import predicted_seconds
from ..workshop import Record
from .cells import saving, table, time

_DATA = {"mnist": "MNIST", "cifar10": "CIFAR-10"}
_METHODS = {"max": "PTQ, `max`", "range": "PTQ, `range`", "fixed": "PTQ, `fixed`", "qat": "QAT"}


class Row(NamedTuple):
    """Of the paper's Table II."""

    accuracy_percent: float
    fiw_bits: int
    minutes: float
    instances: int


# Accuracy in percent and width, for each of _METHODS.
_TABLE_1 = {
    ("mnist", "32"): [(98.43, 237), (98.43, 231), (98.43, 233), (98.6, 238)],
    ("mnist", "8"): [(98.41, 69), (98.44, 63), (98.44, 64), (98.51, 70)],
    ("mnist", "3"): [(94.39, 32), (44.03, 26), (79.04, 27), (98.3, 38)],
    ("mnist", "2"): [(14.4, 20), (11.35, 3), (11.53, 6), (98.46, 29)],
    ("cifar10", "32"): [(73.09, 583), (73.09, 571), (73.09, 570), (73.28, 614)],
    ("cifar10", "8"): [(73.0, 202), (73.18, 187), (73.09, 186), (73.04, 205)],
    ("cifar10", "4"): [(52.24, 135), (18.67, 123), (9.96, 128), (72.49, 153)],
}
_TABLE_2 = {
    ("mnist", "32"): Row(98.6, 238, 98.45, 7),
    ("mnist", "8"): Row(98.51, 70, 41.63, 3),
    ("mnist", "4"): Row(98.65, 45, 12.2, 1),
    ("mnist", "2"): Row(98.46, 29, 8.78, 1),
    ("cifar10", "32"): Row(73.28, 614, 12801, 30),
    ("cifar10", "8"): Row(73.04, 205, 4267, 10),
    ("cifar10", "4"): Row(72.49, 153, 3413, 8),
    ("cifar10", "2"): Row(69.14, 124, 2560, 6),
}
# N, the bits of q, and the plaintext moduli.
_TABLE_3 = {
    ("mnist", "8"): (16384, 389, "see below"),
    ("mnist", "4"): (16384, 389, "see below"),
    ("mnist", "2"): (16384, 389, "1 of 30 bits"),
    ("cifar10", "8"): (32768, 825, "10 of 21 to 23 bits"),
    ("cifar10", "4"): (32768, 825, "8 of 21 to 23 bits"),
    ("cifar10", "2"): (32768, 825, "6 of 21 to 22 bits"),
}
_SAVINGS = [("mnist", "8", "80%"), ("cifar10", "8", "40%"), ("mnist", "4", "28%")]  # each down to 2 bits


def instance_seconds(study: Record, bits: str) -> float:
    return predicted_seconds(study["timed"][bits]["operations"], study["operation_s"])


def sequential_seconds(study: Record, bits: str) -> float:
    return instance_seconds(study, bits) * len(study["timed"][bits]["moduli"])


def schedules(result: Record) -> str:
    rows = []
    for key, name in _DATA.items():
        runs = result[key]["methods"]["qat"]
        epochs = ", ".join(f"{run['epochs']} at {bits} bits" for bits, run in runs.items())
        rows.append([name, result[key]["float_epochs"], epochs])
    return table(["Data", "Epochs in floats", "Further epochs of QAT"], rows)


def table_1(result: Record) -> str:
    rows: list[list[object]] = []
    for key, name in _DATA.items():
        methods = result[key]["methods"]
        for bits in methods["qat"]:
            ours = (methods[method][bits] for method in _METHODS)
            rows.append([name, bits, "ours", *(f"{run['accuracy']:.2%}, {run['fiw_bits']}" for run in ours)])
            cells = [f"*{percent:.2f}%, {width}*" for percent, width in _TABLE_1.get((key, bits), [])]
            if not cells and (row := _TABLE_2.get((key, bits))):
                cells = ["", "", "", f"*{row.accuracy_percent:.2f}%, {row.fiw_bits}*"]
            if cells:
                rows.append([None, None, "*paper*", *cells])
    return table(["Data", "Bits", "", *_METHODS.values()], rows)


def table_2(result: Record) -> str:
    rows = []
    for key, bits, study, entry in _timed(result):
        theirs, fiw_bits = _TABLE_2[key, bits], study["methods"]["qat"][bits]["fiw_bits"]
        ours = [fiw_bits, len(entry["moduli"]), time(sequential_seconds(study, bits), predicted=True)]
        paper = [theirs.fiw_bits, theirs.instances, f"{theirs.minutes:,g} min"]
        rows.append([_DATA[key], bits, *(cell for pair in zip(ours, paper, strict=True) for cell in pair)])
    return table(["Data", "Bits", "Width", "Paper", "Instances", "Paper", "Sequential time", "Paper"], rows)


def instances(result: Record) -> str:
    def row(study: Record, counts: Record) -> list[object]:
        seconds = predicted_seconds(counts, study["operation_s"])
        return [counts["rotations"], counts["plaintext products"], time(seconds, predicted=True)]

    rows = []
    for key, bits, study, entry in _timed(result):
        theirs, zeros = _TABLE_2[key, bits], study["methods"]["qat"][bits]["zero_share"]
        each = f"{theirs.minutes / theirs.instances:.1f} min"
        rows.append([_DATA[key], bits, f"{zeros:.0%}", *row(study, entry["operations"]), each])
        if bits == "2":
            rows.append([_DATA[key], "2, no skipping", f"{zeros:.0%}", *row(study, study["operations_with_zeros"]), ""])
    return table(["Data", "Bits", "Zero weights", "Rotations", "Products", "Time of an instance", "Paper"], rows)


def check(result: Record) -> str:
    rows = []
    for maps, run in result["mnist"]["checks"].items():
        counts, measured, predicted = run["operations"], run["measured_s"], run["predicted_s"]
        times = f"{measured:.1f} s", f"({predicted:.1f} s)", f"{predicted / measured - 1:+.0%}"
        rows.append([f"{maps} of 50", counts["rotations"], counts["plaintext products"], *times])
    return table(["Maps", "Rotations", "Products", "Measured", "Predicted", "Error"], rows)


def table_3(result: Record) -> str:
    rows = []
    for key, bits, study, entry in _timed(result):
        ring, sizes = study["ring"], sorted({t.bit_length() for t in entry["moduli"]})
        span = f"{sizes[0]} to {sizes[-1]}" if len(sizes) > 1 else sizes[0]
        q = f"{ring['data_bits']} + {ring['special_bits']}"
        n, q_bits, moduli = _TABLE_3.get((key, bits), (None, None, None))
        ours = [str(ring["n"]), q, f"{len(entry['moduli'])} of {span} bits"]
        rows.append([_DATA[key], bits, *ours, n and f"{n}, {q_bits}", moduli])
    header = ["Data", "Bits", "N", "Data + special bits of q", "Plaintext moduli", "Paper: N, q", "Paper: moduli"]
    return table(header, rows)


def savings(result: Record) -> str:
    rows = []
    for key, bits, claimed in _SAVINGS:
        study = result[key]
        measures: list[Callable[[Record, str], float]] = [sequential_seconds, _instance_count, instance_seconds]
        cells = [saving(measure(study, bits), measure(study, "2")) for measure in (*measures, _automatic_seconds)]
        rows.append([f"{_DATA[key]}, {bits} bits to 2", claimed, *cells])
    return table(["Saving", "Paper", "Ours", "By instances alone", "By zero skipping alone", "Automatic plan"], rows)


def automatic(result: Record) -> str:
    rows = []
    for key, bits, study, entry in _timed(result):
        if "automatic" not in entry:
            continue
        plan, proven_bits = entry["automatic"], study["methods"]["qat"][bits]["proven_bits"]
        times = [time(plan["predicted_s"], predicted=True), time(plan["measured_s"]) if "measured_s" in plan else None]
        rows.append([_DATA[key], bits, proven_bits, str(plan["n"]), plan["instances"], plan["rotations"], *times])
    return table(["Data", "Bits", "Proven width", "N", "Instances", "Rotations", "Predicted", "Measured"], rows)


def figure_1(result: Record) -> Figure:
    figure = Figure(figsize=(8.4, 3), layout="constrained")
    for axes, (key, name) in zip(figure.subplots(1, 2), _DATA.items(), strict=True):
        weights = result[key]["weights"]
        edges = np.linspace(-weights["reach"], weights["reach"], len(weights["counts"]) + 1)
        axes.stairs(weights["counts"], edges, fill=True)
        title = f"{name}: mean {weights['mean']:.3f}, deviation {weights['deviation']:.3f}"
        axes.set(title=title, xlabel="weight", ylabel="number of weights", yscale="log", ylim=(0.7, None))
    return figure


def _timed(result: Record) -> Iterator[tuple[str, str, Record, Record]]:
    for key in _DATA:
        yield from ((key, bits, result[key], entry) for bits, entry in result[key]["timed"].items())


def _instance_count(study: Record, bits: str) -> float:
    return len(study["timed"][bits]["moduli"])


def _automatic_seconds(study: Record, bits: str) -> float:
    return float(study["timed"][bits]["automatic"]["predicted_s"])


TABLES = {each.__name__: each for each in (savings, schedules, table_1, table_2, instances, check, table_3, automatic)}
