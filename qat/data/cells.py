"""Read the numbers in a table, with either decimal mark, and refuse those that could be read in two ways."""

import math
import re
from collections.abc import Iterable
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from fewbits_base.errors import InputError
from qat.data.table import Table

DECIMAL_MARKS = (".", ",")
_MISSING = {
    *("", "?", ".", "-", "--", "\u2013", "\u2014"),
    *("na", "n/a", "n.a.", "#n/a", "<na>", "nan", "null", "none", "\\n"),
}
_SIGNS = str.maketrans("\u2212\u2013\u2019\u00a0\u202f\u2009", "--'   ")
_FULL_WIDTH = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)}
_CURRENCY = re.compile(r" ?[$€£¥₹] ?")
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
    text = _CURRENCY.sub("", cell.translate(_SIGNS).translate(_FULL_WIDTH).lstrip("'=").strip('"'), count=1).strip()
    if text.startswith("(") and text.endswith(")"):
        text = f"-{text[1:-1]}"
    elif text.endswith("-"):
        text = f"-{text[:-1]}"
    plain = text.removesuffix("%").rstrip()
    value = parse_number(plain, mark) if _NUMBER[mark].fullmatch(plain) else None
    return value / 100 if value is not None and plain != text else value


def is_number(cell: str) -> bool:
    """Whether a cell is a number with one decimal mark or the other."""
    return any(parse_number(cell, mark) is not None for mark in DECIMAL_MARKS)


class Numbers:
    """The numeric `columns` of a table. A column shows its own decimal mark, or takes the one that the others show."""

    def __init__(self, table: Table, columns: Iterable[int], decimal: str | None, or_else: str = "empty it") -> None:
        self._table, self._columns, self._decimal, self._or_else = table, tuple(columns), decimal, or_else

    def read(self, column: int) -> NDArray[np.float64]:
        """The values of a column, with NaN for the missing ones."""
        cells = self._table.columns[column]
        mark = self._decimal or self._mark_of(column)
        values = {}
        for cell in dict.fromkeys(cells):
            value = math.nan if is_missing(cell) else parse_number(cell, mark)
            if value is None or math.isinf(value):
                raise InputError(
                    f"{self._table.place(column, cell)}, which is not a finite number with the decimal mark {mark!r}; "
                    f"correct the cell, or {self._or_else}"
                )
            values[cell] = value
        return np.array([values[cell] for cell in cells], np.float64)

    def _mark_of(self, column: int) -> str:
        shown, doubtful = _evidence(self._table.columns[column])
        if shown or doubtful is None:
            return shown or "."
        if len(self._marks_shown) == 1:
            return next(iter(self._marks_shown))
        if self._table.delimiter == "," and not any("," in cell for cell in self._table.columns[column]):
            return "."
        raise InputError(
            f"{self._table.place(column, doubtful)}, in which the mark may set off decimals or thousands; "
            "set decimal='.' or decimal=','"
        )

    @cached_property
    def _marks_shown(self) -> set[str]:
        return {shown for column in self._columns if (shown := _evidence(self._table.columns[column])[0])}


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
