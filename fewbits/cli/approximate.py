"""What `fewbits eval` does with an approximate network."""

import argparse

import numpy as np

from bfv_runtime.backends.calibration import calibrate
from bfv_runtime.compiler.approximate.simulation import Simulation
from bfv_runtime.compiler.compile import simulate
from fewbits.approximate_evaluation import compare
from fewbits.cli import planning
from fewbits.cli.output import Facts, print_facts
from fewbits.cli.sources import Inputs
from fewbits.evaluation import EngineFactory
from fewbits.report.wording import counted, parameter_facts, predictions
from fewbits.text import duration, printable, size
from fewbits_base.errors import InputError
from fiw.real.network import ApproximateNetwork
from qat.metrics import headline, measure_logits


def evaluate(net: ApproximateNetwork, inputs: Inputs, options: argparse.Namespace) -> tuple[Simulation | None, Facts]:
    """The results, unless they are wrong, and the facts of the run."""
    if options.record is not None:
        raise InputError("--record counts exact results, and this network is approximate; leave it out")
    simulated = simulate(net, inputs.x, **planning.planner_arguments(options))
    plan = simulated.plan
    if (simulated.left | simulated.flagged).all():
        raise InputError(
            f"every input from {printable(inputs.origin)} leaves the network's ranges, so there is no score to check; "
            "give typical ones with --inputs or --data-root"
        )
    if options.unencrypted:
        result = f"APPROXIMATE: {simulated.logits.size:,} scores of the clear simulation; nothing was encrypted"
        return simulated, [*_found(simulated, inputs), *parameter_facts(plan), ("Result", result)]
    calibrate()
    print_facts([*parameter_facts(plan), *predictions(plan)])
    print(flush=True)
    done = compare(simulated, inputs.x, EngineFactory(options.backend, options.workers, options.ray))
    apart = f"{done.differences.max(initial=0):.2g} of the simulation's, where {done.tolerance:.2g} is allowed"
    if not done.agrees:
        return None, [("Result", f"WRONG: the flags differ, or the scores do: they are within {apart}")]
    return done.decrypted, [
        *_found(done.decrypted, inputs),
        ("Per input", f"server {duration(sum(done.seconds) / len(inputs.x))} ({options.backend})"),
        ("Peak memory", size(done.peak_bytes)),
        ("Result", f"APPROXIMATE: all {done.differences.size:,} scores are within {apart}"),
    ]


def _found(found: Simulation, inputs: Inputs) -> Facts:
    origin, kept = f"{len(inputs.x):,} from {inputs.origin}", ~found.flagged
    if inputs.labels is not None and kept.any():
        origin += (
            f"; {headline(measure_logits(found.plan.client_spec.output, found.logits[kept], inputs.labels[kept]))}"
        )
        origin += " on those that are not flagged" * bool(found.flagged.any())
    missed = np.count_nonzero(found.left & kept)
    ranges = f"{counted(int(found.left.sum()), 'input')} left one; {found.flagged.sum():,} flagged, {missed:,} missed"
    return [
        ("Inputs", printable(origin)),
        ("Ranges", ranges),
        ("Simulated error", f"{found.score_error:.2g} in a score"),
    ]
