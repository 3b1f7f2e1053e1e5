"""Whatever the network, the goal and the back end, decryption gives what naive Python-integer loops give."""

import numpy as np
import pytest
from hypothesis import given, settings
from networks import networks, sample_inputs, sequential, ternary
from oracle import naive_logits
from runs import BACKENDS, GOALS, logits_of, respond

from bfv_runtime import _core
from bfv_runtime.compiler.compile import compile
from fiw.layers import Conv, Dense, Reshape, Square, SumPool


def check(net, goal, backend, count=2):
    plan, x = compile(net, goal), sample_inputs(net, count)
    client, response = respond(plan, x, backend)
    assert client.decrypt(response).tolist() == naive_logits(net, x)
    assert client.noise_budget_bits(response) >= plan.predicted_budget_bits
    return plan


@pytest.mark.parametrize("goal", GOALS)
@settings(max_examples=60)
@given(net=networks())
def test_random_networks_in_the_clear(goal, net):
    check(net, goal, "clear")


@pytest.mark.parametrize("backend", ["seal", "native"])
@settings(max_examples=12)
@given(net=networks(max_side=4))
def test_random_networks_one_input_at_a_time(backend, net):
    check(net, "latency", backend)


@pytest.mark.parametrize("backend", ["seal", "native"])
@settings(max_examples=15)
@given(net=networks(max_side=3, max_channels=2))
def test_random_networks_in_a_batch(backend, net):
    check(net, "throughput", backend, count=5)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("goal", GOALS)
class TestCorners:
    def test_logits_wider_than_64_bits(self, goal, backend):
        layers = Dense(ternary(0, 3, 4) * 2**20 + 1, [5, -7, 0]), Square(), Dense(ternary(1, 2, 3) * 2**25 - 3, [1, -1])
        net = sequential((4,), (-8, 7), *layers)
        assert np.abs(net(sample_inputs(net, 2))).max() > 2**64
        check(net, goal, backend)

    def test_a_layer_of_zeros_leaves_its_bias(self, goal, backend):
        layers = Dense(np.zeros((3, 4), int), [2, -3, 0]), Square(), Dense(ternary(2, 2, 3), [0, 1])
        check(sequential((4,), (0, 3), *layers), goal, backend)

    def test_a_network_that_is_zero_throughout(self, goal, backend):
        check(sequential((4,), (0, 3), Dense(np.zeros((2, 4), int), [0, 0])), goal, backend)

    def test_odd_sizes_and_oblong_kernels(self, goal, backend):
        conv = Conv(ternary(3, 2, 1, 2, 3), [1, -1], (2, 1), (1, 0, 0, 2))
        layers = conv, SumPool((1, 2), (1, 2)), Square(), Reshape((8,)), Dense(ternary(4, 3, 8), [0, 1, 2])
        check(sequential((1, 3, 5), (0, 3), *layers), goal, backend)


@pytest.mark.parametrize("backend", BACKENDS)
def test_tensors_that_span_several_ciphertexts(backend):
    layers = Conv(ternary(5, 2, 1, 1, 2), [3, -2]), Square(), Conv(ternary(6, 2, 2, 2, 1), [1, -4])
    plan = check(sequential((1, 97, 91), (0, 3), *layers), "latency", backend, count=1)
    packing = plan.client_spec.packing
    assert min(packing.request_ciphertexts, packing.response_ciphertexts) > 1


@pytest.mark.parametrize("name", _core.instruction_sets())
def test_every_instruction_set_of_this_processor(name, monkeypatch):
    monkeypatch.setenv("FEWBITS_SIMD", name)
    check(small(), "latency", "native")


def small():
    return sequential(
        (5,), (-2, 1), Dense(ternary(7, 3, 5) * 999, [1, 2, 3]), Square(), Dense(ternary(8, 2, 3), [0, 9])
    )


@pytest.mark.parametrize("goal", GOALS)
def test_any_number_of_inputs(goal):
    net = small()
    plan = compile(net, goal)
    for count in (0, 1, plan.batch_size + 2):
        x = sample_inputs(net, count)
        assert logits_of(plan, x, "native") == naive_logits(net, x)


@pytest.mark.parametrize("backend", BACKENDS)
def test_two_workers_keep_the_order(backend):
    net = sequential((3,), (0, 255), Dense(ternary(9, 2, 3) * 2**30 + 5, [1, 2]), Square())
    plan, x = compile(net), sample_inputs(net, 3)
    assert len(plan.params.moduli) > 1
    assert logits_of(plan, x, backend, workers=2) == naive_logits(net, x)


def test_a_large_request_is_encrypted_as_it_is_read(monkeypatch):
    monkeypatch.setattr("bfv_runtime.client.sender.EAGER_REQUEST_BYTES", 0)
    net = sequential((70,), (0, 3), Dense(ternary(10, 40, 70), np.arange(40)))  # three tiles go, and two come back
    check(net, "throughput", "native")
