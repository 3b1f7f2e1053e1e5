"""Find the header and the rows of a CSV file, as spreadsheets and scripts save them."""

import contextlib
import csv
import io
import itertools
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from fewbits_base.errors import FileError, InputError
from fewbits_base.files import read_bytes
from fewbits_base.readers.checks import listing, warn
from fewbits_base.readers.text import decode, loose, tidy

TABLE_SUFFIXES = (".csv", ".tsv", ".tab", ".txt")
MAX_TABLE_BYTES = 2**27
MAX_CELLS = 20_000_000
_DELIMITERS = ",;\t|"
_HEAD_ROWS = 50  # the header lies among these
_SUMMARY = re.compile(r"(grand |sub)?totals?:?|(sum|summe|gesamt):?", re.IGNORECASE)

_Row = tuple[int, list[str]]  # the line on which it starts, and its cells


@dataclass(frozen=True, eq=False)
class Table:
    """Cells as text, by column. A column without a header has the name ""."""

    source: str
    delimiter: str
    names: tuple[str, ...]
    columns: tuple[tuple[str, ...], ...]
    lines: tuple[int, ...]

    def find(self, name: str) -> int | None:
        """The column with this name, or else the one that differs from it only in case or in how words are joined."""
        alike = self._by_loose_name.get(loose(name), [])
        found = [i for i in alike if self.names[i] == tidy(name)] or alike
        if len(found) > 1:
            raise InputError(f"{self.source} has {len(found)} columns called {name!r}; give each a name of its own")
        return found[0] if found else None

    def column(self, name: str) -> int:
        """The column that `find` gives. It must exist."""
        if (found := self.find(name)) is None:
            raise InputError(f"{self.source} has no column {name!r}; pick one of {listing(self.names, 30)}")
        return found

    def place(self, column: int, cell: str) -> str:
        """Where a column first holds `cell`, for a message."""
        line = self.lines[self.columns[column].index(cell)]
        return f"{self.source}, line {line}: column {self.names[column] or column + 1!r} holds {listing([cell])}"

    def take(self, rows: list[int]) -> "Table":
        """The chosen rows."""
        columns = tuple(tuple(column[i] for i in rows) for column in self.columns)
        return replace(self, columns=columns, lines=tuple(self.lines[i] for i in rows))

    @cached_property
    def _by_loose_name(self) -> dict[str, list[int]]:
        places = defaultdict(list)
        for i, name in enumerate(self.names):
            places[loose(name)].append(i)
        return places


def read_table(path: Path, expected: Iterable[str], encoding: str | None) -> Table:
    """Read a CSV file. The `expected` column names help to find its header; with none, it may lack one."""
    source, keys = str(path), {loose(name) for name in expected}
    text = decode(read_bytes(path, MAX_TABLE_BYTES), encoding, source)
    delimiter = max(_DELIMITERS, key=lambda candidate: _fit(text, candidate, keys))
    if (cells := text.count(delimiter) + max(text.count("\n"), text.count("\r"))) > MAX_CELLS:
        raise InputError(f"{source} has {cells:,} cells and the limit is {MAX_CELLS:,}; save the arrays as .npz")
    rows = list(_rows(text, delimiter, source))
    if not rows:
        raise FileError(f"{source} is empty; give a header and a row for each example")

    start = _header_index(rows[:_HEAD_ROWS], keys)
    header = rows[start][1]
    if not keys and any(re.fullmatch(r"[\W\deE]*\d\W*", cell) for cell in header) and not _counts_up(header):
        header = [""] * len(header)
    else:
        start += 1
    body = _without_summary([row for row in rows[start:] if row[1] != header], source)
    if not body:
        raise FileError(f"{source} has no row under its header; add a row for each example")
    width = max((i + 1 for i, name in enumerate(header) if name), default=len(header))
    for line, row in body:
        if len(row) < width or any(row[len(header) :]):
            raise FileError(
                f"{source}, line {line}: there are {len(row)} cell(s) for {width} columns, in {listing(row, 4)}; "
                f"complete or delete the line, and quote cells that hold {delimiter!r}"
            )
    padded = itertools.zip_longest(header, *(row for _, row in body), fillvalue="")
    used = [column for column in padded if any(column)]
    names = tuple(tidy(column[0].lstrip("#") if i == 0 else column[0]) or column[0] for i, column in enumerate(used))
    return Table(source, delimiter, names, tuple(column[1:] for column in used), tuple(line for line, _ in body))


def _rows(text: str, delimiter: str, source: str) -> Iterator[_Row]:
    """The rows that are not blank, with their cells trimmed."""
    padding = re.escape(" \t".replace(delimiter, ""))
    closed = re.sub(f'"[{padding}]+(?={re.escape(delimiter)}|[\r\n]|$)', '"', text)  # strict mode refuses this padding
    reader = csv.reader(io.StringIO(closed, newline=""), delimiter=delimiter, skipinitialspace=True, strict=True)
    line = 1
    try:
        for row in reader:
            if any(cells := [cell.strip() for cell in row]):
                yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise FileError(f"{source}, line {line}: {error}; check the quotation marks from there on") from error


def _fit(text: str, delimiter: str, keys: set[str]) -> tuple[int, bool, int, int]:
    """How well a delimiter suits the start of a file: names found, any columns, rows as wide as the header, width."""
    head: list[_Row] = []
    with contextlib.suppress(FileError):  # the rows before a stray quotation mark still count
        head.extend(itertools.islice(_rows(text[: 2**20], delimiter, ""), _HEAD_ROWS))
    if not head:
        return 0, False, 0, 0
    start = _header_index(head, keys)
    header = head[start][1]
    regular = sum(len(row) == len(header) for _, row in head[start:])
    # Without a header to go by, "1,5;2,5" splits at the comma as regularly as at the semicolon.
    clean = not any(mark in cell for cell in header for mark in ";\t")
    return _matches(header, keys), len(header) > 1 and clean, regular, len(header)


def _header_index(head: list[_Row], keys: set[str]) -> int:
    """Titles fill few cells, so the header is a full row, and no later than the first of the fullest."""
    filled = [sum(map(bool, row)) for _, row in head]
    candidates = range(filled.index(max(filled)) + 1)
    return max(candidates, key=lambda i: (_matches(head[i][1], keys), 2 * filled[i] > max(filled)))


def _matches(row: list[str], keys: set[str]) -> int:
    return len(keys & {loose(cell) for cell in row})


def _counts_up(header: list[str]) -> bool:
    """Whether this is the header that pandas gives to columns without names."""
    names = [name for name in header if name]
    return len(names) > 3 and names == [str(i) for i in range(len(names))]


def _without_summary(body: list[_Row], source: str) -> list[_Row]:
    if len(body) < 2:
        return body
    line, last = body[-1]
    column, word = next((i, cell) for i, cell in enumerate(last) if cell)
    if not _SUMMARY.fullmatch(word) or any(row[column : column + 1] == [word] for _, row in body[:-1]):
        return body
    warn(f"{source}, line {line}: the row {word!r} sums up the others, and was left out")
    return _without_summary(body[:-1], source)
