"""The usual figures of merit for each task."""

import warnings
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fewbits_base.arrays import Integers
from fewbits_base.errors import InputError
from fewbits_base.readers.checks import listing
from fiw.network import Network
from fiw.processing import ClippedInputWarning, OutputSpec, Task
from qat.data.dataset import Dataset, Split


def predicted_classes(task: Task, scores: NDArray[Any]) -> NDArray[np.int64]:
    """The class of each row of a float model's scores. An integer network has `OutputSpec.classify` instead."""
    return np.asarray(scores[:, 0] > 0 if task == "binary" else scores.argmax(axis=1), dtype=np.int64)


def measure(task: Task, scores: NDArray[np.float64], labels: NDArray[Any]) -> dict[str, Any]:
    """RMSE for a regression; accuracy and confusion matrix (a row per true class) otherwise, and AUC if binary.

    >>> measure("binary", np.array([[-1.0], [2.0], [1.0]]), np.array([0, 0, 1]))
    {'accuracy': 0.6666666666666666, 'confusion': [[1, 1], [0, 1]], 'auc': 0.5}
    """
    if task == "regression":
        return {"rmse": float(np.sqrt(np.mean((scores[:, 0] - labels) ** 2)))}
    return _class_figures(task, scores, predicted_classes(task, scores), labels)


def measure_logits(output: OutputSpec, logits: Integers, labels: NDArray[Any]) -> dict[str, Any]:
    """The figures of an integer network. Its logits decide classes and ranks, as floats may not tell them apart."""
    if output.task == "regression":
        return measure(output.task, output.dequantize(logits), labels)
    return _class_figures(output.task, logits, output.classify(logits), labels)


def measure_network(net: Network, data: Dataset | Split) -> dict[str, Any]:
    """The figures of an integer network on a split, whose label i stands for output i, or on a data set's test split.

    A data set's classes and features are matched to the network's by name.
    """
    split = _matched_test_split(net, data) if isinstance(data, Dataset) else data
    if not isinstance(split, Split):
        raise InputError(f"measure() takes a data set or a split, not a {type(data).__name__}; see load_data()")
    if not len(split):
        raise InputError("the split is empty; give at least one example")
    with warnings.catch_warnings(action="ignore", category=ClippedInputWarning):
        x = net.quantize(split.x)
    classes = max(net.outputs, 2)
    if net.output.task != "regression" and (split.y.dtype.kind == "f" or split.y.max() >= classes):
        raise InputError(f"the labels are not the network's {classes} classes; give data like its training data")
    return measure_logits(net.output, net(x), split.y)


def headline(figures: dict[str, Any]) -> str:
    """The figures that `measure` gave, in a few words."""
    if "rmse" in figures:
        return f"RMSE {figures['rmse']:.4g}"
    auc = "" if figures.get("auc") is None else f", AUC {figures['auc']:.4f}"
    return f"accuracy {figures['accuracy']:.2%}{auc}"


def _class_figures(task: Task, scores: NDArray[Any], predicted: Integers, labels: Integers) -> dict[str, Any]:
    classes = max(scores.shape[1], 2)
    confusion = np.bincount(labels * classes + predicted, minlength=classes**2).reshape(classes, classes)
    figures: dict[str, Any] = {"accuracy": float(np.mean(predicted == labels)), "confusion": confusion.tolist()}
    return figures | ({"auc": _auc(scores[labels == 0, 0], scores[labels == 1, 0])} if task == "binary" else {})


def _matched_test_split(net: Network, data: Dataset) -> Split:
    x, y = data.test.x, data.test.y
    if net.input.feature_names and data.feature_names:
        x = x[:, _positions(net.input.feature_names, data.feature_names, "the data lacks the feature(s)")]
    if net.output.class_names and data.class_names:
        y = _positions(data.class_names, net.output.class_names, "the network lacks the class(es)")[y]
    return Split(x, y)


def _positions(names: tuple[str, ...], among: tuple[str, ...], fault: str) -> NDArray[np.int64]:
    if absent := [name for name in names if name not in among]:
        raise InputError(f"{fault} {listing(absent)}; name them as in training, or pass a split to match by position")
    return np.array([among.index(name) for name in names], dtype=np.int64)


def _auc(negatives: NDArray[Any], positives: NDArray[Any]) -> float | None:
    """The chance that a positive outscores a negative, ties counting half. None if a class is absent."""
    if not len(negatives) or not len(positives):
        return None
    ordered = np.sort(negatives)
    beaten = np.searchsorted(ordered, positives, "left") + np.searchsorted(ordered, positives, "right")
    return float(beaten.mean() / (2 * len(negatives)))
