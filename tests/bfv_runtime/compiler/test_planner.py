"""What the search finds, the limits that it keeps to, and the parameters that a user can fix."""

import math
from itertools import islice

import numpy as np
import pytest
from counting import CountingEvaluator
from hypothesis import given, settings
from networks import networks, sample_inputs, sequential, ternary
from oracle import naive_logits
from runs import BACKENDS, GOALS, logits_of, respond

from bfv_runtime.client import Client
from bfv_runtime.compiler.compile import compile
from bfv_runtime.compiler.methods import METHODS
from bfv_runtime.errors import NoiseError, ParameterError
from bfv_runtime.plan import operation_counts
from bfv_runtime.plan.messages import instances
from bfv_runtime.program import Diagonals
from bfv_runtime.server.interpreter import Interpreter
from fewbits.shipped import pretrained
from fewbits_base.errors import CapacityError
from fiw.layers import Conv, Dense, Reshape, Square, SumPool
from fiw.primes import primes_below

MLP = sequential((512,), (0, 3), Square(), Dense(ternary(0, 512, 512), np.arange(512)))
TINY = sequential((4,), (0, 255), Dense(ternary(1, 3, 4) * 99, [1, 2, 3]), Square(), Dense(ternary(2, 2, 3), [0, 1]))
POOLED = sequential(
    (1, 18, 18),
    (0, 3),
    *(Conv(ternary(3, 16, 1, 3, 3), np.arange(16)), Square(), SumPool((2, 2), (2, 2))),
    *(Conv(ternary(4, 4, 16, 3, 3), [0, 1, 2, 3]), Square(), Reshape((144,))),
    *(Dense(ternary(5, 20, 144), [1] * 20), Dense(ternary(6, 3, 20), [0, 1, 2])),
)


def assert_exact(net, plan, backend="native"):
    x = sample_inputs(net, 2)[1:]
    client, response = respond(plan, x, backend)
    assert client.decrypt(response).tolist() == naive_logits(net, x)
    assert client.noise_budget_bits(response) >= plan.predicted_budget_bits


def test_no_method_is_predicted_to_beat_the_automatic_plan():
    net = pretrained("hcnn-mnist-2bit")
    seconds = {name: compile(net, method=name).predicted_seconds for name in METHODS if name != "coefficient"}
    assert min(seconds, key=seconds.get) == "auto"


def test_adjacent_linear_layers_are_fused():
    plan = compile(POOLED)
    assert plan.layers[-1].name == "dense1+dense2"
    assert_exact(POOLED, plan)


def test_a_pool_takes_no_product():
    net = sequential((2, 8, 8), (0, 3), Square(), SumPool((2, 2), (2, 2)), Square())
    plan = compile(net)
    assert plan.layers[1].operations == {"additions": 3, "rotations": 3}
    assert_exact(net, plan)


def test_a_batch_is_relinearised_where_the_values_are_fewest():
    layers = {layer.name: layer.operations for layer in compile(POOLED, "throughput").layers}
    counts = {
        name: (found["squares"], found["relinearisations"]) for name, found in layers.items() if "squares" in found
    }
    assert counts["square1+sum_pool1"][0] == 4 * counts["square1+sum_pool1"][1]
    assert counts["square2+dense1+dense2"] == (144, 3)


def test_a_batch_streams_in_tiles():
    plan = compile(POOLED, "throughput")
    first_layer = plan.steps[0].outputs * plan.params.ciphertext_bytes(plan.steps[0].level)
    assert plan.working_bytes < first_layer / 3
    assert_exact(POOLED, plan, "clear")


@pytest.mark.parametrize("goal", GOALS)
@settings(max_examples=30)
@given(net=networks(weights=(1, 7)))
def test_the_counts_are_those_of_a_run(goal, net):
    plan = compile(net, goal)
    request = Client(plan.client_spec, "clear").encrypt(sample_inputs(net, 1))
    evaluator = CountingEvaluator(plan.params.n, plan.params.moduli[0])
    Interpreter(plan, evaluator, evaluator.t).run(next(instances(request, plan.client_spec)))
    assert operation_counts(plan) == +evaluator.counts
    assert sum(layer.operations.get("rotations", 0) for layer in plan.layers) == evaluator.counts["rotations"]


@pytest.mark.parametrize("goal", GOALS)
def test_the_sizes_are_those_of_the_messages(goal):
    spec = (plan := compile(TINY, goal)).client_spec
    client, response = respond(plan, x := sample_inputs(TINY, 1), "native")
    found = client.evaluation_keys().nbytes, client.encrypt(x).nbytes, response.nbytes
    assert found == (spec.key_bytes, spec.request_bytes, spec.response_bytes)


def test_a_weight_that_the_sample_misses_can_lead_to_a_larger_ring():
    weight = np.random.default_rng(0).choice([-1, 1], (256, 8, 8, 8))
    weight[0, 0, 0, 0] = 2**30
    net, options = sequential((8, 8, 8), (0, 3), Conv(weight, [0] * 256)), {"method": "halevi-shoup", "moduli": [47]}
    assert compile(net, **options).params.n == 8192
    with pytest.raises(NoiseError):
        compile(net, n=4096, max_memory=1e12, **options)


def test_a_convolution_too_large_for_slots_goes_into_coefficients():
    net = sequential((32, 40, 40), (0, 1), Conv(np.ones((32, 32, 7, 7), int), [0] * 32, (1, 1), (3, 3, 3, 3)))
    assert compile(net).client_spec.packing.coefficients


def test_without_zero_skipping_every_weight_of_every_layer_counts():
    net = sequential((16,), (0, 3), *[Dense(np.eye(16, dtype=int), [0] * 16)] * 2)
    assert operation_counts(compile(net, "throughput", zero_skipping=False))["additions"] == 2 * 16 * 15


class TestLimits:
    def test_the_automatic_plan_can_do_with_as_few_keys_as_halevi_and_shoups(self):
        net = sequential(
            (64,), (0, 3), Dense(ternary(0, 32, 64), [0] * 32), Square(), Dense(ternary(1, 4, 32), [0] * 4)
        )
        limit = compile(net, method="halevi-shoup").client_spec.key_bytes
        assert compile(net, max_key_bytes=limit).client_spec.key_bytes <= limit

    def test_on_keys(self):
        limit = compile(MLP).client_spec.key_bytes / 2
        plan = compile(MLP, max_key_bytes=limit)
        assert plan.client_spec.key_bytes <= limit
        assert_exact(MLP, plan)

    def test_on_the_request(self):
        net = pretrained("hcnn-mnist-2bit")
        small, usual = compile(net, max_request_bytes=1e6), compile(net)
        assert small.client_spec.request_bytes <= 1e6 < usual.client_spec.request_bytes

    @pytest.mark.parametrize("backend", BACKENDS)
    def test_under_tight_memory_weights_are_encoded_as_needed(self, backend):
        options = {"method": "orion-partitioned", "n": 8192}
        limit = compile(MLP, **options).peak_bytes() / 2
        plan = compile(MLP, max_memory=limit, **options)
        assert plan.peak_bytes() <= limit
        assert plan.weight_bytes == 0
        assert max(len(step.rounds[0]) for step in plan.steps if isinstance(step, Diagonals)) > 1
        assert_exact(MLP, plan, backend)

    @pytest.mark.parametrize("goal", GOALS)
    @pytest.mark.parametrize("name", ["max_memory", "max_key_bytes", "max_request_bytes"])
    def test_the_one_that_cannot_be_met_is_named(self, name, goal):
        limits = {"max_memory": 1e12, "max_key_bytes": 1e12, "max_request_bytes": 1e12, name: 1000}
        with pytest.raises(CapacityError, match=rf"^{name}=1,000 cannot be met: the least .* is [\d,]+ bytes; raise"):
            compile(TINY, goal, **limits)

    def test_the_least_that_an_error_names_can_be_had(self):
        with pytest.raises(CapacityError) as refusal:
            compile(MLP, max_key_bytes=0)
        least = int(str(refusal.value).split(" is ")[1].split()[0].replace(",", ""))
        assert compile(MLP, max_key_bytes=least).client_spec.key_bytes == least


class TestFixedParameters:
    Q = tuple(islice(primes_below(2**45, 16384), 6))

    @pytest.mark.parametrize(
        "fixed",
        [{"n": 16384}, {"q": Q}, {"q": [48, 48, 48, 48, 22]}, {"moduli": [65537, 786433]}, {"moduli": [18, 20]}],
    )
    def test_are_used(self, fixed):
        plan = compile(TINY, **fixed)
        ((name, given),) = fixed.items()
        found = getattr(plan.params, name)
        assert found == given or list(given) in (list(found), [prime.bit_length() for prime in found])
        assert math.prod(plan.params.moduli) > 2**TINY.proven_range.bits
        assert_exact(TINY, plan)

    def test_primes_too_large_for_the_core_run_on_seal(self):
        plan = compile(TINY, n=16384, q=[60] * 6, moduli=[55])
        with pytest.raises(ParameterError, match=r"prime of 60 bits.* use backend='seal'"):
            logits_of(plan, sample_inputs(TINY, 1), "native")
        assert_exact(TINY, plan, "seal")

    @pytest.mark.parametrize(
        ("options", "error", "message"),
        [
            ({"n": 8192, "q": Q}, ParameterError, "q has 270 bits and n=8192 allows 214"),
            ({"moduli": [65537]}, ParameterError, r"hold 16 bits and the logits need \d+, so they could wrap"),
            ({"moduli": [2**40]}, ParameterError, "cannot be a modulus"),
            ({"q": Q, "moduli": Q[:1]}, ParameterError, "occurs twice"),
            ({"q": [48]}, ParameterError, "at least one data prime"),
            ({"q": [10, 10]}, ParameterError, "no further prime of 10 bits"),
            ({"n": 4096}, NoiseError, r"^\w+: .* at n=4096 .* give a larger n, or fix no"),
            ({"q": [40, 40]}, NoiseError, "with 80 bits of q.* give a longer q, or fix no"),
            ({"n": 4096, "q": [40, 40]}, NoiseError, "for these parameters.* give a larger n or a longer q, or fix no"),
            ({"q": [114689, *[48] * 5]}, ParameterError, "n=8192 allows 214"),  # the largest ring that the prime suits
            ({"q": [48] * 20}, ParameterError, "n=32768 allows 868 at 128-bit security; shrink q$"),
            ({"n": 1000}, ParameterError, "pick one of 4096, 8192"),
            ({"q": "48,48"}, ParameterError, "give a list of primes"),
            ({"method": "orion"}, ParameterError, "pick one of auto, legiest"),
            ({"hoisting": "triple"}, ParameterError, "pick one of double, single, none"),
            ({"goal": "throughput", "method": "legiest"}, ParameterError, "leave out method"),
            ({"copies": 2}, ParameterError, "orion-hybrid and hyphen"),
            ({"method": "hyphen", "copies": 3}, ParameterError, "a power of two"),
            ({"max_memory": "2GB"}, ParameterError, "a number of bytes"),
            ({"max_memory": math.nan}, ParameterError, "a number of bytes"),
        ],
    )
    def test_are_checked(self, options, error, message):
        with pytest.raises(error, match=message):
            compile(TINY, **options)
