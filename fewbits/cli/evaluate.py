"""Classify inputs under encryption, and compare every logit with the integer network's.

Exits with 1 if any differs. Without --data-root or --inputs, an MNIST model takes the packaged sample,
and any other model takes random valid inputs.

examples: fewbits eval hcnn-mnist-2bit -n 20 --workers 2
          fewbits eval hcnn-cifar-2bit --data-root DIR -n 10000 --workers 2 --record cifar.json
"""

import argparse
from contextlib import suppress
from functools import partial
from pathlib import Path

from bfv_runtime.plan import Plan
from fewbits.cli import planning, serving, sources
from fewbits.cli.encrypted import run_encrypted
from fewbits.cli.output import print_facts, print_table
from fewbits.evaluation import random_inputs
from fewbits.loading import load_model
from fewbits_base.arrays import Integers
from fewbits_base.errors import CapacityError, InputError
from fiw.network import Network
from qat.metrics import predicted_classes

_BATCH_FROM = 200  # inputs; a batch of the shipped models takes less time than that many single ones


def add_arguments(parser: argparse.ArgumentParser) -> None:
    sources.add_arguments(parser, default_count=10)
    parser.add_argument("--record", type=Path, metavar="FILE", help="keep the progress there, and go on from it")
    serving.add_server_arguments(parser)
    planning.add_arguments(parser, default_goal=f"throughput from {_BATCH_FROM} inputs on")


def run(options: argparse.Namespace) -> int:
    net = load_model(options.model)
    inputs = sources.load_inputs(net, options)
    if inputs is None:
        inputs = sources.Inputs(random_inputs(net, options.count), None, "a seeded random generator")
    if not len(inputs.x):
        raise InputError(f"{inputs.origin} holds no inputs; give at least one")
    record = options.record and options.record.expanduser()
    logits, facts = run_encrypted(
        net, inputs, partial(_plan, net, options, len(inputs.x)), options.backend, options.workers, record, options.ray
    )
    if logits is not None and options.inputs is not None:
        print_table([["input", "prediction"], *([str(i), text] for i, text in enumerate(_predictions(net, logits)))], 2)
        print()
    print_facts(facts)
    return 1 if logits is None else 0


def _plan(net: Network, options: argparse.Namespace, count: int) -> Plan:
    if options.goal is None and count >= _BATCH_FROM and options.method == "auto" and not options.hoisting:
        with suppress(CapacityError):  # a batch may break a limit that single inputs keep to
            return planning.plan_for(net, options, "throughput")
    return planning.plan_for(net, options)


def _predictions(net: Network, logits: Integers) -> list[str]:
    scores, output = net.dequantize(logits), net.output
    if output.task == "regression":
        return [", ".join(f"{value:.6g}" for value in row) for row in scores]
    picked = predicted_classes(output.task, scores)
    return [output.class_names[index] if output.class_names else str(index) for index in picked]
