"""Print the plan for a model, with its predicted time, sizes and memory, and with -o save it. Nothing is encrypted.

Operations are those of one batch under one plaintext modulus. Times are for all moduli, on one thread of this machine.

example: fewbits compile hcnn-cifar-2bit --max-memory 3GB
example: fewbits compile hcnn-mnist-2bit -o mnist.plan      (which also writes mnist.spec, for the clients)
"""

import argparse
from collections.abc import Mapping

from bfv_runtime.backends.calibration import calibrate
from bfv_runtime.plan import Plan, PlannedLayer
from bfv_runtime.program import Diagonals
from bfv_runtime.schemes.bfv import NATIVE_PRIME_BITS
from fewbits.cli import planning, sources
from fewbits.cli.output import print_facts, print_table
from fewbits.cli.paths import check_outputs, file_fact
from fewbits.loading import load_any_model, model_file
from fewbits.report.wording import batch_time, parameter_facts, wire_sizes
from fewbits.text import duration, size
from fewbits_base.files import all_or_nothing
from fewbits_base.progress import progress_bar

_COLUMNS = {
    "rotations": ("rotations",),
    "products": ("plaintext products", "scalar products"),
    "additions": ("additions", "plaintext additions"),
    "squares": ("squares",),
    "relin.": ("relinearisations",),
}
_TABLE_COLUMNS = {"table calls": ("table calls",), "rotations": ("rotations",), "products": ("plaintext products",)}
_APPROXIMATE_COLUMNS = {"bootstraps": ("bootstraps",), "rotations": ("rotations",), "products": ("plaintext products",)}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    sources.add_model(parser)
    parser.add_argument("-o", "--output", metavar="FILE", help="save the plan, which holds the weights, for the server")
    parser.add_argument("--spec", metavar="FILE", help="save the client spec here (default: beside the plan, as .spec)")
    planning.add_arguments(parser, default_goal="latency")


def run(options: argparse.Namespace) -> int:
    spec_path = options.spec
    if spec_path is None and options.output is not None:
        spec_path = options.output.removesuffix(".plan") + ".spec"
    # The file of --keys-of does not count as an input: it is read first, and the new plan may then replace it.
    check_outputs([options.output, spec_path], inputs=[model_file(options.model)])
    net = load_any_model(options.model, sources.importing(options))
    with progress_bar("Proving the width, and planning"):
        plan = planning.plan_for(net, options)
        calibrate()
    with all_or_nothing():
        if options.output is not None:
            plan.save(options.output)
        if spec_path is not None:
            plan.client_spec.save(spec_path)
    columns = _APPROXIMATE_COLUMNS if not plan.exact else _TABLE_COLUMNS if plan.scheme == "ckks" else _COLUMNS
    heading = ["layer", "output layout", *columns, "zeros saved", "noise left" if plan.exact else "precision", "time"]
    rows = [heading, *(_row(layer, columns) for layer in plan.layers)]
    print_table([row[:-3] + row[-2:] for row in rows] if plan.scheme == "ckks" else rows, left_columns=2)
    print()
    seconds, batch = plan.predicted_seconds, plan.batch_size
    time = f"{duration(seconds)} for one input"
    if batch > 1:
        time = f"{batch_time(seconds, batch)}, {duration(seconds / batch)} each"
    memory = f"{size(plan.peak_bytes())} with one worker, and {size(plan.peak_bytes(2))} with two"
    if late := [step.layer for step in plan.steps if isinstance(step, Diagonals) and not step.stored]:
        memory += f"; the weights of {', '.join(dict.fromkeys(late))} are encoded as they are needed"
    facts = [*parameter_facts(plan), ("Sizes", wire_sizes(plan.client_spec))]
    facts += [("Server memory", memory), ("Server time", time)]
    facts += _deployment(plan, options.link_mbit)
    if plan.params.prime_bits > NATIVE_PRIME_BITS:
        advice = f"native takes primes of {NATIVE_PRIME_BITS} bits at most; use seal, which is slower"
        facts.append(("Back end", advice))
    if options.output is not None:
        facts.append(file_fact("Plan", options.output, "it holds the weights, and stays with the server"))
    if spec_path is not None:
        facts.append(file_fact("Client spec", spec_path, "give it to the clients"))
    print_facts(facts)
    return 0


def _deployment(plan: Plan, link_mbit: float | None) -> list[tuple[str, str]]:
    spec, facts = plan.client_spec, []
    if link_mbit:
        sizes = spec.key_bytes, spec.request_bytes + spec.response_bytes
        keys, each = (duration(8e-6 * size_bytes / link_mbit) for size_bytes in sizes)
        facts.append(("On the link", f"{keys} for the keys, once; {each} for a request and its response"))
    if spec.keys_of:
        facts.append(("Keys", f"those of plan {spec.keys_of} serve it"))
    if spec.transport and spec.transport.flooding_bits:
        facts.append(("Flooding", f"hides a response's noise but for a chance of 2^-{spec.transport.flooding_bits}"))
    return facts


def _row(layer: PlannedLayer, columns: Mapping[str, tuple[str, ...]]) -> list[str]:
    counts = (sum(layer.operations.get(name, 0) for name in names) for names in columns.values())
    saved = {"products": layer.skipped_products, "values": layer.skipped_values}
    return [
        layer.name,
        layer.layout,
        *(f"{count:,}" if count else "" for count in counts),
        ", ".join(f"{count:,} {what}" for what, count in saved.items() if count),
        f"{layer.budget_bits} bits",
        duration(layer.predicted_seconds),
    ]
