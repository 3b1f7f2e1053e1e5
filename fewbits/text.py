"""Names, figures and tables as plain text, for the terminal, the width report and a sweep's files."""

import re
from collections.abc import Sequence


def table_text(rows: Sequence[Sequence[str]], left_columns: int) -> str:
    """Aligned columns: the first few to the left, and the others to the right. Nothing is cut or wrapped."""
    widths, lines = [max(map(len, column)) for column in zip(*rows, strict=True)], []
    for row in rows:
        cells = (
            cell.ljust(w) if i < left_columns else cell.rjust(w)
            for i, (cell, w) in enumerate(zip(row, widths, strict=True))
        )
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
    ('237 bytes', '0.26 MB', '4.20 GB')
    """
    if count < 5000:
        return f"{count:,.0f} bytes"
    return f"{count / 1e9:.2f} GB" if count >= 1e9 else f"{count / 1e6:.2f} MB"


def duration(seconds: float) -> str:
    """
    >>> duration(0.0712), duration(12.0)
    ('71.2 ms', '12.0 s')
    """
    return f"{seconds:.1f} s" if seconds >= 0.9995 else f"{seconds * 1e3:.3g} ms"
