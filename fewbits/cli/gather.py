"""Gather the records of sweeps into a CSV file, a Markdown table, and Pareto plots as PNG and PDF.

example: fewbits gather sweeps/quick
"""

import argparse
import warnings
from collections.abc import Iterator
from importlib.util import find_spec
from typing import get_args

from fewbits.cli.output import print_table
from fewbits.sweep.pareto import SplitName
from fewbits.sweep.records import RECORDS_FOLDER, RunRecord, read_sweep
from fewbits.sweep.tables import FIGURES, csv_table, markdown_table, table_notes, table_rows
from fewbits.text import printable
from fewbits_base.extras import how_to_install
from fewbits_base.files import all_or_nothing, as_path, check_distinct, write_atomically


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folders", nargs="+", type=as_path, metavar="FOLDER", help="of a sweep")
    parser.add_argument(
        "-o", "--output", type=as_path, metavar="DIR", help="where to write (default: the first folder)"
    )
    parser.add_argument(
        "--front-by",
        choices=get_args(SplitName),
        default="validation",
        help="the split whose score picks the Pareto front (default: %(default)s)",
    )


def run(options: argparse.Namespace) -> int:
    records, folder = read_sweep(*options.folders), options.output or options.folders[0]
    files = {"runs.csv": csv_table(records).encode(), "runs.md": markdown_table(records, options.front_by).encode()}
    files |= dict(_pictures(records, options.front_by))
    check_distinct([folder / name for name in files], [each / RECORDS_FOLDER for each in options.folders], (".json",))
    with all_or_nothing():
        for name, content in files.items():
            write_atomically(folder / name, content)
    rows = table_rows(records, options.front_by)
    print_table(rows, next((index for index, title in enumerate(rows[0]) if title in FIGURES), len(rows[0])))
    print("", *table_notes(records, options.front_by), printable(f"Wrote to {folder}: {', '.join(files)}"), sep="\n")
    return 0


def _pictures(records: list[RunRecord], front_by: SplitName) -> Iterator[tuple[str, bytes]]:
    if not (find_spec("matplotlib") and find_spec("textalloc")):
        warnings.warn(f"plots need the 'train' extra; {how_to_install('train')}", stacklevel=1)
        return
    from fewbits.sweep.plots import pareto_plots, picture

    figures = pareto_plots(records, front_by)
    if not figures:
        warnings.warn("no run has both a score and a width to plot; give it data, and stage=analyze", stacklevel=1)
    elif front_by == "validation" and any(r.validation_score is None and r.test_score is not None for r in records):
        warnings.warn("given networks have no validation score, and are on no front; see --front-by", stacklevel=1)
    for name, figure in figures.items():
        for kind in ("png", "pdf"):
            yield f"pareto-{name}.{kind}", picture(figure, kind)
