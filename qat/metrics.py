"""The usual figures of merit for each task."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fewbits_base.arrays import Integers
from fewbits_base.errors import InputError
from fewbits_base.readers.checks import listing
from fiw.processing import ClippedInputWarning, OutputSpec, Task
from fiw.real.network import AnyNetwork
from qat.data.dataset import Dataset, Split

_LISTED_CLASSES = 10
_RARE = 0.4  # a class with less than this part of an equal share makes a task imbalanced


def predicted_classes(task: Task, scores: NDArray[Any]) -> NDArray[np.int64]:
    """The class of each row of a float model's scores. An integer network has `OutputSpec.classify` instead."""
    if task == "multilabel":
        return (scores > 0).astype(np.int64)
    return np.asarray(scores[:, 0] > 0 if task == "binary" else scores.argmax(axis=1), dtype=np.int64)


def measure(
    task: Task, scores: NDArray[np.float64], labels: NDArray[Any], names: Sequence[str] | None = None
) -> dict[str, Any]:
    """RMSE for a regression; accuracy and confusion matrix (a row per true class) otherwise, and AUC if binary.

    Where a class is rare, its average precision is given too. Several labels get the mean of theirs.

    >>> measure("binary", np.array([[-1.0], [2.0], [1.0]]), np.array([0, 0, 1]))
    {'accuracy': 0.6666666666666666, 'confusion': [[1, 1], [0, 1]], 'auc': 0.5}
    """
    if task != "regression":
        return _class_figures(task, scores, predicted_classes(task, scores), labels, names)
    squares = np.mean((scores - labels.reshape(len(labels), -1)) ** 2, axis=0)
    each = dict(zip(names or map(str, range(len(squares))), np.sqrt(squares).tolist(), strict=True))
    return {"rmse": float(np.sqrt(squares.mean()))} | ({"rmse_by_target": each} if len(each) > 1 else {})


def measure_logits(output: OutputSpec, logits: Integers, labels: NDArray[Any]) -> dict[str, Any]:
    """The figures of an integer network. Its logits decide classes and ranks, as floats may not tell them apart."""
    if output.task == "regression":
        return measure(output.task, output.dequantize(logits), labels, output.class_names)
    return _class_figures(output.task, logits, output.classify(logits), labels, output.class_names)


def measure_network(net: AnyNetwork, data: Dataset | Split) -> dict[str, Any]:
    """The figures of a network on a split, whose label i stands for output i, or on a data set's test split.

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
    if split.y[0].size != (net.outputs if net.output.task in ("regression", "multilabel") else 1):
        raise InputError(
            f"each example has {split.y[0].size} label(s), and the task is {net.output.task!r}; "
            "give data like the training data, or import the model with another task"
        )
    if net.output.task != "regression" and (split.y.dtype.kind == "f" or split.y.max() >= classes):
        raise InputError(f"the labels are not the network's {classes} classes; give data like its training data")
    return measure_logits(net.output, net(x), split.y)


def headline(figures: dict[str, Any]) -> str:
    """The figures that `measure` gave, in a few words."""
    if "rmse_by_target" in figures:
        return "RMSE " + ", ".join(f"{value:.4g} for {name}" for name, value in figures["rmse_by_target"].items())
    if "rmse" in figures:
        return f"RMSE {figures['rmse']:.4g}"
    words = [f"accuracy {figures['accuracy']:.2%}" + " of all labels" * ("all_right" in figures)]
    words += [] if figures.get("auc") is None else [f"AUC {figures['auc']:.4f}"]
    if (precision := figures.get("average_precision")) is not None:
        of = f"for {figures['positive_class']!r}" if "positive_class" in figures else "in the mean"
        words.append(f"average precision {precision:.4f} {of}")
    return ", ".join(words)


def clipping_note(clipped: dict[str, dict[str, Any]]) -> str:
    """The share of each class's training examples that is clipped, in its worst feature. The worst come first."""
    worst = sorted(clipped.items(), key=lambda each: -each[1]["share"])[:_LISTED_CLASSES]
    shares = (f"{of['share']:.1%} of {name!r}" + f" in {of['feature']!r}" * (of["share"] > 0) for name, of in worst)
    return ", ".join(shares) + ", and no more of any other" * (len(clipped) > _LISTED_CLASSES)


def _class_figures(
    task: Task, scores: NDArray[Any], predicted: Integers, labels: Integers, names: Sequence[str] | None
) -> dict[str, Any]:
    figures: dict[str, Any] = {"accuracy": float(np.mean(predicted == labels))}
    if task == "multilabel":
        each = [_average_precision(*pair) for pair in zip(scores.T, labels.T == 1, strict=True) if pair[1].any()]
        all_right = float((predicted == labels).all(axis=1).mean())
        return figures | {"all_right": all_right, "average_precision": float(np.mean(each)) if each else None}
    classes = max(scores.shape[1], 2)
    confusion = np.bincount(labels * classes + predicted, minlength=classes**2).reshape(classes, classes)
    figures["confusion"] = confusion.tolist()
    if task == "binary":
        figures["auc"], scores = _auc(scores[labels == 0, 0], scores[labels == 1, 0]), np.hstack([0 * scores, scores])
    counts = confusion.sum(axis=1)
    rarest = int(np.where(counts > 0, counts, len(labels)).argmin())
    if 0 < counts[rarest] < _RARE * len(labels) / classes and len(labels) >= 10 * classes:
        leads = scores[:, rarest].astype(object) - np.delete(scores, rarest, axis=1).max(axis=1)
        figures["average_precision"] = _average_precision(leads, labels == rarest)
        figures["positive_class"] = names[rarest] if names else str(rarest)
    return figures


def _matched_test_split(net: AnyNetwork, data: Dataset) -> Split:
    x, y = data.test.x, data.test.y
    if net.input.feature_names and data.feature_names:
        x = x[:, _positions(net.input.feature_names, data.feature_names, "the data lacks the feature(s)")]
    if net.output.class_names and data.class_names:
        if y.ndim == 2:
            y = y[:, _positions(net.output.class_names, data.class_names, "the data lacks the label(s)")]
        else:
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


def _average_precision(scores: NDArray[Any], is_positive: NDArray[np.bool_]) -> float:
    """The mean, over the positives, of the share of positives among all that score at least as high."""
    everyone, positives = np.sort(scores), np.sort(scores[is_positive])
    as_high = (len(each) - np.searchsorted(each, positives, "left") for each in (positives, everyone))
    return float(np.divide(*as_high).mean())
