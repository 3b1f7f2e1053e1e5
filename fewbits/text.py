"""Names, figures and tables as plain text, for the terminal, the width report and a sweep's files."""

import re
from collections.abc import Sequence

from rich.cells import cell_len
from rich.filesize import decimal


def table_text(rows: Sequence[Sequence[str]], left_columns: int) -> str:
    """Aligned columns: the first few to the left, and the others to the right. Nothing is cut or wrapped.

    Predictions can have a million rows, for which `rich.table` would take minutes.
    """
    widths, lines = [max(map(cell_len, column)) for column in zip(*rows, strict=True)], []
    for row in rows:
        gaps = (" " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True))
        cells = (row[column] + gap if column < left_columns else gap + row[column] for column, gap in enumerate(gaps))
        lines.append("  ".join(cells).rstrip() + "\n")
    return "".join(lines)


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
