"""The arguments that steer the planner."""

import argparse
import re
from typing import Any, get_args

from bfv_runtime.compiler.compile import compile
from bfv_runtime.compiler.methods import METHODS
from bfv_runtime.compiler.options import SERIES, Goal, Options
from bfv_runtime.formats import load_plan, load_spec
from bfv_runtime.plan import ClientSpec, Plan
from bfv_runtime.program import Hoisting
from fewbits.cli.sources import numbers, positive
from fewbits_base.files import read_format
from fiw.real.network import AnyNetwork

_PREFIXES = {"": 0, "k": 1, "m": 2, "g": 3, "t": 4}


def byte_count(text: str) -> float:
    """Parse a size for argparse.

    >>> byte_count("1.5GB"), byte_count("2 MiB"), byte_count("1e3")
    (1500000000.0, 2097152.0, 1000.0)
    """
    if not (match := re.fullmatch(r"(\d+\.?\d*(?:e\d\d?)?) ?(?:([kmgt])(i?))?b?", text.strip().lower())):
        raise argparse.ArgumentTypeError(f"{text!r} is no size; write it like 500MB or 2GiB")
    return float(match[1]) * float((1024 if match[3] else 1000) ** _PREFIXES[match[2] or ""])


def add_arguments(parser: argparse.ArgumentParser, default_goal: str) -> None:
    """Add a flag for each of the planner's options, which it stores under the option's name."""
    add = parser.add_argument_group("the planner").add_argument
    add("--goal", choices=get_args(Goal), help=f"one input at a time, or thousands (default: {default_goal})")
    add("--max-memory", type=byte_count, metavar="SIZE", help="of a server with one worker, such as 2GB")
    add("--max-keys", dest="max_key_bytes", type=byte_count, metavar="SIZE", help="of the evaluation keys")
    add("--max-request", dest="max_request_bytes", type=byte_count, metavar="SIZE", help="of one batch's request")
    add("--batch-size", type=positive, metavar="N", help="plan for the least time for so many inputs")
    add("--link-mbit", type=float, metavar="RATE", help="count the transfers, over a link of so many Mbit/s")
    add("--keys-of", metavar="FILE", help="an earlier plan or client spec, whose keys are to serve this one too")
    add("--public-key", action="store_true", help="make sure that devices can encrypt with a public key")
    add(
        "--flooding-bits",
        type=positive,
        metavar="N",
        help="hide a response's noise to this statistical level, such as 40",
    )
    add("--precision", type=float, metavar="ERROR", help="how far an approximate network's scores may be off")
    add(
        "--method", choices=[*METHODS, SERIES], default=Options.method, metavar="NAME", help="force one of: %(choices)s"
    )
    add("--hoisting", choices=get_args(Hoisting), help="by default, as the method's paper has it")
    add("--no-zero-skipping", dest="zero_skipping", action="store_false", help="treat a zero like any other weight")
    add("--copies", type=positive, metavar="N", help="for orion-hybrid and hyphen; by default it is searched")
    add("--ring", dest="n", type=positive, metavar="N", help="fix the ring degree")
    add("--q", type=numbers, metavar="LIST", help="fix q: primes or their bits, the special one last (47,47,26)")
    add("--moduli", type=numbers, metavar="LIST", help="fix the plaintext moduli: primes or their bits")


def plan_for(net: AnyNetwork, options: argparse.Namespace, default_goal: Goal = "latency") -> Plan:
    return compile(net, **planner_arguments(options, default_goal))


def planner_arguments(options: argparse.Namespace, default_goal: Goal = "latency") -> dict[str, Any]:
    goal = options.goal or ("latency" if options.batch_size else default_goal)
    return vars(Options.among(vars(options) | {"goal": goal, "keys_of": options.keys_of and spec_in(options.keys_of)}))


def spec_in(path: str) -> ClientSpec:
    """The client spec in its own file, or in that of its plan."""
    found = read_format(path)
    return load_plan(path).client_spec if found is not None and found.kind == "plan" else load_spec(path)
