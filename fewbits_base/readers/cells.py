"""Turn a table's cells into features: numbers with either decimal mark, and categories."""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from fewbits_base.errors import InputError
from fewbits_base.readers.checks import DECIMAL_MARKS, check_bytes, listing, warn
from fewbits_base.readers.table import BadColumns, Table
from fewbits_base.readers.text import tidy

Feature = tuple[int, str | None]
"""A column of numbers with None, or a column with the category that the feature is 1 for. "" is that of no value."""

_MISSING = {
    *("", "?", ".", "-", "--", "\u2013", "\u2014"),
    *("na", "n/a", "n.a.", "#n/a", "<na>", "nan", "null", "none", "\\n"),
}
_TRUTHS = {"true": 1.0, "false": 0.0}
_FULL_WIDTH = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)}
_PLAIN_SIGNS = _FULL_WIDTH | str.maketrans("\u2212\u2013\u2019\u00a0\u202f\u2009", "--'   ")
_CURRENCY = re.compile(r" ?[$€£¥₹] ?")
_UNIT = re.compile(r"[$€£¥₹%]")
_NUMBER = {
    mark: re.compile(
        rf"[-+]?(?=\{mark}?\d)(\d*|[1-9]\d{{0,2}}((\{group}\d\d)*\{group}\d{{3}}|[ ']\d{{3}})([{group} ']\d{{3}})*)"
        rf"(\{mark}\d*)?(e[-+]?\d{{1,4}})?",
        re.ASCII | re.IGNORECASE,
    )
    for mark, group in (".,", ",.")
}


def is_missing(cell: str) -> bool:
    """Whether a cell, in a column of numbers, stands for no value."""
    return cell.lower() in _MISSING


def parse_number(cell: str, mark: str) -> float | None:
    """The number that a spreadsheet with this decimal mark shows as `cell`, or None.

    >>> parse_number("1.234,5", ","), parse_number("($12.50)", "."), parse_number("7%", "."), parse_number("1,5", ".")
    (1234.5, -12.5, 0.07, None)
    """
    if _NUMBER[mark].fullmatch(cell):
        digits = cell.replace("," if mark == "." else ".", "").replace(" ", "").replace("'", "")
        return float(digits.replace(",", "."))
    text = _CURRENCY.sub("", cell.translate(_PLAIN_SIGNS).lstrip("'=").strip('"'), count=1).strip()
    if text.startswith("(") and text.endswith(")"):
        text = f"-{text[1:-1]}"
    plain = text.removesuffix("%").rstrip()
    value = parse_number(plain, mark) if _NUMBER[mark].fullmatch(plain) else None
    return value / 100 if value is not None and plain != text else value


def is_number(cell: str) -> bool:
    """Whether a cell is meant as a number. `18-` is, though it may be -18 or a range, and so cannot be read."""
    return any(parse_number(cell.rstrip("-\u2212\u2013"), mark) is not None for mark in DECIMAL_MARKS)


def read_numbers(
    table: Table,
    columns: Iterable[int],
    decimal: str | None,
    bad: BadColumns,
    or_else: Callable[[int], str] = lambda column: "empty it",
) -> dict[int, NDArray[np.float64]]:
    """The values of `columns`, with NaN for the missing ones. A column shows its decimal mark, or the others do.

    The columns that cannot be read are left to `bad`, with `or_else` as a further remedy.
    """
    evidence = {
        column: (None, None) if column in table.numbers else _evidence(table.columns[column]) for column in columns
    }
    marks = {mark for mark, _ in evidence.values() if mark}
    numbers = {column: table.numbers[column] for column in evidence if column in table.numbers}
    for column in [column for column in evidence if column not in numbers]:
        shown, doubtful = evidence[column]
        mark = decimal or shown or (min(marks) if doubtful and len(marks) == 1 else None)
        is_point = table.delimiter in ("", ",", " ") and not any("," in cell for cell in table.columns[column])
        with bad.checking(column):
            if not mark and doubtful and not is_point:
                raise InputError(
                    f"{table.place(column, doubtful)}, in which the mark may set off decimals or thousands; "
                    "set decimal='.' or decimal=','"
                )
            numbers[column] = _read_column(table, column, mark or ".", or_else(column))
    return numbers


def encode(
    table: Table, features: Sequence[Feature], numbers: Mapping[int, NDArray[np.float64]], missing: str
) -> NDArray[np.float64]:
    """A row of `features` for each row of the table. `numbers` holds the columns of numbers."""
    check_bytes(8 * len(table.lines) * len(features), table.source)
    x = np.zeros((len(table.lines), len(features)))
    categories: dict[int, dict[int, str]] = defaultdict(dict)
    for index, (column, category) in enumerate(features):
        if category is None:
            x[:, index] = numbers[column]
        else:
            categories[column][index] = category
    for column, known in categories.items():
        x[:, list(known)] = _one_hot(table, column, list(known.values()))
    bad = BadColumns(table)
    for column in sorted(dict(features)) if missing == "refuse" else ():
        with bad.checking(column):
            for cell in dict.fromkeys(table.columns[column]):
                if not cell or (column in numbers and is_missing(cell)):
                    raise InputError(f"{table.place(column, cell)}, a missing value; fill it in, or delete the line")
    bad.refuse()
    return x


def _read_column(table: Table, column: int, mark: str, or_else: str) -> NDArray[np.float64]:
    values, units = {}, dict[str, str]()
    for cell in dict.fromkeys(table.columns[column]):
        value = values[cell] = math.nan if is_missing(cell) else _TRUTHS.get(cell.lower(), parse_number(cell, mark))
        if value is None or math.isinf(value):
            raise InputError(
                f"{table.place(column, cell)}, which is not a finite number with the decimal mark {mark!r}; "
                f"write it like -1{mark}5, or {or_else}"
            )
        if abs(value) > 0:  # zero is the same in any unit
            units.setdefault("".join(_UNIT.findall(cell.translate(_PLAIN_SIGNS))), cell)
        if len(units.keys() - {""}) > 1:
            raise InputError(
                f"{table.place(column, cell)}, and the column mixes units ({listing(units.values())}); "
                "convert all of its numbers to one unit"
            )
    if units.keys() == {"", "%"}:
        warn(f"{table.place(column, units['%'])}, which was divided by 100, beside plain numbers such as {units['']!r}")
    return np.array([values[cell] for cell in table.columns[column]], np.float64)


def _evidence(cells: Iterable[str]) -> tuple[str | None, str | None]:
    """The first decimal mark that a cell leaves no doubt about, and else a cell whose value depends on the mark."""
    doubtful = None
    for cell in dict.fromkeys(cells):
        if "." in cell or "," in cell:
            point, comma = (parse_number(cell, mark) for mark in DECIMAL_MARKS)
            if (point is None) != (comma is None):
                return "." if comma is None else ",", None
            if point != comma:
                doubtful = doubtful or cell
    return None, doubtful


def _one_hot(table: Table, column: int, categories: list[str]) -> NDArray[np.float64]:
    """An unknown category sets no feature, and nor does an empty cell unless "" is among the categories."""
    cells, codes = table.columns[column], {}
    if categories == [""]:
        return np.array([[is_missing(cell)] for cell in cells], dtype=np.float64)
    for cell in dict.fromkeys(cells):
        text = tidy(cell)
        found = [i for i, category in enumerate(categories) if category == text]
        found = found or [i for i, category in enumerate(categories) if _respelled(category) == _respelled(text)]
        found = found or [i for i, category in enumerate(categories) if not category and is_missing(text)]
        codes[cell] = found[0] if len(found) == 1 else -1
    if unknown := [cell for cell, code in codes.items() if code < 0]:
        warn(
            f"{table.source}: column {table.names[column]!r} holds {listing(unknown)}, "
            f"which count as none of its categories ({listing(filter(None, categories))})"
        )
    return np.equal.outer([codes[cell] for cell in cells], np.arange(len(categories))).astype(np.float64)


def _respelled(category: str) -> str:
    """A spreadsheet saves true as TRUE, and pandas saves 3 as 3.0 once a column has a gap."""
    return re.sub(r"^(\d+)[.,]0$", r"\1", category.casefold())
