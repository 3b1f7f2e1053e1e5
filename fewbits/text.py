"""Names, figures and tables as plain text, for the terminal, the width report and a sweep's files."""

import os
import re
import shutil
import sys
from collections.abc import Sequence
from itertools import zip_longest

from rich.cells import cell_len
from rich.console import Console
from rich.filesize import decimal
from rich.text import Text

PARAGRAPH_COLUMNS = 100  # running text is wrapped to this width at most
_LEAST_CELL = 24  # a column is not wrapped to less


def terminal_columns() -> int | None:
    """The width that output must fit: that of the terminal, or COLUMNS. What goes to a file or a pipe has none."""
    return shutil.get_terminal_size().columns if "COLUMNS" in os.environ or sys.stdout.isatty() else None


def table_text(rows: Sequence[Sequence[str]], left_columns: int, width: int | None = None) -> str:
    """Aligned columns: the first few to the left, and the others to the right. Nothing is cut.

    To fit a `width`, long cells are wrapped, and further columns move to blocks below, each beside the first one.
    Predictions can have a million rows, for which `rich.table` would take minutes.
    """
    sizes = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
    if width is None or sum(sizes) + 2 * len(sizes) - 2 <= width:
        return _block(rows, dict(enumerate(sizes)), left_columns)
    first = min(sizes[0], max(width // 2, width - sum(sizes[1:]) - 2 * len(sizes) + 2))
    blocks = [{0: first}]
    for column, size in enumerate(sizes[1:], start=1):
        room = width - sum(blocks[-1].values()) - 2 * len(blocks[-1])
        if size > room and len(blocks[-1]) > 1 and (room < _LEAST_CELL or column < len(sizes) - 1):
            blocks.append({0: first})
            room = width - first - 2
        blocks[-1][column] = min(size, max(room, 1))
    return "\n".join(_block(rows, block, left_columns) for block in blocks)


def _block(rows: Sequence[Sequence[str]], sizes: dict[int, int], left_columns: int) -> str:
    lines = []
    for row in rows:
        wrapped = ([row[at]] if cell_len(row[at]) <= size else _wrapped(row[at], size) for at, size in sizes.items())
        for parts in zip_longest(*wrapped, fillvalue=""):
            gaps = (" " * (size - cell_len(part)) for part, size in zip(parts, sizes.values(), strict=True))
            cells = (a + b if at < left_columns else b + a for at, a, b in zip(sizes, parts, gaps, strict=True))
            lines.append("  ".join(cells).rstrip() + "\n")
    return "".join(lines)


def _wrapped(text: str, size: int) -> list[str]:
    return [line.plain.rstrip() for line in Text(text).wrap(Console(), size, overflow="fold")]


def printable(text: str) -> str:
    r"""`text`, with an escape for each character that a terminal would act on or hide.

    >>> print(printable("größe\x1b[2J\n"))
    größe\x1b[2J\n
    """
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def csv_text(text: str) -> str:
    """A cell that a spreadsheet shows, and does not run as a formula.

    >>> csv_text("=1+1"), csv_text("-1"), csv_text("cat")
    ("'=1+1", '-1', 'cat')
    """
    text = printable(text)
    return f"'{text}" if re.match(r" *[-+=@]", text) and not re.fullmatch(r"[-+]\d+\.?\d*", text) else text


def size(count: float) -> str:
    """A number of bytes.

    >>> size(237), size(262144), size(4.2e9)
    ('237 bytes', '262.14 kB', '4.20 GB')
    """
    return decimal(round(count), precision=2)


def duration(seconds: float) -> str:
    """A time, in seconds or milliseconds.

    >>> duration(0.0712), duration(12.0)
    ('71.2 ms', '12.0 s')
    """
    return f"{seconds:.1f} s" if seconds >= 0.9995 else f"{seconds * 1e3:.3g} ms"
