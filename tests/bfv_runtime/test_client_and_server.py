"""What each side refuses, and what it keeps to itself."""

import copy
import pickle
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from networks import sample_inputs, sequential, ternary
from runs import GOALS, respond

from bfv_runtime.client import Client
from bfv_runtime.compiler.compile import compile
from bfv_runtime.errors import MessageError, NoiseError, ParameterError, WrapError
from bfv_runtime.server import Server
from fewbits_base.errors import InputError
from fiw.layers import Dense, Square

NET = sequential((6,), (0, 3), Dense(ternary(0, 4, 6), [1, 2, 3, 4]), Square(), Dense(ternary(1, 2, 4), [0, 5]))
X = sample_inputs(NET, 2)


@pytest.fixture(scope="module")
def plan():
    return compile(NET)


@pytest.fixture(scope="module")
def client(plan):
    return Client(plan.client_spec)


@pytest.fixture(scope="module")
def server(plan, client):
    return Server(plan, client.evaluation_keys())


def edited(message, edit):
    """The message, after `edit` has changed a copy of its list of parts."""
    parts = copy.deepcopy(list(message))
    edit(parts)
    return replace(message, parts=parts.copy)


@pytest.mark.parametrize(
    ("x", "message"),
    [
        (X[:, :5], "shape"),
        (X[0], "shape"),
        (X + 3, "outside"),
        (X - 3, "outside"),
        (X * np.nan, "NaN"),
        (X / 7, "quantize"),
    ],
)
def test_bad_input_is_refused_before_any_encryption(plan, x, message, monkeypatch):
    monkeypatch.delattr("bfv_runtime.client.ciphers.SealCipher.encrypt")
    with pytest.raises(InputError, match=message):
        Client(plan.client_spec).encrypt(x)


def test_a_request_can_be_run_twice_and_each_encryption_differs(client, server):
    request = client.encrypt(X)
    assert client.decrypt(server.run(request)).tolist() == client.decrypt(server.run(request)).tolist()
    assert len({part.residues.tobytes() for part in [*request, *client.encrypt(X)]}) == 2 * len(list(request))


@pytest.mark.parametrize("goal", GOALS)
def test_slots_that_hold_no_logit_are_fresh_noise(goal):
    plan = compile(NET, goal)
    t, packing = plan.params.moduli[0], plan.client_spec.packing
    first, second = (next(iter(respond(plan, X[:1], "clear")[1])).residues.ravel() for _ in range(2))
    logits = packing.logit_slots(1).ravel()
    assert (first[logits] == second[logits]).all()
    first, second = np.delete(first, logits), np.delete(second, logits)
    assert (first == second).sum() <= 5
    assert np.histogram(first, bins=8, range=(0, t))[0] / len(first) == pytest.approx(1 / 8, abs=0.04)


def test_another_key_is_refused(plan, client, server):
    other = Client(plan.client_spec)
    with pytest.raises(MessageError, match="the request is for key"):
        server.run(other.encrypt(X))
    with pytest.raises(MessageError, match="the response is for key"):
        other.decrypt(server.run(client.encrypt(X)))


def test_another_plan_is_refused(client):
    with pytest.raises(MessageError, match="is for plan"):
        Server(compile(NET, "throughput"), client.evaluation_keys())


def test_a_simulation_does_not_mix_with_encryption(plan, client):
    with pytest.raises(MessageError, match="backend='clear' to both"):
        Server(plan, client.evaluation_keys(), "clear")


def test_missing_keys_are_refused(plan, client):
    with pytest.raises(MessageError, match="an evaluation key is damaged"):
        Server(plan, replace(client.evaluation_keys(), keys={}))


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (list.pop, "lacks part"),
        (list.reverse, "lacks part"),
        (lambda parts: parts.append(parts[0]), "more parts"),
        (lambda parts: parts[0].residues.fill(2**63), "not below its modulus"),
        (lambda parts: parts.insert(0, replace(parts[0], residues=parts[0].residues[..., 1:])), "shape"),
    ],
)
def test_a_damaged_message_is_refused(client, server, edit, message):
    request = client.encrypt(X)
    with pytest.raises(MessageError, match=message):
        server.run(edited(request, edit))
    with pytest.raises(MessageError, match=message):
        client.decrypt(edited(server.run(request), edit))


def test_a_ciphertext_that_hides_nothing_is_refused(client, server):
    with pytest.raises(MessageError, match="hides nothing"):  # SEAL's evaluator would throw
        server.run(edited(client.encrypt(X), lambda parts: parts[0].residues[0, 1].fill(0)))


def test_an_altered_request_never_decrypts_to_an_answer(client, server):
    def alter(parts):
        parts[0].residues[0, 1, 0, 0] //= 2

    with pytest.raises((NoiseError, WrapError)):
        client.decrypt(server.run(edited(client.encrypt(X), alter)))


def test_swapped_arguments_are_named(plan, client, server):
    for call, message in [
        (lambda: Client(plan), "pass plan.client_spec"),
        (lambda: Server(plan.client_spec, client.evaluation_keys()), "takes a plan"),
        (lambda: Server(plan, client), r"pass client.evaluation_keys\(\)"),
        (lambda: Server(plan, client.evaluation_keys(), "gpu"), "pick one of native, seal, pyfhel, clear"),
        (lambda: Server(plan, client.evaluation_keys(), workers=0), "1 or more"),
        (lambda: server.run(X), "is no request"),
        (lambda: client.decrypt(client.encrypt(X)), "is no response"),
    ]:
        with pytest.raises((ParameterError, MessageError), match=message):
            call()


def test_the_secret_key_stays_in_the_client(client):
    secret = np.frombuffer(client._cipher._generator.secret_key().to_string()[-64:], dtype=np.uint64)
    keys, request = client.evaluation_keys(), client.encrypt(X)
    for residues in [*keys.keys.values(), *(part.residues for part in request)]:
        assert not np.isin(secret, residues).any()
    assert all(len(repr(each)) < 200 for each in (client, keys, request))
    for leak in (pickle.dumps, copy.deepcopy):
        with pytest.raises(ParameterError, match="holds a secret key"):
            leak(client)


def test_without_the_core_the_server_runs_on_seal_and_says_so_once():
    script = """
import sys
sys.modules["bfv_runtime._core"] = None
import fewbits as fb
net = fb.pretrained("lola-mnist-2bit")
plan = fb.compile(net, "throughput")
keys = fb.Client(plan.client_spec).evaluation_keys()
print(fb.Server(plan, keys).backend, fb.Server(plan, keys, "native").backend)
"""
    done = subprocess.run([sys.executable, "-W", "always", "-c", script], capture_output=True, text=True)
    assert done.stdout == "seal seal\n"
    assert done.stderr.count("lacks the native core") == 1
