"""The arguments that say where and how a plan runs."""

import argparse

from bfv_runtime import backends
from bfv_runtime.plan import Plan
from bfv_runtime.server.engine import Engine
from fewbits.cli.sources import positive


def add_server_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("the server").add_argument
    add("--backend", choices=backends.NAMES, default="native", help="clear simulates, with no encryption")
    add(
        "--workers", type=positive, default=1, help="cores for the server (default: 1, or with --ray all that are free)"
    )
    add("--ray", metavar="ADDRESS", help="run on the Ray cluster at HOST:PORT, or at 'auto'")


def engine_for(plan: Plan, options: argparse.Namespace) -> Engine:
    return Engine(plan, options.backend, options.workers, options.ray)
