"""Plans for any number of inputs, and for a slow link."""

import warnings

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from networks import networks, sample_inputs
from oracle import naive_logits
from runs import logits_of, respond
from samples import PETS, SQUARES

import fewbits as fb


@settings(max_examples=40)
@given(networks(max_side=5), st.sampled_from([2, 3, 16, 100, 512, 1024, 2048]))
def test_each_input_of_a_batch_gets_its_own_logits(net, batch_size):
    plan, x = fb.compile(net, batch_size=batch_size), sample_inputs(net, batch_size + 1)
    found, chosen = logits_of(plan, x, "clear"), [0, 1, batch_size // 2, -2, -1]
    assert plan.batch_size >= batch_size
    assert [found[index] for index in chosen] == naive_logits(net, x[chosen])


@pytest.mark.parametrize(("method", "backend"), [("auto", "native"), ("halevi-shoup", "seal"), ("hyphen", "native")])
def test_a_batch_is_exact_under_encryption(method, backend, tmp_path):
    fb.compile(SQUARES, batch_size=4, method=method).save(tmp_path / "plan")
    plan, x = fb.load_plan(tmp_path / "plan"), sample_inputs(SQUARES, 7)
    client, response = respond(plan, x, backend)
    assert (plan.batch_size, client.decrypt(response).tolist()) == (4, naive_logits(SQUARES, x))
    assert client.noise_budget_bits(response) >= plan.predicted_budget_bits


def test_the_ends_of_the_range_are_the_two_goals():
    assert fb.compile(SQUARES, batch_size=1).client_spec.plan_id == fb.compile(SQUARES).client_spec.plan_id
    assert (
        fb.compile(SQUARES, batch_size=10**6).client_spec.plan_id
        == fb.compile(SQUARES, "throughput").client_spec.plan_id
    )


def test_a_shipped_model_gets_small_messages_for_a_slow_link_and_for_a_batch():
    net = fb.pretrained("hcnn-mnist-2bit")
    slow, x = fb.compile(net, link_mbit=10), sample_inputs(net, 1)
    assert (slow.client_spec.key_bytes < 16e6, slow.client_spec.request_bytes < 0.75e6) == (True, True)
    assert logits_of(slow, x, "native") == net(x).tolist()
    assert fb.compile(net, batch_size=16).client_spec.request_bytes < 16 * 0.25e6


def test_one_input_for_a_plan_of_thousands_is_told_its_cost():
    client = fb.Client(fb.compile(PETS, "throughput").client_spec)
    with pytest.warns(fb.BatchWarning, match=r"4,096 inputs at once.* 0\.\d MB.* batch_size=1$") as caught:
        client.encrypt(sample_inputs(PETS, 1))
    assert caught[0].filename == __file__
    with warnings.catch_warnings(action="error"):
        client.encrypt(sample_inputs(PETS, 100))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        *(({"batch_size": bad}, "batch_size=.* is unusable") for bad in (0, -1, 2.5, True, "4", 2**31)),
        *(({"link_mbit": bad}, "link_mbit") for bad in (0, float("nan"), "fast")),
        ({"flooding_bits": 129}, "from 1 to 128"),
        ({"batch_size": 4, "goal": "throughput"}, "leave out either"),
        ({"batch_size": 4, "method": "coefficient"}, "one input at a time"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(fb.ParameterError, match=message):
        fb.compile(PETS, **options)
