"""Decrypted logits as classes or labels with probabilities, or as a regression's values: in a table, CSV or JSON."""

import argparse
import csv
import io
import json
import math
import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bfv_runtime.errors import RangeError, WrapError
from bfv_runtime.plan import ClientSpec
from fewbits.cli.inputs import Shown
from fewbits.text import csv_text, printable, table_text, terminal_columns
from fewbits_base.arrays import Integers
from fewbits_base.files import write_atomically
from fiw.processing import OutputSpec

_FORMATS = ("table", "csv", "json")
_LISTED = 10

Prediction = dict[str, Any]


def add_output_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("the predictions").add_argument
    add("--format", choices=_FORMATS, help="default: as the output's name ends, or else a table")
    add("-o", "--output", metavar="FILE", help="write them here, and not to standard output")


def write_decrypted(
    decrypt: Callable[[], Integers], spec: Callable[[], ClientSpec], shown: Shown | None, options: argparse.Namespace
) -> None:
    """Write what `decrypt` gives. Where some inputs are flagged, the others are written, and the error names those."""
    try:
        logits = decrypt()
    except RangeError as error:
        write_predictions(error.logits, spec(), shown, options, error.flagged)
        names = [str(shown.names[index] if shown else index + 1) for index in np.flatnonzero(error.flagged)]
        listed = printable(", ".join(names[:_LISTED])) + f" and {len(names) - _LISTED:,} more" * (len(names) > _LISTED)
        raise WrapError(f"there is no prediction for {listed}: {len(names):,} input(s) {RangeError.CAUSE}") from None
    write_predictions(logits, spec(), shown, options)


def write_predictions(
    logits: Integers,
    spec: ClientSpec,
    shown: Shown | None,
    options: argparse.Namespace,
    flagged: NDArray[np.bool_] | None = None,
) -> None:
    """A line or an object for each input that is not `flagged`. With nothing `shown`, inputs are numbered from 1."""
    output, labels = spec.output, output_names(spec.output, logits.shape[1])
    keys: dict[str, Sequence[Any]] = {"input": range(1, len(logits) + 1) if shown is None else shown.names}
    keys |= {"id": shown.ids} if shown and shown.ids else {}
    titles = ["input", *([shown.id_column] if shown and shown.ids else ())]
    if flagged is not None:
        logits, keys = logits[~flagged], {name: list(compress(each, ~flagged)) for name, each in keys.items()}
    if not spec.exact:
        keys["result"], titles = ["approximate"] * len(logits), [*titles, "result"]
    describe = {"regression": _values, "multilabel": _labels}.get(output.task, _classes)
    found, fronts = describe(logits, output, labels), list(zip(*keys.values(), strict=True))
    match options.format or Path(options.output or "").suffix.lower().removeprefix("."):
        case "json":
            text = _json([dict(zip(keys, a, strict=True)) | b for a, b in zip(fronts, found, strict=True)], logits)
        case "csv":
            text = _csv([[*a, *b] for a, b in zip([titles, *fronts], _csv_rows(found, labels, output), strict=True)])
        case _:
            rows = zip([titles, *fronts], _table_rows(found, labels, output, logits), strict=True)
            cells = [[*(printable(str(each)) for each in front), *rest] for front, rest in rows]
            left = len(titles) if output.task == "regression" else len(cells[0])
            text = table_text(cells, left, None if options.output else terminal_columns())
    if options.output is None:
        sys.stdout.write(text)
    else:
        write_atomically(options.output, text.encode())


def output_names(output: OutputSpec, outputs: int) -> list[str]:
    """A name for each class, or for each value of a regression."""
    if output.class_names is not None:
        return list(output.class_names)
    if output.task == "regression":
        return ["value"] if outputs == 1 else [f"value {index}" for index in range(outputs)]
    return [str(index) for index in range(2 if output.task == "binary" else outputs)]


def _values(logits: Integers, output: OutputSpec, labels: list[str]) -> list[Prediction]:
    return [{"values": values} for values in output.dequantize(logits).tolist()]


def _labels(logits: Integers, output: OutputSpec, labels: list[str]) -> list[Prediction]:
    found: list[Prediction] = [{"labels": list(compress(labels, row))} for row in output.classify(logits).tolist()]
    chances = np.exp(-np.logaddexp(0, -output.dequantize(logits))).tolist()
    return (
        [each | {"probabilities": row} for each, row in zip(found, chances, strict=True)]
        if output.has_probabilities
        else found
    )


def _classes(logits: Integers, output: OutputSpec, labels: list[str]) -> list[Prediction]:
    if not output.has_probabilities:
        return [{"class": labels[index], "index": index} for index in output.classify(logits).tolist()]
    if output.task == "binary":
        scores = output.dequantize(logits)
        gaps = np.hstack([np.minimum(-scores, 0), np.minimum(scores, 0)])
    else:
        exact = logits.astype(object)
        gaps = replace(output, offset=0.0).dequantize(exact - exact.max(axis=1, keepdims=True))
    weights: NDArray[np.float64] = np.exp(gaps)
    probabilities = (weights / weights.sum(axis=1, keepdims=True)).tolist()
    return [
        {"class": labels[index], "index": index, "probability": row[index], "probabilities": row}
        for index, row in zip(output.classify(logits).tolist(), probabilities, strict=True)
    ]


def _table_rows(records: list[Prediction], labels: list[str], output: OutputSpec, logits: Integers) -> list[list[str]]:
    if output.task == "regression":
        return [labels, *([f"{value:.6g}" for value in each["values"]] for each in records)]
    if output.task == "multilabel":
        names = [f"p({label})" for label in labels] if output.has_probabilities else []
        chances = ([f"{p:.4f}" for p in each.get("probabilities", ())] for each in records)
        return [
            ["labels", *names],
            *([", ".join(a["labels"]) or "none", *b] for a, b in zip(records, chances, strict=True)),
        ]
    if not output.has_probabilities:
        return [["class"], *([each["class"]] for each in records)]
    rows = [["class", "probability", "next likeliest"]]
    for each, row in zip(records, logits.tolist(), strict=True):
        others = [index for index in range(len(labels)) if index != each["index"]]
        if len(others) > 1:  # the logits decide, since small probabilities all round to 0
            others = [max(others, key=row.__getitem__)]
        second = "".join(f"{labels[index]} ({each['probabilities'][index]:.4f})" for index in others)
        rows.append([each["class"], f"{each['probability']:.4f}", second])
    return rows


def _csv_rows(records: list[Prediction], labels: list[str], output: OutputSpec) -> list[list[Any]]:
    if output.task == "regression":
        return [labels, *(each["values"] for each in records)]
    chances = [f"p({label})" for label in labels] if output.has_probabilities else []
    if output.task == "multilabel":
        flags = ([int(label in each["labels"]) for label in labels] for each in records)
        return [[*labels, *chances], *([*a, *b.get("probabilities", ())] for a, b in zip(flags, records, strict=True))]
    if not chances:
        return [["class"], *([each["class"]] for each in records)]
    rows = ([each["class"], each["probability"], *each["probabilities"]] for each in records)
    return [["class", "probability", *chances], *rows]


def _csv(rows: list[list[Any]]) -> str:
    text = io.StringIO()
    cells = ([csv_text(cell) if isinstance(cell, str) else cell for cell in row] for row in rows)
    csv.writer(text, lineterminator="\n").writerows(cells)
    return text.getvalue()


def _json(records: list[Prediction], logits: Integers) -> str:
    lines = []
    for record, row in zip(records, logits.tolist(), strict=True):
        if "values" in record:  # JSON has no infinity
            record["values"] = [value if math.isfinite(value) else None for value in record["values"]]
        lines.append(json.dumps({**record, "logits": row}))
    return "[\n" + ",\n".join(lines) + "\n]\n"
