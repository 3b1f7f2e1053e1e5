"""Tables and figures for the terminal. All text is printed as it is, and never read as markup."""

import math
from collections.abc import Iterable, Sequence

from fewbits.report.table_wording import table_name
from fewbits.text import table_text, terminal_columns
from fiw.analysis import Report
from fiw.bounds import Range

Facts = list[tuple[str, str]]


def print_facts(facts: Iterable[tuple[str, str]]) -> None:
    """A label and a text on each line."""
    print_table([[label, text] for label, text in facts], left_columns=2)


def print_table(rows: Sequence[Sequence[str]], left_columns: int) -> None:
    print(table_text(rows, left_columns, terminal_columns()), end="")


def print_widths(report: Report) -> None:
    """A line per layer."""
    columns = [name for name in ("proven", "found", "observed") if getattr(report.layers[0], name) is not None]
    rows = [["layer", "shape", *(title for name in columns for title in (f"{name} range", "bits")), "zero weights"]]
    for layer in report.layers:
        ranges: list[Range] = [getattr(layer, name) for name in columns]
        cells = [text for r in ranges for text in (_range(r), str(r.bits))]
        zeros = "" if layer.zero_share is None else f"{layer.zero_share:.0%}"
        rows.append([layer.name, "x".join(map(str, layer.shape)), *cells, zeros])
    print_table(rows, left_columns=2)


def print_accumulators(report: Report) -> None:
    """A line per staircase and max pool."""
    rows = [["accumulator of", "table", "proven range", "bits", "span", "values", "calls", "full"]]
    for table in report.tables:
        each = table.accumulator
        numbers = map(_number, (each.bits, each.span, sum(each.rounds), table.calls))
        rows.append([each.name, table_name(table), _range(each.proven), *numbers, f"{table.fill:.0%}"])
    print_table(rows, left_columns=2)


def width_summary(report: Report) -> str:
    """The final integer width by each measure that the report has."""
    measures = {"proven": report.proven_bits, "found": report.found_bits, "observed": report.observed_bits}
    return ", ".join(f"{bits} bits {name}" for name, bits in measures.items() if bits is not None)


def _range(values: Range) -> str:
    return f"{_number(values.low)} .. {_number(values.high)}"


def _number(value: int) -> str:
    return str(value) if abs(value) < 10**6 else f"{'-' if value < 0 else ''}2^{math.log2(abs(value)):.1f}"
