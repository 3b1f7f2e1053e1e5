"""CKKS in a ring so small that real encryption takes moments, and networks with staircases to run in it."""

from contextlib import contextmanager
from unittest.mock import patch

import numpy as np
from networks import sample_inputs
from oracle import naive_logits

from bfv_runtime.backends.circuits import NativeCircuit
from bfv_runtime.client import Client
from bfv_runtime.compiler.ckks import planner
from bfv_runtime.compiler.options import Options
from bfv_runtime.program import Lookup
from bfv_runtime.program.expansion import circuit_of
from bfv_runtime.program.schedule import Schedule
from bfv_runtime.server import Server
from fiw.graph import chain
from fiw.layers import Conv, Dense, Reshape, Staircase
from fiw.network import Network
from fiw.processing import InputSpec
from fiw.tables import TAIL


@contextmanager
def toy_ring(n=2048):
    """Within this, staircases are compiled for parameters that protect nothing, and their files are read."""
    with patch("bfv_runtime.schemes.ckks.check_ckks_security"), patch.object(planner, "CKKS_DEGREE", n):
        yield


def toy_plan(net, n=2048, **options):
    with toy_ring(n):
        return planner.plan_tables(net, Options(**options))


def answers(plan, x, backend="native", **options):
    """The decrypted logits, and the noise budget that they have left."""
    client = Client(plan.client_spec, backend)
    with Server(plan, client.evaluation_keys(), backend, **options) as server:
        response = server.run(client.encrypt(x))
    return client.decrypt(response), client.noise_budget_bits(response)


def ramps(rng, channels, step, levels=16):
    """A quantised ReLU, with a gain and a bias for each channel. Its steps are up to `step` wide."""
    widths = rng.uniform(step / 2, step, (channels, 1))
    return Staircase(np.ceil(widths * (np.arange(levels - 1) - rng.uniform(2, 10, (channels, 1)))))


def small_cnn(seed=0, channels=4, side=4):
    """Two convolutions, with a plain and a gated table, and a dense layer."""
    rng = np.random.default_rng(seed)
    layers = [
        Conv(rng.integers(-3, 4, (channels, 1, 3, 3)), padding=(1, 1, 1, 1)),
        ramps(rng, channels, 4),
        Conv(rng.integers(-15, 16, (channels, channels, 3, 3)), rng.integers(-9, 9, channels), padding=(1, 1, 1, 1)),
        ramps(rng, channels, 30),
        Reshape((channels * side * side,)),
        Dense(rng.integers(-7, 8, (5, channels * side * side)), rng.integers(-9, 9, 5)),
    ]
    return Network(InputSpec((1, side, side), (0, 7)), chain(layers))


def measured_errors(plan, x):
    """Run one batch under real encryption. The logits, and the errors that go into and out of each Lookup step."""
    client, outputs = Client(plan.client_spec), []
    walk, apply, made = Schedule.walk, NativeCircuit._apply, iter(gate.results for gate in plan.circuit.gates)

    def recording(schedule, request, step):
        outputs.append(found := {})
        return walk(schedule, request, lambda task, operands: found.setdefault(task, step(task, operands)))

    with patch.object(Schedule, "walk", recording):
        circuit_of(plan.steps, plan.schedule, plan.params)
        assert answers(plan, x, "clear")
    wires, exact = outputs
    wanted, found = {wire.number for each in wires.values() for wire in each}, {}

    def decrypting(*arguments):
        for wire, result in zip(next(made), results := apply(*arguments), strict=True):
            if wire.number in wanted:
                result.store(residues := np.empty((2, 2, plan.params.n), dtype=np.uint64))
                found[wire.number] = client._cipher.decrypt(residues) * (plan.params.scale / wire.scale)
        return results

    with patch.object(NativeCircuit, "_apply", decrypting), Server(plan, client.evaluation_keys()) as server:
        logits = client.decrypt(server.run(client.encrypt(x)))
    errors, used = {}, len(x) * plan.client_spec.packing.inputs.shape[1]
    for index, step in enumerate(plan.steps):
        for task in (task for task in wires if task.step == index and isinstance(step, Lookup)):
            source = plan.schedule.offsets[step.sources[0]] + task.tile.start
            maker = next(each for each in wires if source in each.writes)
            at = np.flatnonzero(np.resize(step.places[task.tile.start], used) >= 0)
            for side, each, place in (("in", maker, maker.writes.index(source)), ("out", task, 0)):
                error = found[wires[each][place].number][at] - np.rint(exact[each][place][at])
                errors[index, side] = np.append(errors.get((index, side), []), error)
    return logits, errors


def assert_errors_within_the_model(net, plan):
    """For a network with two lookups: the deviations, and the tails."""
    x = sample_inputs(net, plan.batch_size)
    logits, errors = measured_errors(plan, x)
    assert logits.tolist() == naive_logits(net, x)
    assert len(errors) == 4
    for (step, side), found in errors.items():
        deviation = (plan.deviations.read if side == "in" else plan.deviations.total)[step]
        assert deviation / 64 < np.sqrt(np.mean(found**2)) < deviation
        assert np.abs(found).max() < TAIL / 2 * deviation
