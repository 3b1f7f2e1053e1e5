"""Take examples from arrays, from named arrays, or from a sequence of (input, label) pairs."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeGuard

import numpy as np
from numpy.typing import NDArray

from fewbits_base.arrays import Shape
from fewbits_base.errors import InputError
from fewbits_base.readers.arrays import SPLIT_NAMES, TRAIN, as_array, as_inputs, as_text, names_in, sort_arrays
from fewbits_base.readers.checks import listing
from fewbits_base.readers.frames import column_names
from fiw.processing import Task
from qat.data.examples import Examples
from qat.data.pairs import redraw_of, stacked


def from_named(arrays: Mapping[str, Any], shape: Shape | None, source: str, task: Task | None = None) -> Examples:
    """Examples from `x` and `y`, or from `x_train`, `y_train`, `x_test` and so on."""
    found = sort_arrays(arrays, source)
    splits = sorted({split for split, _ in found})
    if TRAIN not in splits or len(found) != 2 * len(splits):
        raise InputError(
            f"{source} holds {listing(arrays) or 'no arrays'}; "
            "give x and y, or x_train and y_train, with x_val and y_val or x_test and y_test if you have them"
        )
    pairs = [(as_inputs(found[split, "x"], shape, source), as_labels(found[split, "y"], task)) for split in splits]
    for x, y in pairs:
        if len(x) != len(y):
            raise InputError(f"{source} has {len(x):,} inputs for {len(y):,} labels; give one label for each input")
    if len({(x.shape[1:], x.dtype == np.uint8, y.dtype.kind == "U", y.shape[1:]) for x, y in pairs}) > 1:
        kinds = "; ".join(f"{x.dtype} {x.shape[1:]} with {y.dtype} labels" for x, y in pairs)
        raise InputError(f"the splits of {source} differ ({kinds}); prepare them all in the same way")
    x, labels = (np.concatenate(blocks) for blocks in zip(*pairs, strict=True))
    features = names_in(arrays, "feature_names") or column_names(found[TRAIN, "x"])
    if features is not None and not len(set(features) - {""}) == len(features) == x.shape[1]:
        raise InputError(f"{source} names its features {listing(features)}; give {x.shape[1]} different names")
    assigned = np.repeat(splits, [len(y) for _, y in pairs])
    names = names_in(arrays, "class_names") or (column_names(found[TRAIN, "y"]) if labels.ndim == 2 else None)
    given_shape = np.shape(found[TRAIN, "x"][0]) if shape is None and x.ndim > 2 else None
    return Examples(x, labels, assigned, features, class_names=names, given_shape=given_shape and tuple(given_shape))


def from_memory(source: object, shape: Shape | None, task: Task | None) -> Examples:
    """Examples from a tuple (x, y), a mapping of named arrays, a torch-style data set, or such sets by split."""
    if is_pair(source):
        source = dict(zip("xy", source, strict=True))
    sets = source if isinstance(source, Mapping) else {"train": source}
    if not sets or not sets.keys() <= SPLIT_NAMES.keys():
        return replace(from_named(sets, shape, "the data", task), indexed=True)
    arrays: dict[str, Any] = {}
    redraw = None
    for split, pairs in sets.items():
        inputs, labels = pairs if is_pair(pairs) else stacked(pairs, shape)
        arrays |= {f"x_{split}": inputs, f"y_{split}": labels}
        if SPLIT_NAMES[split] == TRAIN and not is_pair(pairs):
            redraw = redraw_of(pairs, inputs, shape)
            if isinstance(classes := getattr(pairs, "classes", None), list):
                arrays["class_names"] = list(map(str, classes))
    return replace(from_named(arrays, shape, "the data", task), indexed=True, redraw=redraw)


def is_pair(source: object) -> TypeGuard[Sequence[Any]]:
    """Whether this is (x, y). Two (input, label) pairs would be too few examples."""
    return isinstance(source, tuple | list) and len(source) == 2


def as_labels(values: object, task: Task | None) -> NDArray[Any]:
    """One label for each example, or a row of numbers. Rows with a single 1 name a class, unless `task` says no."""
    y = as_array(values, "the labels")
    if y.dtype == object:
        if len({isinstance(value, str) for value in y.flat}) > 1:
            raise InputError("the labels mix text with other values; drop the examples whose label is missing")
        y = as_array(y.tolist(), "the labels")
    if y.dtype.kind in "ST":
        y = as_text(y)
    if y.ndim == 2 and y.shape[1] > 1 and y.dtype.kind in "biuf":
        is_one_hot = np.isin(y, (0, 1)).all() and (y.sum(1) == 1).all() and task not in ("multilabel", "regression")
        return np.asarray(y.argmax(axis=1)) if is_one_hot else y
    if y.ndim == 0 or y.size != len(y):
        raise InputError(f"the labels have shape {y.shape}; give one class, or one row of numbers, for each example")
    return y.ravel()
