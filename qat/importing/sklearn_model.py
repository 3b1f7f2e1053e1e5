"""A fitted scikit-learn pipeline as dense layers on a table's features, with what it makes of a sample."""

import warnings
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn import exceptions, pipeline
from sklearn.utils.validation import check_is_fitted

from fewbits_base.errors import InputError, NetworkError
from fewbits_base.readers import frames
from fewbits_base.readers.arrays import as_array
from fewbits_base.readers.checks import DataWarning
from fewbits_base.readers.named import features_by_name, readings
from fewbits_base.readers.text import tidy
from fiw.real.floatnet import Floats
from qat.importing.refusals import UnsupportedModelError
from qat.importing.sklearn_heads import Head, head_of, own_scores
from qat.importing.sklearn_steps import Column, Raw, Tracker


@dataclass(frozen=True, eq=False)
class Fitted:
    """All transformers are in the first layer of `head`. `rows` is the sample as features, with its gaps filled."""

    name: str
    head: Head
    feature_names: tuple[str, ...] | None
    fill: tuple[float, ...] | None
    is_flag: NDArray[np.bool_]  # the features that stand for a category
    rows: Floats
    predicted: Floats  # by the pipeline itself, as are the `chances`
    chances: Floats | None


def read_pipeline(model: Any, x: Any) -> Fitted:
    """Read a fitted pipeline, and run it on the rows `x`. Refuses one with unsupported steps, and names them all."""
    try:
        check_is_fitted(model)
    except (exceptions.NotFittedError, TypeError, AttributeError) as error:
        raise InputError(f"a {type(model).__name__} is no fitted scikit-learn model; call its fit() first") from error
    model, tracker = getattr(model, "best_estimator_", model), Tracker()
    x = x if frames.is_frame(x) else as_array(x.toarray() if hasattr(x, "toarray") else x, "the rows")
    is_named = bool(keys := _fitted_names(model))
    if len(x.shape) != 2 or not x.shape[0] or (not frames.is_frame(x) and is_named):
        raise InputError("x holds no rows like those that the model was fitted on; give such a data frame or array")
    names = [tidy(each) for each in keys] if is_named else [f"x{i}" for i in range(x.shape[1])]
    columns: list[Column] = [Raw(name) for name in names]
    name, last = type(model).__name__, model
    while isinstance(last := getattr(last, "best_estimator_", last), pipeline.Pipeline):
        *steps, (name, last) = last.steps
        for label, step in steps:
            columns = tracker.through(label, step, columns)
    try:
        head = head_of(last)
    except NetworkError as error:
        tracker.offences.append((name, type(last).__name__, str(error)))
    if tracker.offences:
        raise UnsupportedModelError(tracker.offences)
    try:
        predicted, chances = own_scores(model, head, x[keys] if is_named else x)
    except Exception as error:  # scikit-learn and the frames' libraries each raise their own kinds
        raise InputError(f"the model fails on x ({error!r}); give rows like those that it was fitted on") from error

    sums = tracker.combined(columns, *head.layers[0])
    features = _in_order(tracker, names, is_named)
    first = np.array([[each.weights.get(name, 0.0) for name in features] for each in sums])
    head = replace(head, layers=[(first, np.array([each.constant for each in sums])), *head.layers[1:]])
    table = frames.table_of_frame(x) if is_named else frames.table_of_columns(names, np.asarray(x).T, "the rows")
    with warnings.catch_warnings(action="ignore", category=DataWarning):  # the model has taken these rows as they are
        rows = features_by_name(table, features)
    medians = [float(np.median(known)) if len(known := each[~np.isnan(each)]) else 0.0 for each in rows.T]
    fill = tuple(tracker.fills.get(name, median) for name, median in zip(features, medians, strict=True))
    takes_gaps = bool(tracker.fills) or any(name.endswith("=") for name in tracker.features)
    return Fitted(
        f"{name} ({type(last).__name__})",
        head,
        tuple(features) if is_named or features != names else None,
        fill if takes_gaps else None,
        np.array([name not in names for name in features]),
        np.where(np.isnan(rows), fill, rows),
        predicted,
        chances,
    )


def _fitted_names(model: Any) -> list[str]:
    """The columns that the first real step was fitted on, if they had names."""
    while isinstance(model := getattr(model, "best_estimator_", model), pipeline.Pipeline):
        model = next(step for _, step in model.steps if step not in (None, "passthrough"))
    return list(getattr(model, "feature_names_in_", ()))


def _in_order(tracker: Tracker, columns: list[str], is_named: bool) -> list[str]:
    """The features, column by column. Rows with no names are taken by place, so there every column has some."""
    by_column: dict[str, list[str]] = {name: [] for name in columns}
    for feature in tracker.features:
        by_column[next(column for column, _ in readings(feature) if column in by_column)].append(feature)
    if not is_named and any(each != [name] for name, each in by_column.items() if each):
        for name, each in by_column.items():  # and there are more features than columns, which tells the two apart
            each += [f"{name}="] if each != [name] and f"{name}=" not in each else []
    return [feature for name, each in by_column.items() for feature in each or [name] * (not is_named)]
