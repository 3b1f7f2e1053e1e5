"""Tables and figures for the terminal. All text is printed as it is, and never read as markup."""

import math
import re
from collections.abc import Iterable, Sequence

from fiw.analysis import Report
from fiw.bounds import Range


def print_facts(facts: Iterable[tuple[str, str]]) -> None:
    """A label and a text on each line."""
    print_table([[label, text] for label, text in facts], left_columns=2)


def print_table(rows: Sequence[Sequence[str]], left_columns: int) -> None:
    print(table_text(rows, left_columns), end="")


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


def print_widths(report: Report) -> None:
    """A line per layer."""
    columns = [name for name in ("proven", "found", "observed") if getattr(report.layers[0], name) is not None]
    rows = [["layer", "shape", *(title for name in columns for title in (f"{name} range", "bits")), "zero weights"]]
    for layer in report.layers:
        ranges: list[Range] = [getattr(layer, name) for name in columns]
        cells = [text for r in ranges for text in (f"{_number(r.low)} .. {_number(r.high)}", str(r.bits))]
        zeros = "" if layer.zero_share is None else f"{layer.zero_share:.0%}"
        rows.append([layer.name, "x".join(map(str, layer.shape)), *cells, zeros])
    print_table(rows, left_columns=2)


def width_summary(report: Report) -> str:
    """The final integer width by each measure that the report has."""
    measures = {"proven": report.proven_bits, "found": report.found_bits, "observed": report.observed_bits}
    return ", ".join(f"{bits} bits {name}" for name, bits in measures.items() if bits is not None)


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


def _number(value: int) -> str:
    return str(value) if abs(value) < 10**6 else f"{'-' * (value < 0)}2^{math.log2(abs(value)):.1f}"
