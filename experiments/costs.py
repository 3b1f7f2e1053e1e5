"""Fit the constants of the compiler's costs to the measured times of the shipped models' steps.

    python experiments/costs.py                          # compiler/bfv/costs.py, on the MNIST models
    python experiments/costs.py hcnn-cifar-2bit:latency  # on these too
    python experiments/costs.py --ckks fast-cifar-4bit   # plan/circuit_costs.py, on the gates of these models

Each task is timed in CPU seconds right after some NTTs, so a machine whose speed drifts gives the same ratios. A cost
is linear in the constants, and the fit is by least squares on the relative errors, weighted by each step's share.
"""

import argparse
from collections import defaultdict
from dataclasses import replace
from statistics import median
from time import thread_time
from types import ModuleType
from typing import Any
from unittest.mock import patch

import numpy as np
from numpy.typing import NDArray

import fewbits as fb
from bfv_runtime.backends import calibration
from bfv_runtime.backends.circuits import NativeCircuit
from bfv_runtime.compiler.bfv import costs
from bfv_runtime.plan import circuit_costs, speed
from bfv_runtime.plan.ckks import CkksPlan
from bfv_runtime.program import Step
from bfv_runtime.program.circuit import Operation
from bfv_runtime.program.schedule import Task
from bfv_runtime.server.interpreter import Interpreter

CONSTANTS = ("_MULTIPLY", "_ADD", "_MOVE", "_KEY", "_DIAGONAL")
CKKS_CONSTANTS = ("_NTT", "_TERM", "_MOVE", "_KEY", "_RUN", "_PACKED")
MNIST = [f"{model}:latency" for model in ("hcnn-mnist-2bit", "hcnn-mnist-4bit", "lola-mnist-2bit")]
MNIST += [f"{model}:throughput" for model in ("hcnn-mnist-2bit", "lola-mnist-2bit")]

Costs = NDArray[np.float64]


def measured(net: fb.Network, plan: fb.Plan, runs: int) -> Costs:
    """The time of each step under one plaintext modulus, in NTTs."""
    ratios, run = defaultdict[Task, list[float]](list), Interpreter._run

    def timed(self: Interpreter, step: Step, task: Task, *arguments: Any) -> Any:
        unit, start = calibration.ntt_seconds(plan.params.n), thread_time()
        results = run(self, step, task, *arguments)
        ratios[task].append((thread_time() - start) / unit)
        return results

    with patch.object(Interpreter, "_run", timed):
        _run(net, plan, runs)
    return np.bincount([task.step for task in ratios], [median(each) for each in ratios.values()]).astype(np.float64)


def measured_gates(net: fb.Network, plan: CkksPlan) -> Costs:
    """The time of each gate in a second run, in the NTTs that plan/speed.py counts."""
    ratios, apply = dict[Operation, float](), NativeCircuit._apply
    size = speed.reference_seconds(1, plan.params.n) / speed.REFERENCE_NTT_SECONDS

    def timed(self: NativeCircuit, operation: Operation, *arguments: Any) -> Any:
        unit, start = size * calibration.ntt_seconds(speed.REFERENCE_DEGREE), thread_time()
        results = apply(self, operation, *arguments)
        ratios[operation] = (thread_time() - start) / unit
        return results

    with patch.object(NativeCircuit, "_apply", timed):
        _run(net, plan, runs=2)
    return np.array(list(ratios.values()))


def _run(net: fb.Network, plan: fb.Plan, runs: int) -> None:
    client = fb.Client(plan.client_spec)
    request = client.encrypt(np.full((plan.batch_size, *net.input.shape), net.input.range[1]))
    request = replace(request, parts=list(request).copy)
    with fb.Server(plan, client.evaluation_keys()) as server:
        for _ in range(runs):
            server.run(request)


def predicted(plan: fb.Plan) -> Costs:
    if isinstance(plan, CkksPlan):
        return np.array([circuit_costs.gate_cost(gate, plan.params) for gate in plan.circuit.gates])
    tasks = plan.schedule.tasks
    reads = np.bincount([task.step for task in tasks], [len(task.reads) for task in tasks])
    basis, steps = plan.client_spec.bfv.basis, zip(plan.steps, reads, strict=True)
    return np.array([costs.BfvCosts(basis, s.level).step(s, int(r)) for s, r in steps])


def fit(module: ModuleType, names: tuple[str, ...], cases: dict[str, tuple[fb.Plan, Costs]]) -> None:
    def under(constants: Costs, plan: fb.Plan) -> Costs:
        with patch.multiple(module, **dict(zip(names, constants.tolist(), strict=True))):
            return predicted(plan)

    rows = []
    for plan, times in cases.values():
        fixed = under(np.zeros(len(names)), plan)
        columns = [under(unit, plan) - fixed for unit in np.eye(len(names))]
        rows.append(np.column_stack([*columns, times - fixed]) / np.sqrt(times * times.sum())[:, None])
    system = np.concatenate(rows)
    fitted = np.linalg.lstsq(system[:, :-1], system[:, -1])[0]
    present = np.array([getattr(module, name) for name in names])
    for name, old, new in zip(names, present, fitted, strict=True):
        print(f"{name} = {new:.3f}  # is {old}")
    for name, (plan, times) in cases.items():
        errors = (under(constants, plan).sum() / times.sum() - 1 for constants in (present, fitted))
        print("{}: off by {:+.0%}, and with the fit by {:+.0%}".format(name, *errors))


def case(name: str) -> tuple[fb.Plan, Costs]:
    model, _, goal = name.partition(":")
    net = fb.pretrained(model)
    plan = fb.compile(net, "throughput" if goal == "throughput" else "latency")
    if isinstance(plan, CkksPlan):
        return plan, measured_gates(net, plan)
    return plan, measured(net, plan, runs=2 if goal == "throughput" else 5)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="*", help="each a shipped model, with :throughput for that goal")
    parser.add_argument("--ckks", action="store_true", help="they have staircases")
    options = parser.parse_args()
    if options.ckks:
        fit(circuit_costs, CKKS_CONSTANTS, {name: case(name) for name in options.models or ["fast-cifar-4bit"]})
    else:
        fit(costs, CONSTANTS, {name: case(name) for name in (*MNIST, *options.models)})


if __name__ == "__main__":
    main()
