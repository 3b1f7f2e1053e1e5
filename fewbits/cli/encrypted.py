"""The facts of an encrypted run, for the terminal."""

from collections.abc import Callable
from pathlib import Path

from bfv_runtime.plan import Plan, operation_counts
from fewbits.cli.sources import Inputs
from fewbits.eval_record import Record
from fewbits.evaluation import WrongResultError, evaluate
from fewbits.report.wording import parameter_facts, wire_sizes
from fewbits.text import duration, size
from fewbits_base.arrays import Integers
from fiw.network import Network

Facts = list[tuple[str, str]]


def run_encrypted(
    net: Network,
    inputs: Inputs,
    make_plan: Callable[[], Plan],
    backend: str,
    workers: int,
    path: Path | None = None,
    ray: str | None = None,
) -> tuple[Integers | None, Facts]:
    """The logits, unless one was wrong, and the facts of the run. With a `path`, it goes on from the record there."""
    try:
        done = evaluate(net, inputs.x, inputs.labels, make_plan, backend, workers, path, ray)
    except WrongResultError as error:
        return None, [("Result", str(error))]
    origin = f"{len(inputs.x):,} from {inputs.origin}"
    origin += f", {done.earlier:,} of them by an earlier run" if done.earlier else ""
    return done.logits, [
        ("Inputs", f"{origin}; {done.record.score}" if done.record.score else origin),
        *parameter_facts(done.plan),
        ("Set-up", ", ".join(f"{name} {duration(seconds)}" for name, seconds in done.setup_seconds.items())),
        *_costs(done.plan, done.record),
        ("Result", f"exact: all {done.logits.size:,} logits equal the integer network's"),
    ]


def _costs(plan: Plan, record: Record) -> Facts:
    spec, backend, workers = plan.client_spec, record.run["back end"], record.workers
    shares = (f"{name} {duration(seconds / record.exact)}" for name, seconds in record.seconds.items())
    times = ("Per input", f"{', '.join(shares)} ({backend}, {workers} worker{'s' * (workers != 1)})")
    if backend == "clear":
        return [
            times,
            ("Per modulus", ", ".join(f"{count:,} {name}" for name, count in operation_counts(plan).items())),
        ]
    return [
        times,
        ("Sizes", wire_sizes(spec)),
        ("Peak memory", size(record.peak_bytes)),
        ("Noise budget", f"{record.least_budget_bits} bits left, at least {plan.predicted_budget_bits} predicted"),
    ]
