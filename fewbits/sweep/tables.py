"""Records as CSV, with every field, and as a short table for people, in Markdown or LaTeX."""

import csv
import io
import json
import re
from collections.abc import Callable, Sequence

from fewbits.sweep.naming import data_names, distinguishing_keys, settings_of
from fewbits.sweep.pareto import COSTS, SplitName, pareto_front
from fewbits.sweep.records import RunRecord
from fewbits.sweep.seeds import MeanRecord, spread_of
from fewbits.text import csv_text, duration, printable

_LATEX = str.maketrans(
    {each: f"\\{each}" for each in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "[": "{[}", "*": "{*}"}
    | {"<": "$<$", ">": "$>$", "|": "$|$", "±": r"$\pm$", "†": r"$\dagger$", "≤": r"$\le$"}
)


def csv_table(records: Sequence[RunRecord]) -> str:
    """A line for each run. Its `row` is the run's number in the Markdown table and the plots."""
    rows = [{"row": number} | record.row() for number, record in enumerate(records, start=1)]
    text = io.StringIO()
    columns = list(dict.fromkeys(key for row in rows for key in row))
    lines: list[Sequence[object]] = [columns, *([row.get(column) for column in columns] for row in rows)]
    csv.writer(text).writerows(map(_csv_cell, line) for line in lines)
    return text.getvalue()


def markdown_table(records: Sequence[RunRecord], front_by: SplitName = "validation") -> str:
    """The settings that differ and the main figures, then what the columns mean and why runs failed."""
    heading, *rows = ([_markdown(cell) for cell in row] for row in table_rows(records, front_by))
    lines = [f"| {' | '.join(row)} |" for row in (heading, ["---"] * len(heading), *rows)]
    return "\n".join([*lines, *(f"\n{_markdown(note)}" for note in table_notes(records, front_by))]) + "\n"


def latex_table(records: Sequence[RunRecord], front_by: SplitName = "validation") -> str:
    """The same table as a `tabular` for the booktabs package. Its notes are comments."""
    heading, *rows = table_rows(records, front_by)
    alignment = "".join("r" if title in FIGURES else "l" for title in heading)
    lines = [" & ".join(map(_latex, row)) + r" \\" for row in (heading, *rows)]
    lines = [rf"\begin{{tabular}}{{{alignment}}}", r"\toprule", lines[0], r"\midrule", *lines[1:], r"\bottomrule"]
    notes = [r"Needs \usepackage{booktabs}.", *table_notes(records, front_by)]
    return "\n".join([*(f"% {note}" for note in notes), *lines, r"\end{tabular}"]) + "\n"


def table_rows(records: Sequence[RunRecord], front_by: SplitName = "validation") -> list[list[str]]:
    """The heading, then a row for each run. A column that would be empty is left out."""
    names, settings = data_names(records), [settings_of(record) for record in records]
    columns = {"#": [str(number) for number in range(1, len(records) + 1)]}
    columns["data"] = [names[record.data_id] for record in records] if len(names) > 1 else [""] * len(records)
    columns |= {key: [_text(each.get(key)) for each in settings] for key in distinguishing_keys(records)}
    columns["seeds"] = [str(len(each.seeds)) if isinstance(each, MeanRecord) else "" for each in records]
    columns |= {title: [cell(record) for record in records] for title, cell in FIGURES.items()}
    columns["front"] = _fronts(records, front_by)
    columns["status"] = ["" if record.status == "done" else record.status for record in records]
    filled = ([printable(title), *map(printable, cells)] for title, cells in columns.items() if any(cells))
    return [list(row) for row in zip(*filled, strict=True)]


def table_notes(records: Sequence[RunRecord], front_by: SplitName = "validation") -> list[str]:
    """What a reader of the table needs to know."""
    notes = []
    if any(isinstance(record, MeanRecord) for record in records):
        notes.append("Figures are means over the seeds, ± their standard deviation. Fronts are drawn from the means.")
    if machines := sorted({record.predicted_on for record in records if record.predicted_on}):
        notes.append(
            f"Predicted: the cost model's server time, for the native core on one thread of {'; '.join(machines)}."
        )
    if machines := sorted({record.measured_on for record in records if record.measured_on}):
        shared = " † Other programs kept the machine busy." if any(record.shared_machine for record in records) else ""
        notes.append(f"Measured: the server's time on {'; '.join(machines)}.{shared}")
    if any(_fronts(records, front_by)):
        notes.append(f"Front: no run on the same data beats this one in both that cost and the {front_by} score.")
    failures = (f"Run {number} failed: {each.error}" for number, each in enumerate(records, start=1) if each.error)
    return [printable(note) for note in (*notes, *failures)]


def _score(record: RunRecord, name: str) -> str:
    value, spread = getattr(record, name), spread_of(record, name)
    if value is None:
        return ""
    if record.metric == "rmse":
        return f"RMSE {value:.4g}" + ("" if spread is None else f" ± {spread:.2g}")
    return f"{value:.2%}" + ("" if spread is None else f" ± {100 * spread:.2f}")


def _time(record: RunRecord, name: str) -> str:
    seconds, spread = getattr(record, name), spread_of(record, name)
    batch = "" if record.batch_size == 1 else f" per {record.batch_size or 1:,}"
    return "" if seconds is None else duration(seconds) + (f" ± {duration(spread)}" if spread else "") + batch


def _count(record: RunRecord, name: str) -> str:
    value, spread = getattr(record, name), spread_of(record, name)
    return f"{value:.1f} ± {spread:.1f}" if spread else _text(value)


def _text(value: object) -> str:
    return "" if value is None else str(value)


FIGURES: dict[str, Callable[[RunRecord], str]] = {
    "validation": lambda record: _score(record, "validation_score"),
    "test": lambda record: _score(record, "test_score"),
    "proven bits": lambda record: _count(record, "proven_bits"),
    "observed bits": lambda record: _count(record, "observed_bits"),
    "table calls": lambda record: _text(record.table_calls),
    "N": lambda record: _text(record.n),
    "instances": lambda record: _count(record, "instances"),
    "predicted": lambda record: _time(record, "predicted_seconds"),
    "measured": lambda record: _time(record, "measured_seconds") + (" †" if record.shared_machine else ""),
}


def _fronts(records: Sequence[RunRecord], front_by: SplitName) -> list[str]:
    fronts = {cost: {record.id for record in pareto_front(records, cost, front_by)} for cost in COSTS}
    return [", ".join(cost for cost, front in fronts.items() if record.id in front) for record in records]


def _csv_cell(value: object) -> object:
    if isinstance(value, list):
        return json.dumps(value)
    return csv_text(value) if isinstance(value, str) else value


def _markdown(text: str) -> str:
    r"""
    >>> print(_markdown("a|b <i>*c*</i> _d_ weight_bits"))
    a\|b \<i\>\*c\*\</i\> \_d\_ weight_bits
    """
    return re.sub(r"[\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", text)


def _latex(text: str) -> str:
    r"""
    >>> print(_latex(r"98.5% ± 0.1 a_b \input{x}"))
    98.5\% $\pm$ 0.1 a\_b \textbackslash{}input\{x\}
    """
    return text.translate(_LATEX)
