import math
from dataclasses import replace

import numpy as np
import pytest
from networks import sample_inputs, sequential, ternary
from oracle import naive_logits
from runs import GOALS, logits_of

from bfv_runtime.backends.clear import ClearEvaluator
from bfv_runtime.client import Client
from bfv_runtime.compiler.compile import compile
from bfv_runtime.errors import NoiseError, ParameterError
from bfv_runtime.plan import memory, operation_counts
from bfv_runtime.program import RotateSum
from bfv_runtime.program.schedule import Schedule
from bfv_runtime.schemes.bfv import BfvParams
from bfv_runtime.schemes.keyswitch import RELINEARISATION
from fewbits.shipped import pretrained
from fewbits_base.errors import CapacityError
from fiw.layers import Conv, Dense, Square
from fiw.primes import primes_below


def dense(weight):
    return Dense(weight, np.zeros(len(weight), int))


def test_zero_diagonals_cost_nothing():
    full = operation_counts(compile(sequential((64,), (0, 3), Square(), dense(np.ones((64, 64), int)))))
    single = operation_counts(compile(sequential((64,), (0, 3), Square(), dense(np.eye(64, dtype=int)))))
    assert full["rotations"] > 0
    assert single["plaintext products"] == 1
    assert "rotations" not in single


def test_zero_weights_cost_nothing_and_ternary_ones_an_addition():
    weight = ternary(0, 6, 20)
    counts = operation_counts(compile(sequential((20,), (0, 3), dense(weight)), "throughput"))
    assert counts["additions"] == np.count_nonzero(weight) - 6
    assert not {"scalar products", "plaintext products", "rotations"} & set(counts)


def test_dead_channels_are_not_squared():
    first, second = np.ones((5, 4), int), np.ones((2, 5), int)
    first[0], second[:, 1] = 0, 0  # one is constant, and one is never read
    net = sequential((4,), (0, 3), Dense(first, [7] * 5), Square(), dense(second))
    plan, x = compile(net, "throughput"), sample_inputs(net, 4)
    assert operation_counts(plan)["squares"] == 3
    assert logits_of(plan, x, "clear") == naive_logits(net, x)


def test_a_batch_sends_the_pixels_that_the_strides_reach_and_shows_no_zero_weight():
    weight = np.array([[[[0, 1], [0, -1]]]])
    net = sequential((1, 3, 6), (0, 3), Conv(weight, stride=(2, 3)), Square())
    plan, x = compile(net, "throughput"), sample_inputs(net, 4)
    assert plan.client_spec.packing.inputs.ravel().tolist() == [0, 1, 3, 4, 6, 7, 9, 10]
    assert logits_of(plan, x, "native") == naive_logits(net, x)


def test_a_matrix_takes_baby_and_giant_steps():
    counts = operation_counts(compile(sequential((1024,), (0, 3), Square(), dense(ternary(1, 1024, 1024)))))
    assert counts["rotations"] <= 2 * math.isqrt(1024)


def test_the_client_makes_only_the_keys_that_a_run_uses(monkeypatch):
    used, rotate = set(), ClearEvaluator._rotate
    monkeypatch.setattr(ClearEvaluator, "_rotate", lambda self, x, by: used.add(by) or rotate(self, x, by))
    plan = compile(pretrained("lola-mnist-2bit"))
    logits_of(plan, np.zeros((1, 1, 28, 28), int), "clear")
    keys = Client(plan.client_spec).evaluation_keys()
    assert set(keys.keys) == used | {RELINEARISATION}
    assert keys.nbytes == plan.client_spec.key_bytes


def test_a_linear_batch_needs_no_key():
    plan = compile(sequential((4,), (0, 3), dense(ternary(2, 2, 4))), "throughput")
    assert Client(plan.client_spec).evaluation_keys().keys == {}


@pytest.mark.parametrize("goal", GOALS)
@pytest.mark.parametrize("name", ["hcnn-mnist-2bit", "hcnn-mnist-4bit", "lola-mnist-2bit"])
def test_the_moduli_hold_the_proven_range_at_128_bit_security(name, goal):
    net = pretrained(name)
    params, proven = compile(net, goal).params, net.proven_range
    assert math.prod(params.moduli) > 2 * max(-proven.low, proven.high)
    assert math.prod(params.q).bit_length() <= {4096: 106, 8192: 214, 16384: 430}[params.n]


def test_compiling_twice_gives_the_same_plan_and_other_weights_another():
    ids = [compile(sequential((9,), (0, 3), dense(ternary(seed, 4, 9)))).client_spec.plan_id for seed in (3, 3, 4)]
    assert ids[0] == ids[1] != ids[2]


@pytest.mark.parametrize("goal", GOALS)
def test_a_network_too_deep_is_refused_with_the_layer_and_the_remedy(goal):
    net = sequential((2,), (0, 1), *[Square()] * 40)
    with pytest.raises(NoiseError, match=r"^square\d+: the network is too deep for 128-bit .* remove a square"):
        compile(net, goal)


def test_a_layer_past_the_limit_is_refused():
    net = sequential((16, 128, 128), (0, 1), Conv(np.ones((64, 16, 3, 3), int), np.zeros(64, int)), Square())
    with pytest.raises(CapacityError, match=r"^conv\d*: .* limit .* fewer channels"):
        compile(net)


def test_bad_arguments_are_named():
    net = sequential((2,), (0, 1), Square())
    with pytest.raises(ParameterError, match="pick one of latency, throughput"):
        compile(net, goal="fast")
    with pytest.raises(ParameterError, match="takes an integer network, not a str"):
        compile("hcnn-mnist-2bit")


def test_insecure_or_unusable_parameters_are_refused():
    primes = primes_below(2**44, 8192)
    q = tuple(next(primes) for _ in range(5))
    with pytest.raises(ParameterError, match="q has 220 bits and n=8192 allows 214"):
        BfvParams(8192, q, (65537,))
    with pytest.raises(ParameterError, match="1 mod 16384"):
        BfvParams(8192, q[:3], (65539,))
    with pytest.raises(ParameterError, match="occurs twice"):
        BfvParams(8192, q[:3], q[:1])


def test_the_servers_memory_counts_whole_keys_of_version_1_and_raised_polynomials():
    plan = compile(sequential((4096,), (0, 3), Square(), dense(ternary(0, 8, 4096))))
    whole = replace(plan, client_spec=replace(plan.client_spec, transport=None))
    assert whole.peak_bytes() - plan.peak_bytes() == plan.params.key_bytes(plan.client_spec.key_levels) // 2
    steps = (RotateSum(layer="", sources=(0,), level=2, rows=(((0, 1),),) * 1000),)
    limbs = memory.working_bytes(steps, Schedule.of(steps, 1), plan.params) / (8 * plan.params.n)
    assert 7000 < limbs < 7100  # two polynomials on two primes, and the first on three
