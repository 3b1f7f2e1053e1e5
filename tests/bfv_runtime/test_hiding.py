"""What a response shows of the weights, and what a decryption's time shows of its failure."""

import math
from dataclasses import replace

import numpy as np
import pytest
import rings
from networks import sample_inputs, sequential
from oracle import naive_logits
from samples import SQUARES

from bfv_runtime.client import Client
from bfv_runtime.compiler.compile import compile
from bfv_runtime.errors import MessageError, NoiseError, ParameterError
from bfv_runtime.formats.specs import core_of
from bfv_runtime.server import Server
from bfv_runtime.server.hiding import flood, small_polynomials
from fiw.crt import reconstruct
from fiw.layers import Dense, Staircase

LINEAR = sequential((5,), (0, 15), Dense(np.arange(10).reshape(2, 5) - 4))


def masks(message):
    return np.concatenate([part.residues for part in message])[:, 1].astype(object)


@pytest.mark.parametrize(("is_new", "backend"), [(False, "native"), (True, "native"), (True, "seal")])
def test_under_new_keys_a_response_is_no_function_of_its_request(is_new, backend):
    plan = compile(LINEAR, "throughput", n=4096, q=[47, 40])
    client = Client(plan.client_spec if is_new else core_of(plan.client_spec))
    request, server = client.encrypt(x := sample_inputs(LINEAR, 3)), Server(plan, client.evaluation_keys(), backend)
    first, second = server.run(request), server.run(request)
    known = np.tensordot(LINEAR.nodes[0].layer.weight.astype(object), masks(request), 1)
    distance = np.abs(rings.centred(masks(first) - known, plan.params.q[0])).mean() / plan.params.q[0]
    assert distance == pytest.approx(0.25 if is_new else 0, abs=0.01)
    assert (masks(first) == masks(second)).mean() == pytest.approx(0 if is_new else 1, abs=0.01)
    assert client.decrypt(first).tolist() == naive_logits(LINEAR, x)


def test_a_hiding_sample_is_fresh_and_spread_as_seals():
    (u, *errors), again = small_polynomials(2**16), small_polynomials(2**16)
    assert np.bincount(u + 1) / 2**16 == pytest.approx([1 / 3] * 3, abs=0.012)
    assert np.abs(errors).max() <= 21
    assert [*np.mean(errors, axis=1), *np.var(errors, axis=1)] == pytest.approx([0, 0, 10.5, 10.5], abs=0.4)
    assert np.abs(np.corrcoef([u, *errors, *again]) - np.eye(6)).max() < 0.025


@pytest.mark.parametrize("bits", [1, 31, 32, 63, 64, 130])
def test_a_flood_is_uniform_over_its_whole_range(bits):
    primes = tuple(rings.largest_primes(3, 128, 47) + rings.largest_primes(1, 128, 60))
    values = rings.joined(flood(bits, primes, 4096), primes)
    assert -(2**bits) <= min(values) <= max(values) < 2**bits
    for bit in range(bits + 1):
        assert 0.44 < np.mean((values + 2**bits) >> bit & 1) < 0.56


@pytest.mark.parametrize("goal", ["latency", "throughput"])
def test_flooding_drowns_the_noise_by_the_level_that_was_asked_for(goal):
    plan, x = compile(SQUARES, goal, flooding_bits=40), sample_inputs(SQUARES, 2)
    spec = plan.client_spec
    client = Client(spec)
    response = Server(plan, client.evaluation_keys()).run(request := client.encrypt(x))
    assert client.decrypt(response).tolist() == naive_logits(SQUARES, x)
    assert plan.predicted_budget_bits <= client.noise_budget_bits(response) <= 7

    bare = replace(
        plan, client_spec=replace(spec, transport=replace(spec.transport, flooding_bits=0, response_trims=(0, 0)))
    )
    own_bits = client.noise_budget_bits(Server(bare, client.evaluation_keys()).run(request))
    coefficients = plan.params.n * spec.packing.response_ciphertexts * plan.params.instances
    assert own_bits - 6 >= 40 + math.log2(coefficients)
    assert compile(SQUARES, goal, keys_of=plan).client_spec.transport.flooding_bits == 40
    with pytest.raises(MessageError, match="floods its responses, and these evaluation keys lack"):
        Server(plan, Client(core_of(spec)).evaluation_keys())


def test_flooding_that_cannot_be_had_is_refused():
    with pytest.raises(NoiseError, match="lower flooding_bits"):
        compile(SQUARES, n=4096, flooding_bits=80)
    with pytest.raises(ParameterError, match="flooding_bits is for networks with squares"):
        compile(sequential((2,), (0, 7), Staircase([3])), flooding_bits=40)


def test_a_failure_is_raised_only_after_all_the_work(monkeypatch):
    plan = compile(LINEAR)
    client, calls = Client(plan.client_spec), []
    response = Server(plan, client.evaluation_keys()).run(client.encrypt(sample_inputs(LINEAR, 3)))
    first, *others = response
    damaged = replace(response, parts=lambda: [replace(first, residues=first.residues[..., ::-1].copy()), *others])
    decrypted = client._decrypted
    monkeypatch.setattr(client, "_decrypted", lambda *each: calls.append("decrypt") or decrypted(*each))
    monkeypatch.setattr(
        "bfv_runtime.client.client.reconstruct", lambda *each: calls.append("join") or reconstruct(*each)
    )
    client.decrypt(response)
    with pytest.raises(NoiseError):
        client.decrypt(damaged)
    assert calls == ["decrypt", "decrypt", "decrypt", "join"] * 2
