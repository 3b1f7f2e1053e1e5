"""Decide what task labels pose, and encode them for it."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fewbits_base.arrays import finite_numbers
from fewbits_base.errors import InputError
from fewbits_base.readers.checks import listing, warn
from fewbits_base.readers.text import spelled_alike, tidy
from fiw.processing import Task

MAX_CLASSES = 1000


def encode_labels(
    labels: NDArray[Any], task: Task | None, class_names: Sequence[str] | None, *, indexed: bool
) -> tuple[NDArray[Any], Task, tuple[str, ...] | None]:
    """The labels as `Dataset` holds them, the task and the class names.

    Classes are sorted, unless `class_names` orders them. With `indexed`, label i stays class i even if one is absent.

    >>> encode_labels(np.array(["yes", "no", "yes", "no"]), None, None, indexed=False)
    (array([1, 0, 1, 0]), 'binary', ('no', 'yes'))
    """
    if task == "multilabel":
        raise InputError("a multi-label task needs several labels for each example; give a 0/1 column for each")
    numeric = labels.dtype.kind not in "UT"
    distinct, inverse = np.unique(finite_numbers(labels, "the labels") if numeric else labels, return_inverse=True)
    if len(distinct) < 2:
        raise InputError(f"every example has the label {listing(distinct)}; give examples with different labels")
    if task is None and class_names is None and numeric and _is_quantity(distinct):
        task = "regression"
    if task == "regression":
        if not numeric:
            raise InputError(f"regression needs numbers, but the labels are {listing(distinct)}; use task='classes'")
        if class_names is not None:
            raise InputError("a regression has no classes; drop class_names, or use task='classes'")
        return labels.astype(np.float64), task, None
    if len(distinct) > MAX_CLASSES:
        raise InputError(
            f"there are {len(distinct):,} different labels and the limit is {MAX_CLASSES:,} classes; "
            "check that these are the labels, or use task='regression'"
        )

    found = [_name(value) for value in distinct.tolist()]
    are_indices = numeric and all(name.isdecimal() and int(name) < MAX_CLASSES for name in found)
    if class_names is not None:
        names = [tidy(name) for name in class_names]
    elif indexed and are_indices and task == "classes":
        names = [str(i) for i in range(int(found[-1]) + 1)]
    else:
        names = sorted(found, key=lambda name: (name.casefold(), name)) if not numeric else found
    _check_names(names, stated=task == "classes" or class_names is not None)
    if are_indices and int(found[-1]) < len(names) and class_names and (indexed or not set(found) <= set(names)):
        codes = [int(name) for name in found]
    elif unnamed := [name for name in found if name not in names]:
        raise InputError(f"class_names lacks the label(s) {listing(unnamed)}; list every class")
    else:
        codes = [names.index(name) for name in found]
    if len(names) > len(codes):
        warn(f"no example has the class(es) {listing(name for i, name in enumerate(names) if i not in codes)}")
    if lone := [names[code] for code, count in zip(codes, np.bincount(inverse), strict=True) if count == 1]:
        warn(f"only one example has the class(es) {listing(lone)}; check the spelling")
    if task == "binary" and len(names) != 2:
        raise InputError(f"a binary task has two classes, not {len(names)} ({listing(names)}); use task='classes'")
    return np.array(codes, np.int64)[inverse], task or ("binary" if len(names) == 2 else "classes"), tuple(names)


def encode_rows(
    rows: NDArray[Any], task: Task | None, names: Sequence[str] | None
) -> tuple[NDArray[Any], Task, tuple[str, ...] | None]:
    """Like `encode_labels`, for a row of labels or targets for each example. Zeros and ones are labels."""
    values = finite_numbers(rows, "the labels").astype(np.float64)
    are_flags = bool(np.isin(values, (0, 1)).all())
    if task in ("classes", "binary") or (task == "multilabel" and not are_flags):
        raise InputError(
            f"each example has {rows.shape[1]} labels; for classes give one, for task='multilabel' give zeros and "
            "ones, and for quantities use task='regression'"
        )
    if rows.shape[1] > MAX_CLASSES or (names and len(names) != rows.shape[1]):
        raise InputError(
            f"each example has {rows.shape[1]:,} labels; give {MAX_CLASSES:,} at most, and name each or none"
        )
    given = tuple(map(tidy, names)) if names else None
    if are_flags and task != "regression":
        return values.astype(np.int64), "multilabel", given or tuple(map(str, range(rows.shape[1])))
    return values, "regression", given


def _is_quantity(distinct: NDArray[Any]) -> bool:
    if len(distinct) == 2 or np.array_equal(distinct, np.arange(len(distinct))):
        return False
    if (distinct % 1).any():
        return True
    raise InputError(
        f"the labels are {len(distinct):,} whole numbers from {_name(distinct[0])} to {_name(distinct[-1])}, "
        "which may be classes or quantities; set task='classes' or task='regression'"
    )


def _name(value: str | float) -> str:
    if isinstance(value, str):
        return tidy(value)
    return str(int(value)) if value == int(value) else str(value)


def _check_names(names: list[str], *, stated: bool) -> None:
    if "" in names:
        raise InputError("a label is empty; name the class, or drop its examples")
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"more than one class is called {listing(repeated)}; spell each class in one way of its own")
    if alike := spelled_alike(names):
        if not stated:
            raise InputError(
                f"the labels {listing(alike)} look like spellings of one class; "
                "spell them alike, or set task='classes' to keep them apart"
            )
        warn(f"the labels {listing(alike)} look alike, and are different classes")
