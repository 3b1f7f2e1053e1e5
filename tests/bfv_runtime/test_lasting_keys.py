"""Keys that outlast a model's weights, and a public key for devices."""

import pickle
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import assume, given, settings
from networks import networks, sample_inputs, sequential, ternary
from oracle import naive_logits
from runs import logits_of
from samples import PETS, SQUARES

import fewbits as fb
from bfv_runtime.compiler.bfv.noise import MARGIN_BITS
from bfv_runtime.program import has_keys
from fiw.layers import Conv, Dense, Reshape, Square, Staircase


def cnn(seed, dead=()):
    weights = ternary(seed, 3, 1, 3, 3)
    weights[list(dead)] = 0
    return sequential(
        (1, 6, 6), (0, 3), Conv(weights), Square(), Reshape((48,)), Dense(ternary(seed + 1, 4, 48), [seed] * 4)
    )


@pytest.fixture(scope="module")
def old():
    return fb.compile(cnn(0))


@pytest.mark.parametrize("net", [cnn(2), cnn(4, dead=[1]), PETS], ids=["retrained", "pruned", "another"])
def test_a_later_plan_runs_on_the_keys_that_were_sent_once(old, net, tmp_path):
    client = fb.Client(old.client_spec)
    client.evaluation_keys().save(tmp_path / "keys")
    between = fb.compile(cnn(6), keys_of=old)
    fb.compile(net, keys_of=between.client_spec).save(tmp_path / "plan")
    plan, x = fb.load_plan(tmp_path / "plan"), sample_inputs(net, 2)
    spec, moved = plan.client_spec, client.for_spec(plan.client_spec)
    assert (spec.keys_id, spec.key_bytes) == (old.client_spec.plan_id, old.client_spec.key_bytes)
    server = fb.Server(plan, fb.load_keys(tmp_path / "keys", spec))
    response = server.run(moved.encrypt(x))
    assert moved.decrypt(response).tolist() == naive_logits(net, x)
    assert moved.noise_budget_bits(response) >= plan.predicted_budget_bits
    with pytest.raises(fb.MessageError, match="is for plan"):
        server.run(client.encrypt(sample_inputs(cnn(0), 1)))


@settings(max_examples=25)
@given(networks(max_squares=1, weights=(1, 7)))
def test_any_network_that_is_fitted_to_a_few_keys_stays_exact(net):
    spec = fb.compile(SQUARES, n=8192, q=[43, 43, 43, 43, 42]).client_spec
    few = replace(spec, key_levels=dict.fromkeys([0, 1, 4, 16, 64, 256, 1024, 4096], 4))
    try:
        plan = fb.compile(net, keys_of=few)
    except fb.CapacityError:
        assume(False)
    assert has_keys(plan.steps, few.key_levels)
    assert logits_of(plan, x := sample_inputs(net, 2), "clear") == naive_logits(net, x)


def test_a_retrained_shipped_model_fits_at_about_its_own_speed():
    earlier, net = fb.compile(fb.pretrained("hcnn-mnist-2bit")), fb.pretrained("hcnn-mnist-2bit-narrow")
    assert fb.compile(net, keys_of=earlier).predicted_seconds < 1.5 * earlier.predicted_seconds


@pytest.mark.parametrize(
    ("net", "options", "error", "message"),
    [
        (sequential((2,), (0, 3), *[Square()] * 6), {}, fb.CapacityError, "too noisy for their parameters"),
        (sequential((2,), (0, 7), Staircase([3])), {}, fb.CapacityError, "one has staircases"),
        (PETS, {"n": 8192}, fb.ParameterError, "leave out n and q"),
        (PETS, {"keys_of": "old.plan"}, fb.ParameterError, "not a str"),
    ],
)
def test_what_does_not_fit_is_refused(old, net, options, error, message):
    with pytest.raises(error, match=message):
        fb.compile(net, **{"keys_of": old, **options})


def test_a_key_is_not_moved_to_other_parameters_nor_are_keys_taken_unasked(old):
    client, other = fb.Client(old.client_spec), fb.compile(PETS, n=16384).client_spec
    assert not client.fits(other)
    with pytest.raises(fb.ParameterError, match="other parameters"):
        client.for_spec(other)
    with pytest.raises(fb.MessageError, match="is for plan"):
        fb.Server(fb.compile(cnn(2)), client.evaluation_keys())


@pytest.mark.parametrize("options", [{}, {"goal": "throughput"}, {"batch_size": 4}, {"flooding_bits": 30}])
def test_a_device_encrypts_and_holds_no_secret(options, tmp_path):
    plan, x = fb.compile(SQUARES, public_key=True, **options), sample_inputs(SQUARES, 2)
    client = fb.Client(plan.client_spec)
    client.public_client().save(tmp_path / "public")
    device = pickle.loads(pickle.dumps(fb.PublicClient.load(tmp_path / "public")))
    (request := device.encrypt(x)).save(tmp_path / "request")
    assert (tmp_path / "request").stat().st_size == device.request_size(2)
    response = fb.Server(plan, client.evaluation_keys()).run(fb.load_request(tmp_path / "request", client.spec))
    assert client.decrypt(response, request).tolist() == naive_logits(SQUARES, x)
    assert client.noise_budget_bits(response) >= plan.predicted_budget_bits >= MARGIN_BITS
    assert not hasattr(device, "decrypt")
    assert client._cipher.secret()[0, :4].tobytes() not in (tmp_path / "public").read_bytes()
    with pytest.raises(fb.FileError, match="'public key' file; give the secret key"):
        fb.Client.load(tmp_path / "public")


def test_a_plan_with_no_room_for_a_public_key_says_how_to_get_it():
    net = sequential((1,), (0, 1), Dense(np.array([[1000]])))
    plans = (fb.compile(net, "throughput", n=4096, q=[bits, 40]) for bits in range(48, 30, -1))
    tight = next(plan for plan in plans if plan.client_spec.transport.public_trims is None)
    with pytest.raises(fb.ParameterError, match="compile it with public_key=True"):
        fb.Client(tight.client_spec).public_client()
    with pytest.raises(fb.NoiseError):
        fb.compile(net, "throughput", n=4096, q=tight.params.q, public_key=True)
