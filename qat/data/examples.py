"""Turn a user's labelled examples, as any reader found them, into a data set."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fewbits_base.arrays import Shape
from fewbits_base.errors import InputError
from fewbits_base.readers.arrays import TEST, TRAIN, VALIDATION, columns_named, fill_missing
from fewbits_base.readers.checks import listing
from fiw.processing import Task
from qat.data.dataset import Dataset, Redraw, Split
from qat.data.labels import encode_labels, encode_rows


@dataclass(frozen=True, eq=False)
class Examples:
    """Inputs, in which NaN is a missing feature, and their labels as numbers or text."""

    x: NDArray[Any]
    labels: NDArray[Any]
    splits: NDArray[np.intp] | None = None  # TRAIN, VALIDATION or TEST for each, where the source says so
    feature_names: tuple[str, ...] | None = None
    one_hot: NDArray[np.bool_] | None = None  # the features that stand for a category
    class_names: tuple[str, ...] | None = None
    indexed: bool = False  # whether a whole-number label is the index of a network's output
    given_shape: Shape | None = None
    redraw: Redraw | None = None


def make_dataset(
    name: str,
    examples: Examples,
    *,
    task: Task | None,
    class_names: Sequence[str] | None,
    validation: float,
    test: float,
    seed: int,
) -> Dataset:
    """Encode the labels, cut the splits that the source lacks, and fill in missing features."""
    indexed = not class_names and (examples.indexed or examples.class_names is not None)
    encode = encode_rows if examples.labels.ndim == 2 else partial(encode_labels, indexed=indexed)
    y, task, classes = encode(examples.labels, task, class_names or examples.class_names)
    has_classes = task in ("classes", "binary")
    splits = np.full(len(y), TRAIN) if examples.splits is None else examples.splits.copy()
    if classes and has_classes and (untrained := np.setdiff1d(y, y[splits == TRAIN])).size:
        raise InputError(
            f"{name} has no training example of the class(es) {listing(classes[i] for i in untrained)}; "
            "add some, or remove these classes from the other splits"
        )
    rng = np.random.default_rng(seed)
    for split, share in ((TEST, test), (VALIDATION, validation)):
        if split not in splits:
            pool = np.flatnonzero(splits == TRAIN)
            splits[pool[_draw(y[pool] if has_classes else np.zeros(len(pool), np.int64), share, rng)]] = split

    x, features = examples.x, examples.feature_names
    if features and examples.one_hot is not None:  # a network learns nothing about a category that it never sees
        kept = ~examples.one_hot | x[splits == TRAIN].any(axis=0)
        x, features = x[:, kept], tuple(feature for feature, keep in zip(features, kept, strict=True) if keep)
    if x.ndim == 2 and (absent := np.isnan(x)).any():
        if (empty := np.flatnonzero(absent[splits == TRAIN].all(axis=0))).size:
            raise InputError(f"{columns_named(empty, features)} have no value in the training split; drop them")
        x = fill_missing(x, np.nanmedian(x[splits == TRAIN], axis=0), features, name)
    train, held, tested = (Split(x[splits == split], y[splits == split]) for split in (TRAIN, VALIDATION, TEST))
    source, places = examples.redraw, np.flatnonzero(splits == TRAIN)
    redraw = source and (lambda indices: source(places[indices]))
    return Dataset(name, train, held, tested, task, classes, features, given_shape=examples.given_shape, redraw=redraw)


def _draw(classes: NDArray[np.int64], share: float, rng: np.random.Generator) -> NDArray[np.intp]:
    """The indices of a random `share` of each class, at least one in all, and never the last of a class."""
    order = rng.permutation(len(classes))
    order = order[np.argsort(classes[order], kind="stable")]
    sizes = np.bincount(classes)
    rank = np.arange(len(order)) - (np.cumsum(sizes) - sizes)[classes[order]]
    size = sizes[classes[order]]
    spare = np.flatnonzero(rank < size - 1)
    if not spare.size:
        raise InputError("there are too few examples to hold out a validation and a test split; add more of each class")
    spare = rng.permutation(spare)  # so that ties between classes fall at random
    turns = np.argsort((rank[spare] + 0.5) / size[spare], kind="stable")
    return order[spare[turns[: max(1, round(share * len(classes)))]]]
