"""Classify inputs under encryption, and compare every logit with the integer network's.

Exits with 1 if any differs. Without --data-root or --inputs, an MNIST model takes the packaged sample,
and any other model takes random valid inputs.

example: fewbits eval hcnn-mnist-2bit -n 20 --workers 2
"""

import argparse
from typing import get_args

import numpy as np

from bfv_runtime import backends
from bfv_runtime.compiler.compile import Goal
from fewbits.cli import sources
from fewbits.cli.encrypted import run_encrypted
from fewbits.cli.output import print_facts
from fiw.errors import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    sources.add_arguments(parser, default_count=10)
    parser.add_argument("--goal", choices=get_args(Goal), default="latency", help="one input at a time, or thousands")
    parser.add_argument(
        "--backend", choices=backends.NAMES, default="native", help="clear simulates, and counts operations"
    )
    parser.add_argument("--workers", type=sources.positive, default=1, help="cores for the server (default: 1)")


def run(options: argparse.Namespace) -> int:
    net = sources.load_model(options.model)
    inputs = sources.load_inputs(net, options)
    if inputs is None:
        x = np.random.default_rng(0).integers(*net.input.range, (options.count, *net.input.shape), endpoint=True)
        inputs = sources.Inputs(x, None, "a seeded random generator")
    if not len(inputs.x):
        raise InputError(f"{inputs.origin} holds no inputs; give at least one")
    exact, facts = run_encrypted(net, inputs, options.goal, options.backend, options.workers)
    print_facts(facts)
    return 0 if exact else 1
