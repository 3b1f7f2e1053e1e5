"""Gather the records of sweeps into CSV files, a table in Markdown and LaTeX, and plots as PNG and PDF.

Runs that differ only in train.seed count as one, with their mean and spread.

examples: fewbits gather sweeps/quick
          fewbits gather sweeps/quick --plot bits width --plot bits time
"""

import argparse
import re
import warnings
from collections.abc import Iterator
from importlib.util import find_spec
from typing import get_args

from fewbits.cli.output import print_table
from fewbits.sweep.pareto import SplitName
from fewbits.sweep.records import RECORDS_FOLDER, RunRecord, read_sweep
from fewbits.sweep.seeds import over_seeds
from fewbits.sweep.tables import FIGURES, csv_table, latex_table, markdown_table, table_notes, table_rows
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
    about = "also plot the figure Y against the setting X; both are columns of runs.csv; may repeat"
    parser.add_argument("--plot", nargs=2, action="append", default=[], metavar=("X", "Y"), help=about)
    parser.add_argument("--each-seed", action="store_true", help="give each seed a row and a point of its own")


def run(options: argparse.Namespace) -> int:
    runs, folder = read_sweep(*options.folders), options.output or options.folders[0]
    records = runs if options.each_seed else over_seeds(runs)
    texts = {"runs.csv": csv_table(runs)} | ({"means.csv": csv_table(records)} if records != runs else {})
    texts |= {"runs.md": markdown_table(records, options.front_by), "runs.tex": latex_table(records, options.front_by)}
    files = {name: text.encode() for name, text in texts.items()}
    files |= dict(_pictures(records, options.front_by, options.plot))
    check_distinct([folder / name for name in files], [each / RECORDS_FOLDER for each in options.folders], (".json",))
    with all_or_nothing():
        for name, content in files.items():
            write_atomically(folder / name, content)
    rows = table_rows(records, options.front_by)
    print_table(rows, next((index for index, title in enumerate(rows[0]) if title in FIGURES), len(rows[0])))
    print("", *table_notes(records, options.front_by), printable(f"Wrote to {folder}: {', '.join(files)}"), sep="\n")
    return 0


def _pictures(records: list[RunRecord], front_by: SplitName, wanted: list[list[str]]) -> Iterator[tuple[str, bytes]]:
    if not (find_spec("matplotlib") and find_spec("textalloc")):
        warnings.warn(f"plots need the 'train' extra; {how_to_install('train')}", stacklevel=1)
        return
    from fewbits.sweep.curves import plot_against
    from fewbits.sweep.plots import pareto_plots, picture

    figures = pareto_plots(records, front_by)
    if not figures:
        warnings.warn("no run has both a score and a width to plot; give it data, and stage=analyze", stacklevel=1)
    elif front_by == "validation" and any(r.validation_score is None and r.test_score is not None for r in records):
        warnings.warn("given networks have no validation score, and are on no front; see --front-by", stacklevel=1)
    figures = {f"pareto-{name}": figure for name, figure in figures.items()}
    figures |= {re.sub(r"[^\w.]+", "-", f"{y}-by-{x}"): plot_against(records, x, y) for x, y in wanted}
    for name, figure in figures.items():
        for kind in ("png", "pdf"):
            yield f"{name}.{kind}", picture(figure, kind)
