"""Classify inputs under encryption, and compare every logit with the integer network's.

Exits with 1 if any differs. Without --data-root or --inputs, an MNIST model takes the packaged sample,
and any other model takes random valid inputs. For staircases, it first prints what the run will take.
An approximate network is held against its clear simulation, which --unencrypted runs alone.

examples: fewbits eval hcnn-mnist-2bit -n 20 --workers 2
          fewbits eval hcnn-cifar-2bit --data-root DIR -n 10000 --workers 2 --record cifar.json
"""

import argparse
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from itertools import compress

from bfv_runtime.backends.calibration import calibrate
from bfv_runtime.plan import Plan, operation_counts
from fewbits.cli import approximate, planning, serving, sources
from fewbits.cli.output import Facts, print_facts, print_table
from fewbits.cli.paths import check_outputs
from fewbits.cli.predictions import output_names
from fewbits.evaluation import EngineFactory, Evaluation, WrongResultError, evaluate, random_inputs
from fewbits.loading import load_any_model, model_file
from fewbits.report.wording import counted, parameter_facts, predictions, table_calls, wire_sizes
from fewbits.text import duration, printable, size
from fewbits_base.arrays import Integers
from fewbits_base.errors import CapacityError, InputError
from fewbits_base.progress import progress_bar
from fiw.network import Network
from fiw.real.network import AnyNetwork, ApproximateNetwork
from qat.metrics import headline, measure_logits

_BATCH_FROM = 200  # inputs; a batch of the shipped models takes less time than that many single ones


def add_arguments(parser: argparse.ArgumentParser) -> None:
    sources.add_arguments(parser, default_count=10)
    parser.add_argument("--record", metavar="FILE", help="keep the progress there, and go on from it")
    parser.add_argument("--unencrypted", action="store_true", help="only run the integer network, and score it")
    serving.add_server_arguments(parser)
    planning.add_arguments(parser, default_goal=f"throughput from {_BATCH_FROM} inputs on")


def run(options: argparse.Namespace) -> int:
    if options.unencrypted and options.record is not None:
        raise InputError("--record keeps the progress of an encrypted run; leave it out, or leave out --unencrypted")
    check_outputs([options.record], inputs=[model_file(options.model), options.inputs])
    net = load_any_model(options.model, sources.importing(options))
    inputs = sources.load_inputs(net, options)
    if inputs is None:
        inputs = sources.Inputs(random_inputs(net, options.count), None, "a seeded random generator")
    if not len(inputs.x):
        raise InputError(f"{inputs.origin} holds no inputs; give at least one")
    if isinstance(net, ApproximateNetwork):
        found, facts = approximate.evaluate(net, inputs, options)
        texts = [] if found is None else zip(_predictions(net, found.logits), found.flagged, strict=True)
        _print([("flagged" if is_flagged else f"{text} (approximate)") for text, is_flagged in texts], facts, options)
        return 1 if found is None else 0
    make_plan = partial(_plan, net, options, len(inputs.x))
    make_engine = EngineFactory(options.backend, options.workers, options.ray)
    logits: Integers | None
    if options.unencrypted:
        logits, facts = _run_unencrypted(net, inputs)
    else:
        logits, facts = run_encrypted(net, inputs, make_plan, make_engine, options.record)
    _print([] if logits is None or options.inputs is None else _predictions(net, logits), facts, options)
    return 1 if logits is None else 0


def _print(texts: list[str], facts: Facts, options: argparse.Namespace) -> None:
    if texts and options.inputs is not None:
        print_table([["input", "prediction"], *([str(index), text] for index, text in enumerate(texts))], 2)
        print()
    print_facts(facts)


def run_encrypted(
    net: Network, inputs: sources.Inputs, make_plan: Callable[[], Plan], make_engine: EngineFactory, path: str | None
) -> tuple[Integers | None, Facts]:
    """The logits, unless one was wrong, and the facts of the run. With a `path`, it goes on from the record there."""
    try:
        done = evaluate(net, inputs.x, inputs.labels, make_plan, make_engine, path)
    except WrongResultError as error:
        return None, [("Result", str(error))]
    origin = f"{len(inputs.x):,} from {inputs.origin}"
    origin += f", {done.earlier:,} of them by an earlier run" if done.earlier else ""
    return done.logits, [
        ("Inputs", printable(f"{origin}; {done.record.score}" if done.record.score else origin)),
        *parameter_facts(done.plan),
        ("Set-up", ", ".join(f"{name} {duration(seconds)}" for name, seconds in done.setup_seconds.items())),
        *_costs(done),
        ("Result", f"exact: all {done.logits.size:,} logits equal the integer network's"),
    ]


def _run_unencrypted(net: Network, inputs: sources.Inputs) -> tuple[Integers, Facts]:
    with progress_bar("Running the integer network"):
        logits = net(inputs.x)
    score = "" if inputs.labels is None else f"; {headline(measure_logits(net.output, logits, inputs.labels))}"
    return logits, [
        ("Inputs", printable(f"{len(inputs.x):,} from {inputs.origin}{score}")),
        ("Result", f"{logits.size:,} logits of the integer network; nothing was encrypted"),
    ]


def _costs(done: Evaluation) -> Facts:
    plan, record, backend = done.plan, done.record, done.record.run["back end"]
    shares = ", ".join(f"{printable(name)} {duration(total / record.exact)}" for name, total in record.seconds.items())
    times = ("Per input", f"{shares} ({backend}, {counted(record.workers, 'worker')})")
    if backend == "clear":
        counts = (f"{count:,} {name}" for name, count in operation_counts(plan).items())
        return [times, ("Per modulus" if plan.params.moduli else "Per batch", ", ".join(counts))]
    return [
        times,
        ("Sizes", wire_sizes(plan.client_spec)),
        ("Peak memory", size(record.peak_bytes)),
        ("Noise budget", f"{record.least_budget_bits} bits left, at least {plan.predicted_budget_bits} predicted"),
    ]


def _plan(net: Network, options: argparse.Namespace, count: int) -> Plan:
    plan = _best_plan(net, options, count)
    if plan.scheme == "ckks" and options.backend != "clear":  # that takes minutes and gigabytes
        calibrate()
        print_facts([("Table calls", table_calls(plan)), *predictions(plan)])
        print(flush=True)
    return plan


def _best_plan(net: Network, options: argparse.Namespace, count: int) -> Plan:
    if options.goal is None and count >= _BATCH_FROM and options.method == "auto" and not options.hoisting:
        with suppress(CapacityError):  # a batch may break a limit that single inputs keep to
            return planning.plan_for(net, options, "throughput")
    return planning.plan_for(net, options)


def _predictions(net: AnyNetwork, logits: Integers) -> list[str]:
    if net.output.task == "regression":
        return [", ".join(f"{value:.6g}" for value in row) for row in net.dequantize(logits)]
    names = output_names(net.output, net.outputs)
    if net.output.task == "multilabel":
        return [", ".join(compress(names, row)) or "none" for row in net.output.classify(logits)]
    return [names[index] for index in net.output.classify(logits)]
