"""Find the header and the rows of a CSV file, as spreadsheets and scripts save them."""

import contextlib
import csv
import io
import itertools
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from fewbits_base.errors import FileError, InputError
from fewbits_base.files import read_bytes
from fewbits_base.readers.cells import is_missing, is_number
from fewbits_base.readers.checks import listing, warn
from fewbits_base.readers.table import Table
from fewbits_base.readers.text import decode, loose, tidy

TABLE_SUFFIXES = (".csv", ".tsv", ".tab", ".txt", ".dat", ".data")
MAX_TABLE_BYTES = 2**27
MAX_CELLS = 20_000_000
_DELIMITERS = ",;\t|"
_HEAD_ROWS = 50  # the header lies among these
_SUMMARY = re.compile(r"(grand |sub)?totals?:?|(sum|summe|gesamt):?", re.IGNORECASE)

_Row = tuple[int, list[str]]  # the line on which it starts, and its cells


def read_table(path: Path, expected: Iterable[str], encoding: str | None, has_header: bool | None = None) -> Table:
    """Read a CSV file. The `expected` column names help to find its header; with none, it may lack one.

    The columns of a file without a header are called 0, 1, 2 and so on.
    """
    source, keys = str(path), {loose(name) for name in expected}
    delimiter, rows = _read_rows(path, keys, encoding)
    start = _header_index(rows[:_HEAD_ROWS], set() if has_header is False else keys)
    header = rows[start][1]
    is_told = has_header is not None
    if has_header is None and not keys:
        has_header = _counts_up(header) or not any(re.fullmatch(r"[\W\deE]*\d\W*", cell) for cell in header)
    elif has_header is None and _is_like_the_rest(header, [row for _, row in rows[start + 1 : _HEAD_ROWS]], keys):
        raise InputError(
            f"{source} has no header, but {listing(header)}; add a row that names each column, or set header=False "
            "(--no-header), which calls the columns 0, 1, 2 and so on; if these are names, set header=True"
        )
    if has_header is False:
        body = _without_titles(rows, start, source)
        header = [str(i) if is_told or any(any(row[i : i + 1]) for _, row in body) else "" for i in range(len(header))]
    else:
        body = [row for row in rows[start + 1 :] if row[1] != header]
    body = _without_summary(body, source)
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
    columns, lines = tuple(column[1:] for column in used), tuple(line for line, _ in body)
    return Table(source, delimiter, names, columns, lines, has_header=has_header is not False)


def first_row(path: Path, expected: Iterable[str], encoding: str | None) -> list[str]:
    """The cells of the row that is the header, if the file has one."""
    rows = _read_rows(path, keys := {loose(name) for name in expected}, encoding)[1]
    return rows[_header_index(rows[:_HEAD_ROWS], keys)][1]


def _read_rows(path: Path, keys: set[str], encoding: str | None) -> tuple[str, list[_Row]]:
    source = str(path)
    text = decode(read_bytes(path, MAX_TABLE_BYTES), encoding, source)
    delimiter = max(_DELIMITERS, key=lambda candidate: _fit(text, candidate, keys))
    if _is_spaced(text, delimiter, keys):
        text, delimiter = re.sub(r"(?m)^# +", "", text.replace("\t", " ")), " "
    gaps = len(re.findall(" +", text)) if delimiter == " " else text.count(delimiter)
    if (cells := gaps + max(text.count("\n"), text.count("\r"))) > MAX_CELLS:
        raise InputError(f"{source} has {cells:,} cells and the limit is {MAX_CELLS:,}; save the arrays as .npz")
    rows = list(_rows(text, delimiter, source))
    if not rows:
        raise FileError(f"{source} is empty; give a header and a row for each example")
    return delimiter, rows


def _without_titles(rows: list[_Row], fullest: int, source: str) -> list[_Row]:
    """The rows of a file with no header. One with every cell and a number is data, however many are empty."""
    is_data = (len(row) == len(rows[fullest][1]) and any(map(is_number, row)) for _, row in rows[:fullest])
    if start := next(itertools.compress(itertools.count(), is_data), fullest):
        warn(f"{source}: the {start} row(s) above line {rows[start][0]} were taken for a title, and left out")
    return rows[start:]


def _rows(text: str, delimiter: str, source: str) -> Iterator[_Row]:
    """The rows that are not blank, with their cells trimmed."""
    padding = re.escape(" \t".replace(delimiter, ""))
    closed = re.sub(f'"[{padding}]+(?={re.escape(delimiter)}|[\r\n]|$)', '"', text)  # strict mode refuses this padding
    reader = csv.reader(io.StringIO(closed, newline=""), delimiter=delimiter, skipinitialspace=True, strict=True)
    line = 1
    try:
        for row in reader:
            if any(cells := [cell.strip() for cell in row if cell or delimiter != " "]):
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


def _is_spaced(text: str, delimiter: str, keys: set[str]) -> bool:
    """Whether spaces part the cells: `delimiter` finds no name, and leaves numbers side by side in a cell."""
    lines = [line for line in text[: 2**20].splitlines()[:_HEAD_ROWS] if line.strip()]
    if not lines or _fit(text, delimiter, {key for key in keys if not key.isdecimal()})[0]:
        return False
    cells = lines[-1].split(delimiter)
    words = max((cell.split() for cell in cells), key=len)
    if (len(cells) > 1 and delimiter != "\t") or sum(map(is_number, words)) < 2:
        return False
    return not all(is_number(cell.strip()) for line in lines[1:] or lines for cell in line.split(delimiter))


def _is_like_the_rest(header: list[str], rows: list[list[str]], keys: set[str]) -> bool:
    """Whether a first row is data: it has numbers where the others do, and no expected name that they lack.

    Whole numbers that rise in equal steps, such as years, are names.
    """
    columns = ([cell for cell in column if not is_missing(cell)] for column in zip(*rows, strict=False))
    heads = [head for head, cells in zip(header, columns, strict=False) if cells and all(map(is_number, cells))]
    if not any(map(is_number, heads)) or not all(is_number(head) or is_missing(head) for head in heads):
        return False
    if len(heads) > 2 and all(map(str.isdecimal, heads)):
        least, *others = sorted({int(b) - int(a) for a, b in itertools.pairwise(heads)})
        if least > 0 and not others:
            return False
    words = {loose(cell) for cell in header if not is_number(cell)} & keys
    return words <= {loose(cell) for row in rows for cell in row}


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
