"""Run a grid of Hydra configs, each from training as far as an encrypted run, and keep a record of each.

The same command run again does only what is missing. Exits with 1 if any run failed, after all others have run.

examples: fewbits sweep experiment=quick
          fewbits sweep quant.weight_bits=2,4 compile.method=auto,hyphen stage=encrypted
          fewbits sweep --config-dir mine experiment=mine hydra/launcher=joblib
"""

import argparse
import shlex
from typing import TYPE_CHECKING

from fewbits.cli.output import print_table
from fewbits.cli.train import add_config_arguments
from fewbits.sweep.tables import FIGURES
from fewbits.text import printable
from fewbits_base.extras import require_extra

if TYPE_CHECKING:
    from fewbits.sweep.runner import Sweep

_COLUMNS = ("validation", "test", "proven bits", "predicted", "measured")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-m", "--multirun", action="store_true", help=argparse.SUPPRESS)  # Hydra's users type it
    add_config_arguments(parser)
    parser.add_argument("--dry-run", action="store_true", help="check the runs and list them, and stop")


def run(options: argparse.Namespace) -> int:
    require_extra("train", "fewbits sweep")
    from omegaconf import OmegaConf

    from fewbits.sweep.grid import open_grid
    from fewbits.sweep.runner import run_sweep

    if options.show_config:
        with open_grid(options.overrides, options.config_dir) as grid:
            print(f"# the first of {len(grid.points)} run(s)\n{OmegaConf.to_yaml(grid.points[0].config)}", end="")
        return 0
    sweep = run_sweep(*options.overrides, config_dirs=options.config_dir, dry_run=options.dry_run)
    _print_summary(sweep)
    if not options.dry_run:
        print(f"For tables and plots, run: fewbits gather {printable(shlex.quote(str(sweep.folder)))}")
    return 0 if sweep.ok else 1


def _print_summary(sweep: "Sweep") -> None:
    rows = [["#", "run", "state", *_COLUMNS]]
    for number, outcome in enumerate(sweep.outcomes, start=1):
        figures = ("" if outcome.record is None else FIGURES[title](outcome.record) for title in _COLUMNS)
        rows.append([str(number), outcome.label, outcome.state, *figures])
    columns = [column for column in zip(*rows, strict=True) if any(column[1:])]
    print_table(list(zip(*columns, strict=True)), left_columns=3)
    print()
    if any(outcome.record is not None and outcome.record.shared_machine for outcome in sweep.outcomes):
        print("† Other programs kept the machine busy.")
    failures = {number: outcome for number, outcome in enumerate(sweep.outcomes, start=1) if not outcome.ok}
    for number, outcome in failures.items():
        print(printable(f"Run {number}, {outcome.state}: {outcome.error}"))
    if failures:
        print(f"{len(failures)} of {len(sweep.outcomes)} runs did not succeed.")
