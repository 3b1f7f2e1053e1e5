"""Choose the label and the features among the columns of a table.

A column of numbers is one feature, under its own name. A column of categories is one 0/1 feature for each of them,
called `column=category`. The names alone are thus enough to encode a new table.
"""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import accumulate
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fewbits_base.errors import InputError
from fewbits_base.readers.cells import Feature, encode, is_missing, is_number, read_numbers
from fewbits_base.readers.checks import ReadOptions, listing, warn
from fewbits_base.readers.table import Table, read_table
from fewbits_base.readers.text import spelled_alike, tidy
from qat.data.examples import Examples

MAX_CATEGORIES = 100
LABEL_NAMES = ("label", "target", "class", "y")
_ID_NAME = re.compile(r"(?i:(.*[ _.-])?(id|uuid|guid)|id[ _.-].*|index|unnamed: \d+)|.*[a-z](Id|ID)|#?")
_QUANTITY = re.compile(r"[<>~≤≥]? ?[-+]?\d[\d.,]* ?[^\d]{0,8}|[A-Z]{3} [-+]?\d[\d.,]*")


def read_examples(
    path: Path,
    options: ReadOptions,
    label: str | None,
    features: Sequence[str] | None,
    ignore: Sequence[str],
    categorical: Sequence[str],
) -> Examples:
    """The features and the labels of a CSV file."""
    table = read_table(path, LABEL_NAMES if label is None else [label], options.encoding)
    target = _label_column(table) if label is None else table.column(label)
    forced = {table.column(name) for name in categorical}
    numeric_labels = target not in forced and _holds_numbers(table.columns[target]) and not _holds_codes(table, target)
    table = _labelled_rows(table, target, numeric_labels, options.missing == "refuse")

    unwanted = {target, *map(table.column, ignore)}
    if features is None:
        chosen = _without_identifiers(table, [i for i in range(len(table.names)) if i not in unwanted], forced)
    else:
        chosen = list(dict.fromkeys(map(table.column, features)))
        if clash := unwanted.intersection(chosen):
            raise InputError(f"features lists {listing(table.names[i] for i in clash)}: the label, or ignored; drop it")
    if not chosen:
        raise InputError(f"{path} has no column of features beside its label; add some, or list them in features")

    layout: list[Feature] = []
    for i in chosen:
        is_numeric = i not in forced and _holds_numbers(table.columns[i])
        layout += [(i, None)] if is_numeric else [(i, each) for each in _categories(table, i, forced=i in forced)]
    names = tuple(table.names[i] if category is None else f"{table.names[i]}={category}" for i, category in layout)
    if repeated := [name for name, count in Counter([*names, table.names[target]]).items() if count > 1]:
        raise InputError(f"{path} has more than one column called {listing(repeated)}; give each a name of its own")
    numeric = [i for i, category in layout if category is None] + ([target] if numeric_labels else [])
    numbers = read_numbers(table, numeric, options.decimal, or_else="list the column in categorical")
    labels = numbers[target] if numeric_labels else _text_labels(table, target)
    one_hot = np.array([category is not None for _, category in layout], dtype=bool)
    return Examples(encode(table, layout, numbers, options.missing), labels, feature_names=names, one_hot=one_hot)


def _label_column(table: Table) -> int:
    found = [column for name in LABEL_NAMES if (column := table.find(name)) is not None]
    if len(found) == 1:
        return found[0]
    if any(map(is_number, table.names)) and not found:
        raise InputError(f"{table.source} has no header, but {listing(table.names)}; add a row that names each column")
    raise InputError(
        f"{table.source} does not show which column is the label; set label to one of {listing(table.names, 30)}"
    )


def _holds_numbers(cells: Sequence[str]) -> bool:
    """Whether half or more of the values are numbers. The others are then mistakes, not categories."""
    counts = {cell: count for cell, count in Counter(cells).items() if not is_missing(cell)}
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
        raise InputError(f"{table.source}, line {lines[0]}: the label is missing; fill it in, or delete the line")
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
    if _ID_NAME.fullmatch(name):
        return "an identifier" if name else "no name"
    if all(map(is_missing, cells)):
        return "empty"
    if len(cells) >= 10 and len(set(cells)) == len(cells):
        if column == 0 and cells[0] in ("0", "1") and cells == tuple(str(int(cells[0]) + i) for i in range(len(cells))):
            return "row numbers"
        if not _holds_numbers(cells) and not _holds_quantities(cells):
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
