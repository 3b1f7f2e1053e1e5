"""Decrypted logits as class names and probabilities, or as a regression's values: in a table, CSV or JSON."""

import argparse
import csv
import io
import json
import math
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bfv_runtime.plan import ClientSpec
from fewbits.text import csv_text, printable, table_text
from fewbits_base.arrays import Integers
from fewbits_base.files import write_atomically
from fiw.processing import OutputSpec

_FORMATS = ("table", "csv", "json")

Prediction = dict[str, Any]


def add_output_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("the predictions").add_argument
    add("--format", choices=_FORMATS, help="default: as the output's name ends, or else a table")
    add("-o", "--output", metavar="FILE", help="write them here, and not to standard output")


def write_predictions(
    logits: Integers, spec: ClientSpec, names: Sequence[str] | None, options: argparse.Namespace
) -> None:
    """A line or an object for each input. Without `names`, the inputs are numbered from 1."""
    inputs = range(1, len(logits) + 1) if names is None else names
    labels = output_names(spec.output, logits.shape[1])
    if spec.output.task == "regression":
        found = [{"values": values} for values in spec.output.dequantize(logits).tolist()]
    else:
        found = _classes(logits, spec.output, labels)
    records = [{"input": name, **record} for name, record in zip(inputs, found, strict=True)]
    match options.format or Path(options.output or "").suffix.lower().removeprefix("."):
        case "json":
            text = _json(records, logits)
        case "csv":
            text = _csv(records, labels, spec.output)
        case _:
            text = _table(records, labels, spec.output, logits)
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


def _classes(logits: Integers, output: OutputSpec, labels: list[str]) -> list[Prediction]:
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


def _table(records: list[Prediction], labels: list[str], output: OutputSpec, logits: Integers) -> str:
    if output.task == "regression":
        rows = [[printable(str(each["input"])), *(f"{value:.6g}" for value in each["values"])] for each in records]
        return table_text([["input", *labels], *rows], left_columns=1)
    rows = [["input", "class", "probability", "next likeliest"]]
    for each, row in zip(records, logits.tolist(), strict=True):
        others = [index for index in range(len(labels)) if index != each["index"]]
        if len(others) > 1:  # the logits decide, since small probabilities all round to 0
            others = [max(others, key=row.__getitem__)]
        second = "".join(f"{labels[index]} ({each['probabilities'][index]:.4f})" for index in others)
        rows.append([printable(str(each["input"])), each["class"], f"{each['probability']:.4f}", second])
    return table_text(rows, left_columns=4)


def _csv(records: list[Prediction], labels: list[str], output: OutputSpec) -> str:
    if output.task == "regression":
        rows = [["input", *labels], *([each["input"], *each["values"]] for each in records)]
    else:
        rows = [["input", "class", "probability", *(f"p({label})" for label in labels)]]
        rows += ([each["input"], each["class"], each["probability"], *each["probabilities"]] for each in records)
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
