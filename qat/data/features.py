"""Choose the labels and the features among the columns of a table. fewbits_base/readers/named.py names the features."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fewbits_base.errors import InputError
from fewbits_base.readers.cells import Feature, encode, is_missing, is_number, read_numbers
from fewbits_base.readers.checks import ReadOptions, listing, warn
from fewbits_base.readers.table import ID_NAME, LABEL_NAMES, BadColumns, Table
from fewbits_base.readers.text import spelled_alike, tidy
from qat.data.examples import Examples

MAX_CATEGORIES = 100
_QUANTITY = re.compile(r"[<>~≤≥]? ?[-+]?\d[\d.,]* ?[^\d]{0,8}|[A-Z]{3} [-+]?\d[\d.,]*")
_FLAGS = {"yes": "1", "no": "0"}


@dataclass(frozen=True)
class Columns:
    """What a user says of a table's columns, by their names."""

    labels: Sequence[str] | None
    features: Sequence[str] | None
    ignore: Sequence[str]
    categorical: Sequence[str]


def read_examples(table: Table, options: ReadOptions, columns: Columns, labels: NDArray[Any] | None = None) -> Examples:
    """The features of a table, and its labels unless those are given."""
    targets = [] if labels is not None else list(map(table.column, columns.labels or ())) or [_label_column(table)]
    forced = {table.column(name) for name in columns.categorical} | table.categorical
    numeric_labels = len(targets) > 1 or all(
        i not in forced and _holds_numbers(table, i) and not _holds_codes(table, i) for i in targets
    )
    for target in targets:
        table = _labelled_rows(table, target, numeric_labels, options.missing == "refuse")
    if len(targets) > 1:
        table = _with_flags(table, targets)
    chosen, bad = _chosen(table, columns, targets, forced), BadColumns(table)

    layout: list[Feature] = []
    for i in chosen:
        with bad.checking(i):
            is_numeric = i not in forced and _holds_numbers(table, i)
            layout += [(i, None)] if is_numeric else [(i, each) for each in _categories(table, i, forced=i in forced)]

    def or_else(column: int) -> str:
        is_few = len(set(table.columns[column])) <= MAX_CATEGORIES
        return "list the column in categorical" if is_few else f"set ignore=[{table.names[column]!r}]"

    numeric = [i for i, category in layout if category is None] + (targets if numeric_labels else [])
    numbers = read_numbers(table, numeric, options.decimal, bad, or_else)
    bad.refuse(columns.ignore if all(i in numbers for i in targets if numeric_labels) else None)
    names = tuple(table.names[i] if category is None else f"{table.names[i]}={category}" for i, category in layout)
    label_names = tuple(table.names[i] for i in targets)
    if repeated := [name for name, count in Counter([*names, *label_names]).items() if count > 1]:
        raise InputError(f"{table.source} has more than one column called {listing(repeated)}; give each its own name")
    if len(targets) == 1:
        labels = numbers[targets[0]] if numeric_labels else _text_labels(table, targets[0])
    elif labels is None:
        labels = np.column_stack([numbers[i] for i in targets])
    assert labels is not None
    one_hot = np.array([category is not None for _, category in layout], dtype=bool)
    x, class_names = encode(table, layout, numbers, options.missing), label_names if len(targets) > 1 else None
    return Examples(x, labels, feature_names=names, one_hot=one_hot, class_names=class_names)


def _chosen(table: Table, columns: Columns, targets: list[int], forced: set[int]) -> list[int]:
    unwanted = {*targets, *map(table.column, columns.ignore)}
    if columns.features is None:
        chosen = _without_identifiers(table, [i for i in range(len(table.names)) if i not in unwanted], forced)
    else:
        chosen = list(dict.fromkeys(map(table.column, columns.features)))
        if clash := unwanted.intersection(chosen):
            raise InputError(f"features lists {listing(table.names[i] for i in clash)}: the label, or ignored; drop it")
    if not chosen:
        raise InputError(
            f"{table.source} has no column of features beside its label; add some, or list them in features"
        )
    return chosen


def _label_column(table: Table) -> int:
    found = [column for name in LABEL_NAMES if (column := table.find(name)) is not None]
    if len(found) == 1:
        return found[0]
    raise InputError(
        f"{table.source} does not show which column is the label; set label to one of {listing(table.names, 30)}"
    )


def _with_flags(table: Table, targets: list[int]) -> Table:
    """Several labels may each say yes or no."""
    flagged = {i: tuple(_FLAGS.get(cell.lower(), cell) for cell in table.columns[i]) for i in targets}
    return replace(table, columns=tuple(flagged.get(i, cells) for i, cells in enumerate(table.columns)))


def _holds_numbers(table: Table, column: int) -> bool:
    """Whether half or more of the values are numbers. The others are then mistakes, not categories."""
    if column in table.numbers:
        return table.columns[column][0] not in ("True", "False")
    counts = {cell: count for cell, count in Counter(table.columns[column]).items() if not is_missing(cell)}
    half, numbers = sum(counts.values()) / 2, (count for cell, count in counts.items() if is_number(cell))
    return any(so_far >= half for so_far in accumulate(numbers, initial=0))


def _holds_codes(table: Table, column: int) -> bool:
    """Digits with a leading zero, such as 007, name something."""
    return any(cell.isdecimal() and len(cell) > 1 and cell[0] == "0" for cell in set(table.columns[column]))


def _labelled_rows(table: Table, target: int, numeric: bool, refuse_missing: bool) -> Table:
    labelled = [not is_missing(cell) if numeric else bool(cell) for cell in table.columns[target]]
    if all(labelled):
        return table
    lines = [line for line, has in zip(table.lines, labelled, strict=True) if not has]
    if refuse_missing or not any(labelled):
        raise InputError(f"{table.row(labelled.index(False))}: the label is missing; fill it in, or delete the line")
    warn(f"{table.source}: {len(lines):,} row(s) with no label were left out, the first on line {lines[0]}")
    return table.take([row for row, has in enumerate(labelled) if has])


def _text_labels(table: Table, target: int) -> NDArray[Any]:
    cells = table.columns[target]
    if marks := [cell for cell in dict.fromkeys(cells) if is_missing(cell)]:
        warn(f"{table.place(target, marks[0])}, which became a class; if it means no label, empty these cells")
    return np.array([tidy(cell) for cell in cells], np.dtypes.StringDType())


def _without_identifiers(table: Table, columns: list[int], forced: set[int]) -> list[int]:
    """A network would learn an identifier by heart, or learn the order of the rows from it."""
    reasons = {i: reason for i in columns if i not in forced and (reason := _why_no_feature(table, i))}
    if reasons:
        dropped = ", ".join(f"{table.names[i] or i + 1!r} ({reason})" for i, reason in reasons.items())
        warn(f"{table.source}: left out column(s) {dropped}; to choose the columns yourself, set features or ignore")
    return [i for i in columns if i not in reasons]


def _why_no_feature(table: Table, column: int) -> str | None:
    name, cells = table.names[column], table.columns[column]
    if ID_NAME.fullmatch(name):
        return "an identifier" if name else "no name"
    if all(map(is_missing, cells)):
        return "empty"
    if len(cells) >= 10 and len(set(cells)) == len(cells):
        if column == 0 and cells[0] in ("0", "1") and cells == tuple(str(int(cells[0]) + i) for i in range(len(cells))):
            return "row numbers"
        if not _holds_numbers(table, column) and not _holds_quantities(cells):
            return "different text in every row"
    return None


def _holds_quantities(cells: Sequence[str]) -> bool:
    distinct = set(cells)
    return len(distinct) >= 10 and 2 * sum(bool(_QUANTITY.fullmatch(cell)) for cell in distinct) > len(distinct)


def _categories(table: Table, column: int, *, forced: bool) -> list[str]:
    cells, name = table.columns[column], table.names[column]
    if not forced and _holds_quantities(cells):
        raise InputError(
            f"{table.place(column, next(filter(_QUANTITY.fullmatch, cells)))}, a number with text beside it; "
            f"move the unit to the header, or set categorical=[{name!r}]"
        )
    found = sorted({tidy(cell) for cell in set(cells)} - {""})
    if len(found) > MAX_CATEGORIES:
        raise InputError(
            f"{table.source}: column {name!r} has {len(found):,} different values ({listing(found, 3)}) and the limit "
            f"is {MAX_CATEGORIES} categories; turn them into numbers or fewer groups, or set ignore=[{name!r}]"
        )
    if alike := spelled_alike(found):
        warn(f"{table.source}: in column {name!r}, {listing(alike)} look alike, and are different categories")
    return found
