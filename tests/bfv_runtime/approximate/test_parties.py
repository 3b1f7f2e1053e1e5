"""Approximate plans as files, and at secure parameters."""

from dataclasses import replace

import numpy as np
import pytest
from float_nets import Quadratic, decrypted, imported, mlp, own_scores, pixels, plain_cnn, toy_rings
from torch import nn

import fewbits as fb
from bfv_runtime.program import Bootstrap, Fourier
from bfv_runtime.schemes.ckks import CkksParams, KeyName, chain


@pytest.mark.parametrize(
    ("activation", "n", "bootstraps"), [(Quadratic, 2**13, 0), pytest.param(nn.SiLU, 2**15, 1, marks=pytest.mark.large)]
)
def test_at_secure_parameters_over_files_and_a_public_key(tmp_path, activation, n, bootstraps):
    model, shape = mlp(activation)
    net, raw = imported(model, shape), pixels(shape, 2, seed=1)
    fb.compile(net).save(tmp_path / "plan")
    plan = fb.load_plan(tmp_path / "plan")
    plan.client_spec.save(tmp_path / "spec")
    client = fb.Client(fb.load_spec(tmp_path / "spec"))
    assert (plan.params.n, plan.bootstraps, plan.exact, client.spec.exact, client.spec.outputs) == (
        n,
        bootstraps,
        False,
        False,
        3,
    )
    assert "exact=False" in repr(plan)
    with fb.Server(plan, client.evaluation_keys()) as server:
        response = server.run(client.public_client().encrypt(raw))
    error = client.dequantize(client.decrypt(response)) - own_scores(model, raw)
    assert np.abs(error).max() < 8 * client.spec.approximation.score_error
    with pytest.raises(fb.ParameterError, match="no noise budget"):
        client.noise_budget_bits(response)


def test_every_kind_of_step_comes_back_from_its_file(tmp_path):
    net, raw = imported(*plain_cnn(nn.ReLU)), pixels((2, 4, 4), 1)
    with toy_rings(40, 43):
        (plan := fb.compile(net, method="coefficient")).save(tmp_path / "plan")
        loaded = fb.load_plan(tmp_path / "plan")
    assert (decrypted(loaded, raw, "clear") == decrypted(plan, raw, "clear")).all()
    assert (type(loaded), loaded.miss_chance) == (type(plan), plan.miss_chance)


def changed(plan, kind, **fields):
    index = next(index for index, step in enumerate(plan.steps) if isinstance(step, kind))
    return replace(plan, steps=(*plan.steps[:index], replace(plan.steps[index], **fields), *plan.steps[index + 1 :]))


@pytest.mark.parametrize(
    "edit",
    [
        lambda plan: changed(plan, Bootstrap, period=0),
        lambda plan: changed(plan, Bootstrap, kernel=np.ones((1, 3, 3), int), taps=np.zeros(1, int)),
        lambda plan: changed(plan, Fourier, sources=(0,)),
        lambda plan: changed(plan, Fourier, spectra=np.ones((9, 7, 2), int)),
        lambda plan: changed(plan, Fourier, shift=-5000),
        lambda plan: replace(plan, client_spec=replace(plan.client_spec, approximation=None)),
    ],
)
def test_an_unsound_plan_is_refused(tmp_path, edit):
    with toy_rings():
        edit(fb.compile(imported(*mlp(nn.SiLU)))).save(tmp_path / "plan")
        with pytest.raises(fb.FileError, match="does not hold a valid plan"):
            fb.load_plan(tmp_path / "plan")


def test_no_ring_takes_a_q_or_a_sparse_secret_that_is_unsafe():
    for n, count in ((2**13, 7), (2**14, 14), (2**15, 29), (2**16, 57)):
        with pytest.raises(fb.ParameterError, match="at 128-bit security"):
            CkksParams(n, chain(n, 31, count), 3, (3,), 8, True)
    with pytest.raises(fb.ParameterError, match="no key that fewbits makes"):
        CkksParams(2**14, chain(2**14, 31, 13), 3, (3,), 8, True).basis_of(KeyName(1, "to sparse"))


def test_a_retrained_model_runs_on_the_same_keys():
    model, shape = mlp(nn.SiLU)
    with toy_rings():
        first = fb.compile(imported(model, shape), method="series")
        model[0].bias.data += 0.1
        net = imported(model, shape)
        second = fb.compile(net, method="series", keys_of=first)
    client, raw = fb.Client(first.client_spec), pixels(shape, 1)
    later = client.for_spec(second.client_spec)
    with fb.Server(second, client.evaluation_keys()) as server:
        assert np.allclose(
            net.dequantize(later.decrypt(server.run(later.encrypt(raw)))), own_scores(model, raw), atol=0.01
        )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "legiest"}, "runs no approximate network; pick one of auto, series"),
        ({"moduli": [20]}, "moduli is for exact networks"),
        ({"flooding_bits": 40}, "flooding_bits is for exact networks"),
        ({"width": "observed"}, "has its ranges already"),
        ({"n": 4096}, "too small for an approximate network"),
        ({"precision": 0}, "precision"),
        ({"method": "hyphen", "batch_size": 2}, "one approximate input at a time"),
    ],
)
def test_an_option_of_the_exact_route_is_refused(options, message):
    with pytest.raises(fb.ParameterError, match=message):
        fb.compile(imported(*mlp(Quadratic)), **options)


def test_the_routes_do_not_mix():
    exact, net = fb.pretrained("lola-mnist-2bit"), imported(*mlp(Quadratic))
    for options in ({"precision": 0.1}, {"method": "series"}, {"n": 2**16}):
        with pytest.raises(fb.ParameterError, match="is for approximate networks, and this one is exact"):
            fb.compile(exact, **options)
    with pytest.raises(fb.CapacityError, match="one is exact, and the other approximate"):
        fb.compile(exact, keys_of=fb.compile(net))
    with pytest.raises(fb.ParameterError, match="takes an approximate network"):
        fb.simulate(exact, [])
    with pytest.raises(fb.NetworkError, match="no proven widths"):
        fb.width_report(net)
    with pytest.raises(fb.CapacityError, match="more levels than there are; leave out n"):
        fb.compile(imported(*mlp(nn.ReLU)), n=2**14)
