"""Take examples from data frames with their labels beside them, for all of the data or split by split."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from fewbits_base.errors import InputError
from fewbits_base.readers.arrays import SPLIT_NAMES, TRAIN, sort_arrays
from fewbits_base.readers.checks import ReadOptions, listing
from fewbits_base.readers.frames import column_names, is_categorical, table_of_columns
from fiw.processing import Task
from qat.data.arrays import as_labels, is_pair
from qat.data.examples import Examples
from qat.data.features import Columns, read_examples

Frames = dict[int, tuple[Any, Any]]
"""The inputs and the labels of each split, with their columns in the order of the training split's."""


def frames_in(source: object) -> Frames | None:
    """The frames in (x, y), in named arrays, or in (x, y) by split. None unless the training inputs have names."""
    found: Frames = {TRAIN: (source[0], source[1])} if is_pair(source) else {}
    if isinstance(source, Mapping) and source.keys() <= SPLIT_NAMES.keys() and all(map(is_pair, source.values())):
        found = {SPLIT_NAMES[name]: pair for name, pair in source.items()}
    elif isinstance(source, Mapping):
        named = sort_arrays(source, "the data")
        if all((split, role) in named for split, _ in named for role in "xy"):
            found = {split: (named[split, "x"], named[split, "y"]) for split, _ in named}
    if TRAIN not in found or not column_names(found[TRAIN][0]):
        return None
    return {split: (_like(found[TRAIN][0], x), _like(found[TRAIN][1], y)) for split, (x, y) in sorted(found.items())}


def as_named(frames: Frames, source: object) -> dict[str, Any]:
    """The frames as named arrays, with any names that `source` gives."""
    names = {
        key: source[key] for key in ("feature_names", "class_names") if isinstance(source, Mapping) and key in source
    }
    splits = {split: name for name, split in SPLIT_NAMES.items()}
    return names | {
        f"{role}_{splits[at]}": each for at, pair in frames.items() for role, each in zip("xy", pair, strict=True)
    }


def holds_text(frames: Frames) -> bool:
    arrays = (np.asarray(x[key]) for x, _ in frames.values() if column_names(x) for key in x.columns)
    return any(isinstance(cell, str) for array in arrays if array.dtype.kind not in "biuf" for cell in array.flat)


def as_one_table(frames: Frames, options: ReadOptions, columns: Columns, task: Task | None) -> Examples:
    """The examples that one table of all splits gives."""
    (first, targets), labels = frames[TRAIN], [as_labels(y, task) for _, y in frames.values()]
    for (x, _), y in zip(frames.values(), labels, strict=True):
        if not column_names(x) or len(x) != len(y):
            raise InputError(
                f"a split has {len(x):,} inputs for {len(y):,} labels; give a frame, and a label for each row"
            )
    keys = list(first.columns)
    series = [np.concatenate([np.asarray(x[key]) for x, _ in frames.values()]) for key in keys]
    table = table_of_columns(column_names(first) or (), series, "the data frame")
    table = replace(table, categorical=frozenset(i for i, key in enumerate(keys) if is_categorical(first[key])))
    examples = read_examples(table, options, columns, np.concatenate(labels))
    splits = np.repeat(list(frames), [len(y) for y in labels])
    return replace(
        examples, splits=splits, class_names=column_names(targets) if labels[0].ndim == 2 else None, indexed=True
    )


def _like(first: Any, frame: Any) -> Any:
    """`frame` with the columns of `first` in their order, if both have names."""
    if frame is first or not column_names(first) or not column_names(frame):
        return frame
    if absent := [key for key in first.columns if key not in list(frame.columns)]:
        raise InputError(f"a split lacks the column(s) {listing(absent)} of the training split; name them alike")
    return frame[list(first.columns)]
