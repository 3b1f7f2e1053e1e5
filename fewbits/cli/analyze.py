"""Report how the width grows layer by layer, what it costs under encryption, and what to change.

Ranges are observed on the inputs given; for an MNIST model, by default, on the packaged sample. Nothing is encrypted:
noise, time and sizes are predicted. A network that cannot be compiled still gets its widths, and the reason.
A network with staircases gets its accumulators, and the table calls that they cost.

example: fewbits analyze hcnn-mnist-2bit --search -o report.html
"""

import argparse
import os
import textwrap
from dataclasses import replace
from pathlib import Path

from fewbits.cli import planning, sources
from fewbits.cli.output import print_accumulators, print_facts, print_table, print_widths, width_summary
from fewbits.cli.paths import check_outputs
from fewbits.loading import load_model, model_file
from fewbits.report import wording
from fewbits.report.advice import what_to_change
from fewbits.report.api import WidthReport, form_of, width_report
from fewbits.report.table_wording import table_facts
from fewbits.text import PARAGRAPH_COLUMNS, duration, printable, terminal_columns
from fewbits_base.files import all_or_nothing
from fewbits_base.progress import progress_bar
from qat.training.folder import NETWORK_FILE


def add_arguments(parser: argparse.ArgumentParser) -> None:
    sources.add_arguments(parser, default_count=10_000)
    add = parser.add_argument
    add("--search", action="store_true", help="also look for the valid input with the widest logit")
    add("--no-plan", action="store_true", help="only the widths, which is quicker")
    add("--json", action="store_true", help="print JSON in place of the tables")
    add("-o", "--output", action="append", default=[], metavar="FILE", help="also write a .html or .json; may repeat")
    planning.add_arguments(parser, default_goal="latency")


def run(options: argparse.Namespace) -> int:
    for path in options.output:
        form_of(path)
    check_outputs(list(dict.fromkeys(options.output)), inputs=[model_file(options.model), options.inputs])
    net = load_model(options.model, sources.importing(options))
    inputs = sources.load_inputs(net, options)
    x, origin = (None, None) if inputs is None else (inputs.x, inputs.origin)
    with progress_bar("Proving and measuring" if options.no_plan else "Proving, measuring and planning"):
        report = width_report(
            net,
            x,
            search=options.search,
            plan=not options.no_plan,
            name=_title(options.model),
            origin=origin if options.inputs is None else _title(options.inputs),
            **planning.planner_arguments(options),
        )
    with all_or_nothing():
        for path in options.output:
            report.save(path)
    if options.json:
        print(report.to_json(), end="")
        return 0
    _print(replace(report, origin=origin and printable(origin)))
    if options.output:
        print(f"\nWrote {printable(', '.join(options.output))}")
    return 0


def _title(name: str) -> str:
    """The name without its folders, which a page that is passed on should not give away. A run goes by its folder."""
    path = Path(os.path.abspath(name))
    return path.parent.name if path.name == NETWORK_FILE and path.parent.name else path.name


def _print(report: WidthReport) -> None:
    widths, plan = report.widths, report.plan
    print_widths(widths)
    print()
    if widths.tables:
        print_accumulators(widths)
        print()
        facts = table_facts(widths)
    else:
        facts = [("Final width", f"{width_summary(widths)}; plain intervals prove {widths.interval_bits}")]
    observed = wording.observed_on(report) if report.observed_count else "nothing; give --inputs or --data-root"
    notes = ((label.capitalize(), text) for label, text in report.notes.items())
    print_facts([*facts, ("Observed on", observed), *notes])
    if plan is not None:
        rows = [[each.name, f"{each.budget_bits} bits", duration(each.predicted_seconds)] for each in plan.layers]
        print()
        print_table([["planned layer", "predicted noise budget", "predicted time"], *rows], left_columns=1)
        print()
        print_facts(wording.plan_facts(plan))
    refused = (
        [wording.Advice("It cannot be compiled.", report.refusal)] if report.refusal and not widths.obstacles else []
    )
    for headline, detail in [*refused, *what_to_change(report)]:
        print(f"\n{headline}")
        columns = min(terminal_columns() or PARAGRAPH_COLUMNS, PARAGRAPH_COLUMNS)
        print(textwrap.fill(detail, columns, initial_indent="  ", subsequent_indent="  ", break_on_hyphens=False))
