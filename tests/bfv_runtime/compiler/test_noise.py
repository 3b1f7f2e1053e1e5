"""The noise model against the budget that SEAL measures. The tests of exact answers check it on random networks too."""

from dataclasses import replace

import numpy as np
import pytest
from networks import sample_inputs, sequential, ternary
from runs import respond

from bfv_runtime.compiler.bfv.noise import MARGIN_BITS, Ends, NoiseModel
from bfv_runtime.compiler.compile import compile
from bfv_runtime.program import Conceal
from bfv_runtime.program.schedule import Schedule
from fewbits.shipped import pretrained
from fiw.layers import Conv, Dense, Reshape, Square, SumPool

NETWORKS = {
    "squares": sequential((2,), (-1, 1), *[Square()] * 5),
    "long sums": sequential((300,), (0, 3), Dense(np.ones((2, 300), int), [0, 0]), Square()),
    "large weights": sequential((3,), (0, 3), *[Dense(np.full((3, 3), -(2**14) + 1), [1, 2, 3]), Square()] * 2),
    "convolutions": sequential(
        (1, 4, 4),
        (0, 3),
        *(Conv(ternary(0, 2, 1, 2, 2), [0, 1]), SumPool((2, 2), (1, 1)), Square()),
        *(Conv(ternary(1, 2, 2, 1, 1), [0, 1]), Square(), Reshape((8,)), Dense(ternary(2, 2, 8), [0, 0])),
    ),
}


@pytest.mark.parametrize("backend", ["seal", "native"])
@pytest.mark.parametrize("goal", ["latency", "throughput"])
@pytest.mark.parametrize("name", NETWORKS)
def test_the_model_promises_no_more_than_is_there_and_little_less(name, goal, backend):
    plan = compile(NETWORKS[name], goal)
    client, response = respond(plan, sample_inputs(NETWORKS[name], 2)[1:], backend)
    assert MARGIN_BITS <= plan.predicted_budget_bits <= client.noise_budget_bits(response)
    assert client.noise_budget_bits(response) <= plan.predicted_budget_bits + 16


def cut(plan, count):
    """The first steps of a plan, with their result for its response."""
    last, spec = plan.steps[count - 1], plan.client_spec
    end = Conceal(layer=last.layer, sources=(count,), level=last.level, count=last.outputs)
    packing = replace(spec.packing, outputs=np.arange(last.outputs) * plan.params.n)
    steps, spec = (*plan.steps[:count], end), replace(spec, packing=packing, response_level=last.level)
    return replace(plan, client_spec=spec, steps=steps, schedule=Schedule.of(steps, packing.request_ciphertexts))


def test_the_model_holds_after_every_step_of_a_shipped_network():
    net = pretrained("hcnn-mnist-2bit")
    plan = compile(net)
    params, levels = plan.params, [step.level for step in plan.steps]
    ends = Ends(request_trims=(plan.client_spec.transport.request_trim, 0))
    predicted = NoiseModel(params.n, plan.steps, ends).budgets(params.basis, max(params.moduli), levels)
    for count, bits in enumerate(predicted[:-1], start=1):
        client, response = respond(cut(plan, count), sample_inputs(net, 1), "native")
        assert int(bits) <= client.noise_budget_bits(response) <= bits + 16
