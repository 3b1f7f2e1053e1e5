"""Time fewbits and its peers side by side, on Linux, and write the tables and the plot of docs/performance.md.

    make bench                                           # about an hour, on a machine with 24 GB
    python experiments/benchmark.py '^lola-mnist-2bit/'  # only the contenders that match; the other results stay
    python experiments/benchmark.py --studies '^kernels' # the long studies of experiments/README.md
    python experiments/benchmark.py --regression         # this checkout against the last release
    python experiments/benchmark.py --render             # measures nothing

The first run installs the peers. After measuring, it exits with 1 unless every target holds.
"""

import argparse
import re
import signal
import sys
from pathlib import Path

from bench import heats, pages, referee, regression, targets
from bench.results import Results

from fewbits import FewbitsError
from fewbits.cli.output import print_table

ROOT = Path(__file__).parents[1]


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("pattern", nargs="?", default="", help="a regular expression for the contenders' names")
    among = parser.add_mutually_exclusive_group()
    among.add_argument("--studies", action="store_true", help="choose among the long studies")
    among.add_argument("--regression", action="store_true", help="choose among the heats against the last release")
    parser.add_argument("--list", action="store_true", help="only print the contenders' names")
    parser.add_argument("--render", action="store_true", help="only write the pages from the results")
    parser.add_argument("--set-ups", type=int, default=3, help="how often the MNIST contenders' set-up is timed")
    parser.add_argument("--peers", type=Path, default=ROOT / ".venv-peers", help="the folder of their environments")
    parser.add_argument("--results", type=Path, default=ROOT / "experiments" / "results" / "benchmark.json")
    parser.add_argument("--docs", type=Path, default=ROOT / "docs", help="the manual's folder, beside experiments/")
    options = parser.parse_args(arguments)

    everyone = heats.studies() if options.studies else heats.benchmark(max(options.set_ups, 1))
    if options.regression:
        everyone = regression.contenders()
    try:
        chosen = [contender for contender in everyone if re.search(options.pattern, contender.name)]
    except re.error as error:
        parser.error(f"the pattern is no regular expression: {error}")
    if not chosen:
        parser.error("no contender matches the pattern; --list prints their names")
    if options.list:
        print(*(contender.name for contender in chosen), sep="\n")
        return 0

    results = Results.load(options.results)
    if not options.render:
        run = results.begin_run(options.pattern)
        try:
            for name, figures in referee.measure(chosen, options.peers):
                results.entries[name] = {"run": run, **figures}
                results.save(options.results)
        except KeyboardInterrupt:
            print("stopped; the contenders that had not finished keep their earlier results", file=sys.stderr)
    results = Results.load(options.results)  # as rounded in the file
    pages.write(results, options.docs, options.docs.with_name("experiments"))
    if options.regression:
        print(regression.table(results))
        return 0
    print_table(targets.table(results), left_columns=2)
    return 0 if options.render or options.studies or all(target.holds for target in targets.targets(results)) else 1


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # as Ctrl-C, which ends the players first
    try:
        sys.exit(main())
    except FewbitsError as error:
        sys.exit(f"error: {error}")
