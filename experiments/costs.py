"""Fit the constants of bfv_runtime/compiler/bfv/costs.py to the measured times of the shipped models' steps.

    python experiments/costs.py                          # the MNIST models
    python experiments/costs.py hcnn-cifar-2bit:latency  # these too

Each task is timed in CPU seconds right after some NTTs, so a machine whose speed drifts gives the same ratios. A cost
is linear in the constants, and the fit is by least squares on the relative errors, weighted by each step's share.
"""

import sys
from collections import defaultdict
from dataclasses import replace
from statistics import median
from time import thread_time
from typing import Any
from unittest.mock import patch

import numpy as np
from numpy.typing import NDArray

import fewbits as fb
from bfv_runtime.backends import calibration
from bfv_runtime.compiler.bfv import costs
from bfv_runtime.program import Step
from bfv_runtime.program.schedule import Task
from bfv_runtime.server.interpreter import Interpreter

CONSTANTS = ("_MULTIPLY", "_ADD", "_MOVE", "_KEY", "_DIAGONAL")
MNIST = [f"{model}:latency" for model in ("hcnn-mnist-2bit", "hcnn-mnist-4bit", "lola-mnist-2bit")]
MNIST += [f"{model}:throughput" for model in ("hcnn-mnist-2bit", "lola-mnist-2bit")]


def measured(net: fb.Network, plan: fb.Plan, runs: int) -> NDArray[np.float64]:
    """The time of each step under one plaintext modulus, in NTTs."""
    client, ratios, run = fb.Client(plan.client_spec), defaultdict[Task, list[float]](list), Interpreter._run

    def timed(self: Interpreter, step: Step, task: Task, *arguments: Any) -> Any:
        unit, start = calibration.ntt_seconds(plan.params.n), thread_time()
        results = run(self, step, task, *arguments)
        ratios[task].append((thread_time() - start) / unit)
        return results

    request = client.encrypt(np.full((1, *net.input.shape), net.input.range[1]))
    request = replace(request, parts=list(request).copy)
    with fb.Server(plan, client.evaluation_keys()) as server, patch.object(Interpreter, "_run", timed):
        for _ in range(runs):
            server.run(request)
    return np.bincount([task.step for task in ratios], [median(each) for each in ratios.values()]).astype(np.float64)


def predicted(plan: fb.Plan, constants: NDArray[np.float64]) -> NDArray[np.float64]:
    tasks = plan.schedule.tasks
    reads = np.bincount([task.step for task in tasks], [len(task.reads) for task in tasks])
    basis, steps = plan.client_spec.bfv.basis, zip(plan.steps, reads, strict=True)
    with patch.multiple(costs, **dict(zip(CONSTANTS, constants.tolist(), strict=True))):
        return np.array([costs.BfvCosts(basis, s.level).step(s, int(r)) for s, r in steps])


def main(names: list[str]) -> None:
    cases, rows = {}, []
    for name in names:
        model, goal = name.split(":")
        net = fb.pretrained(model)
        plan = fb.compile(net, "throughput" if goal == "throughput" else "latency")
        times = measured(net, plan, runs=2 if goal == "throughput" else 5)
        fixed = predicted(plan, np.zeros(len(CONSTANTS)))
        columns = [predicted(plan, unit) - fixed for unit in np.eye(len(CONSTANTS))]
        rows.append(np.column_stack([*columns, times - fixed]) / np.sqrt(times * times.sum())[:, None])
        cases[name] = plan, times
    system = np.concatenate(rows)
    fitted = np.linalg.lstsq(system[:, :-1], system[:, -1])[0]
    present = np.array([getattr(costs, name) for name in CONSTANTS])
    for name, old, new in zip(CONSTANTS, present, fitted, strict=True):
        print(f"{name} = {new:.3f}  # is {old}")
    for name, (plan, times) in cases.items():
        errors = (predicted(plan, constants).sum() / times.sum() - 1 for constants in (present, fitted))
        print("{}: off by {:+.0%}, and with the fit by {:+.0%}".format(name, *errors))


if __name__ == "__main__":
    main([*MNIST, *sys.argv[1:]])
