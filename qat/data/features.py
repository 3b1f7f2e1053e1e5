"""Turn the columns of a table into features, for training and again for a trained network.

A column of numbers is one feature, under its own name. A column of categories is one 0/1 feature for each of them,
called `column=category`. The names alone are thus enough to encode a new table.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fewbits_base.errors import InputError
from qat.data.cells import Numbers, is_missing, is_number
from qat.data.checks import check_bytes, listing, warn
from qat.data.examples import Examples
from qat.data.table import Table, read_table
from qat.data.text import spelled_alike, tidy

MAX_CATEGORIES = 100
LABEL_NAMES = ("label", "target", "class", "y")
_ID_NAME = re.compile(r"(?i:(.*[ _.-])?(id|uuid|guid)|id[ _.-].*|index|unnamed: \d+)|.*[a-z](Id|ID)|#?")
_QUANTITY = re.compile(r"[<>~≤≥]? ?[-+]?\d[\d.,]* ?[^\d]{0,8}|[A-Z]{3} [-+]?\d[\d.,]*")


def read_examples(
    path: Path,
    *,
    label: str | None,
    features: Sequence[str] | None,
    ignore: Sequence[str],
    categorical: Sequence[str],
    refuse_missing: bool,
    decimal: str | None,
    encoding: str | None,
) -> Examples:
    """The features and the labels of a CSV file."""
    table = read_table(path, LABEL_NAMES if label is None else [label], encoding)
    target = _label_column(table) if label is None else table.column(label)
    forced = {table.column(name) for name in categorical}
    numeric_labels = target not in forced and _holds_numbers(table.columns[target]) and not _holds_codes(table, target)
    table = _labelled_rows(table, target, numeric_labels, refuse_missing)

    unwanted = {target, *map(table.column, ignore)}
    if features is None:
        chosen = _without_identifiers(table, [i for i in range(len(table.names)) if i not in unwanted], forced)
    else:
        chosen = list(dict.fromkeys(map(table.column, features)))
        if clash := unwanted.intersection(chosen):
            raise InputError(f"features lists {listing(table.names[i] for i in clash)}: the label, or ignored; drop it")
    if not chosen:
        raise InputError(f"{path} has no column of features beside its label; add some, or list them in features")

    numeric = {i for i in chosen if i not in forced and _holds_numbers(table.columns[i])}
    numbers = Numbers(table, [*numeric, *[target] * numeric_labels], decimal, or_else="list the column in categorical")
    categories = {i: _categories(table, i, forced=i in forced) for i in chosen if i not in numeric}
    check_bytes(8 * len(table.lines) * (len(numeric) + sum(map(len, categories.values()))), str(path))
    names: list[str] = []
    blocks = []
    for i in chosen:
        if i in numeric:
            names.append(table.names[i])
            blocks.append(numbers.read(i)[:, None])
        else:
            names += [f"{table.names[i]}={category}" for category in categories[i]]
            blocks.append(_one_hot(table, i, categories[i]))
    if repeated := [name for name, count in Counter([*names, table.names[target]]).items() if count > 1]:
        raise InputError(f"{path} has more than one column called {listing(repeated)}; give each a name of its own")
    if refuse_missing:
        _refuse_gaps(table, numeric, set(categories))
    one_hot = np.repeat([i not in numeric for i in chosen], [block.shape[1] for block in blocks])
    labels = numbers.read(target) if numeric_labels else _text_labels(table, target)
    return Examples(np.hstack(blocks), labels, feature_names=tuple(names), one_hot=one_hot)


def read_features(
    path: Path, names: Sequence[str], *, refuse_missing: bool, decimal: str | None, encoding: str | None
) -> NDArray[np.float64]:
    """The features `names` of each row of a CSV file, with NaN for missing numbers."""
    table = read_table(path, [*names, *(column for name in names for column, _ in _readings(name))], encoding)
    numeric: dict[int, int] = {}  # feature -> column
    categories: dict[int, dict[int, str]] = defaultdict(dict)  # column -> feature -> category
    absent = []
    for feature, name in enumerate(names):
        if (column := table.find(name)) is not None:
            numeric[feature] = column
        elif found := [(i, category) for stem, category in _readings(name) if (i := table.find(stem)) is not None]:
            categories[found[-1][0]][feature] = found[-1][1]
        else:
            absent.append(name.split("=")[0] or name)
    if absent:
        raise InputError(
            f"{path} lacks the column(s) {listing(dict.fromkeys(absent))} that the network needs, "
            f"and has {listing(table.names)}; add or rename them in the header"
        )
    if shared := [table.names[column] for column, count in Counter(numeric.values()).items() if count > 1]:
        raise InputError(f"{path}: {listing(shared)} fits more than one feature; spell the names as {listing(names)}")

    check_bytes(8 * len(table.lines) * len(names), str(path))
    x = np.zeros((len(table.lines), len(names)))
    numbers = Numbers(table, numeric.values(), decimal)
    for feature, column in numeric.items():
        x[:, feature] = numbers.read(column)
    for column, known in categories.items():
        x[:, list(known)] = _one_hot(table, column, list(known.values()))
    if refuse_missing:
        _refuse_gaps(table, set(numeric.values()), set(categories))
    blank = np.isnan(x[:, list(numeric)]).all(axis=1)
    for row in np.flatnonzero(blank):
        if not any(table.columns[column][row] for column in categories):
            raise InputError(f"{path}, line {table.lines[row]}: every feature is missing; complete or delete the line")
    return x


def _readings(name: str) -> list[tuple[str, str]]:
    """Each way to read a feature's name as `column=category`."""
    return [(name[:at], name[at + 1 :]) for at in range(1, len(name) - 1) if name[at] == "="]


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
    lead, total = 0, sum(counts.values())
    for cell, count in counts.items():
        lead += count * is_number(cell)
        if 2 * lead >= total:
            return True
    return False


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


def _one_hot(table: Table, column: int, categories: list[str]) -> NDArray[np.float64]:
    """An empty cell and an unknown category set no feature."""
    cells, codes = table.columns[column], {}
    for cell in dict.fromkeys(cells):
        text = tidy(cell)
        found = [i for i, category in enumerate(categories) if category == text]
        found = found or [i for i, category in enumerate(categories) if _respelled(category) == _respelled(text)]
        codes[cell] = found[0] if len(found) == 1 else -1
    if unknown := [cell for cell, code in codes.items() if code < 0]:
        warn(
            f"{table.source}: column {table.names[column]!r} holds {listing(unknown)}, "
            f"which count as none of its categories ({listing(categories)})"
        )
    return np.equal.outer([codes[cell] for cell in cells], np.arange(len(categories))).astype(np.float64)


def _respelled(category: str) -> str:
    """A spreadsheet saves true as TRUE, and pandas saves 3 as 3.0 once a column has a gap."""
    return re.sub(r"^(\d+)[.,]0$", r"\1", category.casefold())


def _refuse_gaps(table: Table, numeric: set[int], categorical: set[int]) -> None:
    for column in sorted(numeric | categorical):
        for cell in dict.fromkeys(table.columns[column]):
            if not cell or (column in numeric and is_missing(cell)):
                raise InputError(f"{table.place(column, cell)}, a missing value; fill it in, or delete the line")
