"""Pyfhel as the server and as the client. The other side, in the same process, is seal-python or the native core."""

import runpy
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from networks import networks, sample_inputs, sequential, ternary
from oracle import naive_logits
from required import need_extra
from runs import GOALS, respond

from bfv_runtime.client import Client
from bfv_runtime.compiler.compile import compile
from bfv_runtime.errors import NoiseError, ParameterError, WrapError
from bfv_runtime.server import Server
from fiw.bounds import Range
from fiw.layers import Conv, Dense, Reshape, Square, SumPool

need_extra("pyfhel")

from Pyfhel import Pyfhel  # noqa: E402

from bfv_runtime.backends.pyfhel import PyfhelBackend  # noqa: E402
from bfv_runtime.client.pyfhel import pyfhel_client, pyfhel_context  # noqa: E402

ROOT = Path(__file__).parents[2]


def check_server(net, workers=1, **options):
    plan, x = compile(net, **options), sample_inputs(net, 2)
    client, response = respond(plan, x, "pyfhel", workers)
    assert client.decrypt(response).tolist() == naive_logits(net, x)
    assert client.noise_budget_bits(response) >= plan.predicted_budget_bits
    return plan


def wide():
    layers = Dense(ternary(0, 3, 4) * 2**20 + 1, [5, -7, 0]), Square(), Dense(ternary(1, 2, 3) * 2**12 - 3, [1, -1])
    return sequential((4,), (-8, 7), *layers)


@pytest.mark.parametrize("zero_skipping", [True, False])
def test_the_papers_method_is_exact(zero_skipping):
    conv = Conv(ternary(3, 2, 2, 2, 2), [1, -1])
    layers = conv, Square(), SumPool((2, 2), (2, 2)), Reshape((8,)), Dense(ternary(4, 3, 8), [0, 1, 2])
    plan = check_server(sequential((2, 5, 5), (0, 3), *layers), method="legiest", zero_skipping=zero_skipping)
    assert plan.client_spec.response_level < plan.params.top_level  # primes were dropped on the way


@pytest.mark.parametrize("goal", GOALS)
@settings(max_examples=5)
@given(net=networks(max_side=3, max_channels=2))
def test_random_networks(goal, net):
    check_server(net, goal=goal)


def test_several_moduli_in_worker_processes():
    assert len(check_server(wide(), workers=2).params.moduli) > 1


def test_a_lone_negative_weight_in_coefficients_costs_no_budget():
    check_server(sequential((1, 3, 3), (0, 3), Conv(np.array([[[[0, -3]]]]), [2])), method="coefficient")


def test_the_rows_swap_and_a_difference_may_vanish():
    plan = compile(wide())
    params, cipher = plan.params, Client(plan.client_spec)._cipher
    t, level, swap = params.moduli[0], params.top_level, params.n // 2
    evaluator = PyfhelBackend(params, cipher.evaluation_keys({swap: level})).evaluator(t)
    slots = np.arange(params.n)
    x = evaluator.load(cipher.encrypt(slots, 0))
    (swapped,) = evaluator.rotations([(x, swap)], level)
    assert (cipher.decrypt(evaluator.store(swapped), 0) == np.roll(slots, swap)).all()
    plus, minus = (evaluator.encode(np.full(params.n, sign), level) for sign in (1, -1))
    (nothing,) = evaluator.diagonal_products([(x, 0)], [[(0, plus), (0, minus)]], level)
    assert not cipher.decrypt(evaluator.store(nothing), 0).any()


@pytest.fixture(scope="module")
def plan():
    return compile(wide())


def with_keys(spec):
    return Pyfhel(pyfhel_context(spec), key_gen=True)


def loaded_from(he, *kinds):
    """A new object with the context of `he`, and those of its keys."""
    other = Pyfhel()
    other.from_bytes_context(he.to_bytes_context("none"))
    for kind in kinds:
        getattr(other, f"from_bytes_{kind}_key")(getattr(he, f"to_bytes_{kind}_key")("none"))
    return other


@pytest.mark.parametrize("goal", GOALS)
def test_a_pyfhel_client_talks_to_the_native_server(goal):
    net = wide()
    plan, x = compile(net, goal), sample_inputs(net, 2)
    assert len(plan.params.moduli) > 1
    client = pyfhel_client(plan.client_spec, with_keys(plan.client_spec))
    response = Server(plan, client.evaluation_keys()).run(client.encrypt(x))
    assert client.decrypt(response).tolist() == naive_logits(net, x)
    assert client.noise_budget_bits(response) >= plan.predicted_budget_bits - 3  # the cost of a public key


def test_it_checks_the_budget_and_the_range(plan):
    spec, x = plan.client_spec, sample_inputs(wide(), 1)
    client = pyfhel_client(replace(spec, width=replace(spec.width, accepted=Range(-1, 1))), with_keys(spec))
    response = Server(plan, client.evaluation_keys()).run(client.encrypt(x))
    with pytest.raises(WrapError, match="outside the proven range"):
        client.decrypt(response)
    damaged = [replace(part, residues=np.roll(part.residues, 1, axis=-1)[:, ::-1]) for part in response]
    with pytest.raises(NoiseError, match="no noise budget"):
        client.decrypt(replace(response, parts=damaged.copy))


def test_keys_that_pyfhel_saved_serve_again(plan):
    spec, x = plan.client_spec, sample_inputs(wide(), 1)
    pyfhel_client(spec, he := with_keys(spec)).evaluation_keys()
    client = pyfhel_client(spec, loaded_from(he, "public", "secret", "relin", "rotate"))
    response = Server(plan, client.evaluation_keys()).run(client.encrypt(x))
    assert client.decrypt(response).tolist() == naive_logits(wide(), x)


def test_keys_that_cannot_work_are_refused(plan, tmp_path):
    spec, he = plan.client_spec, with_keys(plan.client_spec)
    he.rotateKeyGen([1001])
    mixed = loaded_from(he, "secret")
    mixed.from_bytes_public_key(with_keys(spec).to_bytes_public_key("none"))
    for unfit, reason in [
        (None, "no Pyfhel object"),
        (Pyfhel(), "no key pair"),
        (Pyfhel(pyfhel_context(spec)), "no key pair"),
        (Pyfhel({"scheme": "bfv", "n": 4096, "t_bits": 20}, key_gen=True), "other parameters"),
        (mixed, "does not match its public key"),
        (loaded_from(he, "public", "secret"), "does not match its rotation keys"),
        (he, r"lacks rotation keys of this plan; call he.rotateKeyGen\(\[\d"),
    ]:
        with pytest.raises(ParameterError, match=reason):
            pyfhel_client(spec, unfit).evaluation_keys()
    with pytest.raises(ParameterError, match=r"pass plan\.client_spec"):
        pyfhel_context(plan)
    with pytest.raises(ParameterError, match="no secret key of SEAL's"):
        pyfhel_client(spec, he).save(tmp_path / "secret")


def test_the_example():
    result = runpy.run_path(str(ROOT / "examples" / "pyfhel_client.py"))
    assert result["server"].backend == "native"
    assert result["logits"].tolist() == naive_logits(result["net"], result["x"])
    assert result["logits"].argmax() == result["digits"].y[0]
