"""Show, for each layer, the proven range, the observed range and the share of zero weights.

Ranges are observed on the inputs given; for an MNIST model, by default, on the packaged sample.

example: fewbits analyze hcnn-mnist-2bit --search
"""

import argparse

from fewbits.cli import sources
from fewbits.cli.output import print_facts, print_widths, width_summary
from fiw.analysis import analyze
from fiw.progress import progress_bar


def add_arguments(parser: argparse.ArgumentParser) -> None:
    sources.add_arguments(parser, default_count=10_000)
    parser.add_argument("--search", action="store_true", help="also look for the valid input with the widest logit")


def run(options: argparse.Namespace) -> int:
    net = sources.load_model(options.model)
    inputs = sources.load_inputs(net, options)
    with progress_bar("Proving and measuring"):
        report = analyze(net, None if inputs is None else inputs.x, search=options.search)
    print_widths(report)
    print()
    observed = (
        "nothing; give --inputs or --data-root" if inputs is None else f"{len(inputs.x):,} inputs from {inputs.origin}"
    )
    width = f"{width_summary(report)}; plain intervals prove {report.interval_bits}"
    print_facts(
        [("Final width", width), ("Observed on", observed), *((k.capitalize(), v) for k, v in net.notes.items())]
    )
    return 0
