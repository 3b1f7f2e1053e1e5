"""Each method for approximate networks, under real encryption in a toy ring, against PyTorch's own scores."""

import itertools
from unittest.mock import patch

import numpy as np
import pytest
import torch
from float_nets import Quadratic, decrypted, imported, mlp, own_scores, pixels, plain_cnn, resnet, toy_rings
from torch import nn

import fewbits as fb
from bfv_runtime.compiler.approximate import placement
from bfv_runtime.compiler.approximate.fitting import composite_step, through
from bfv_runtime.program import Bootstrap, Chebyshev

DEEP = (1, 1, 1, 1, 1, 1, 2)


def pooled(activation):
    layers = nn.Conv2d(2, 3, 3, padding=1), activation(), nn.MaxPool2d(3, 2, 1), nn.Flatten(), nn.Linear(12, 4)
    return nn.Sequential(*layers), (2, 4, 4)


CASES = {
    "levelled": (lambda: mlp(Quadratic, 2), {}, (48, 36), 0),
    "SiLU on small primes": (lambda: mlp(nn.SiLU, 2), {}, (31, 28), 2),
    "ReLU with shortcuts": (lambda: resnet(nn.ReLU), {}, (48, 36), 5),
    "a max pool": (lambda: pooled(nn.ReLU), {"precision": 0.005}, (48, 36), 5),
    "a batch": (lambda: plain_cnn(nn.Tanh), {"batch_size": 8}, (48, 36), 2),
    "quadratics in series": (lambda: resnet(Quadratic), {"method": "series"}, (31, 28), 5),
    "quadratics": (lambda: resnet(Quadratic, DEEP), {}, (31, 28), range(1, 8)),
    **{
        method: (lambda: resnet(Quadratic, DEEP), {"method": method}, (48, 36), range(1, 8))
        for method in ("orion-square", "orion-hybrid", "orion-partitioned", "hyphen")
    },
    "Orion with GELU": (lambda: plain_cnn(nn.GELU), {"method": "orion-partitioned"}, (48, 36), 2),
    "composite ReLU": (lambda: plain_cnn(nn.ReLU), {"method": "coefficient"}, (40, 43), 2),
    "a wide kernel in coefficients": (lambda: plain_cnn(nn.GELU, 5), {"method": "coefficient"}, (48, 36), 2),
}


@pytest.mark.parametrize("name", CASES)
def test_scores_lie_as_near_to_the_models_as_the_plan_says(name):
    build, options, chain, bootstraps = CASES[name]
    model, shape = build()
    net, raw = imported(model, shape), pixels(shape, 3, seed=1)
    with toy_rings(*chain):
        simulated = fb.simulate(net, raw, **options)
    plan, found = simulated.plan, simulated.plan.client_spec.approximation
    assert plan.bootstraps in np.ravel(bootstraps)
    assert found.score_error <= options.get("precision", 0.01 * own_scores(model, pixels(shape, 200)).std(axis=0).max())
    for logits in (simulated.logits, decrypted(plan, raw, "clear"), decrypted(plan, raw)):
        assert not (logits % found.step).any()
        assert np.abs(net.dequantize(logits) - own_scores(model, raw)).max() < 6 * found.score_error + 2e-6


@pytest.mark.parametrize(("activation", "chain"), [(nn.ReLU, (48, 36)), (nn.SiLU, (31, 28))])
def test_the_predicted_error_is_near_the_measured_one(activation, chain):
    model, shape = resnet(activation)
    net, raw = imported(model, shape), pixels(shape, 32, seed=1)
    with toy_rings(*chain):
        plan = fb.compile(net, batch_size=8)
    error = np.sqrt(np.mean((net.dequantize(decrypted(plan, raw)) - own_scores(model, raw)) ** 2))
    assert 0.3 < error / plan.client_spec.approximation.score_error < 2


def test_the_prediction_holds_where_a_flat_background_errs_alike():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Conv2d(1, 2, 4, 4), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(18, 3))
    model[-1].weight.data.abs_()
    digits = fb.sample_mnist().test.x
    with toy_rings():
        found = fb.simulate(net := imported(model, (1, 28, 28), sample=digits[:300]), digits[300:400])
    error = np.sqrt(np.mean((net.dequantize(found.logits) - own_scores(model, digits[300:400]))[~found.left] ** 2))
    assert found.score_error <= error < 2 * found.plan.client_spec.approximation.score_error


def test_a_sorted_sample_and_targets_of_unlike_sizes_keep_their_precision():
    torch.manual_seed(3)
    model = nn.Sequential(nn.Linear(6, 6), nn.ReLU(), nn.Linear(6, 1, False), nn.ReLU(), nn.Linear(1, 2, False))
    model[2].weight.data, model[4].weight.data = torch.tensor([[1.0, -1] * 3]), torch.tensor([[1000.0], [1]])
    raw = pixels((6,), 400)
    scores = own_scores(model, raw := raw[own_scores(model, raw)[:, 0].argsort()])
    assert not scores[:8].any()
    with toy_rings():
        found = fb.simulate(net := imported(model, (6,), sample=raw, task="regression"), raw)
    assert (np.sqrt(np.mean((net.dequantize(found.logits) - scores) ** 2, axis=0)) < 0.04 * scores.std(axis=0)).all()


def test_more_precision_takes_longer_series_until_there_are_none():
    net = imported(*resnet(nn.ReLU))
    with toy_rings():
        rough, fine = (fb.compile(net, method="series", precision=each) for each in (1e-2, 1e-4))
        with pytest.raises(fb.CapacityError, match=r"precision=1e-09 cannot be met: the least error .* ask for less"):
            fb.compile(imported(*mlp(nn.ReLU)), method="series", precision=1e-9)
    assert rough.predicted_seconds < fine.predicted_seconds
    assert fine.client_spec.approximation.score_error <= 1e-4 < rough.client_spec.approximation.score_error


def test_the_search_finds_the_cheapest_of_all_placements():
    searches, cheapest = [], placement._Search.cheapest

    def recording(search, options):
        searches.append((search, options))
        return cheapest(search, options)

    with toy_rings(31, 28), patch.object(placement._Search, "cheapest", recording):
        fb.compile(imported(*resnet(Quadratic, (1, 1, 1, 2))), method="orion-hybrid", copies=2, precision=1)
    search, options = searches[-1]
    forced = (dict(zip(options, ([way] for way in each), strict=True)) for each in itertools.product(*options.values()))
    costs = [path.cost for path in map(search.cheapest, forced) if path]
    assert 1 < len(costs) <= 2**9
    assert search.cheapest(options).cost == pytest.approx(min(costs))


def test_hyphen_bootstraps_only_between_blocks_where_there_is_one_ciphertext():
    with toy_rings():
        plan = fb.compile(imported(*resnet(Quadratic, (1,) * 8)), method="hyphen")
    assert [layer.layout.split(",")[0] for layer in plan.layers[:17]] == ["1 ct", "4 ct"] * 8 + ["1 ct"]
    assert {step.count for step in plan.steps if isinstance(step, Bootstrap)} == {1}


def test_a_convolution_in_coefficients_costs_the_same_for_any_kernel():
    with toy_rings(40, 43):
        plans = [fb.compile(imported(*plain_cnn(nn.ReLU, k)), method="coefficient", precision=1) for k in (3, 5, 7)]
        with pytest.raises(fb.CapacityError, match="no shortcuts; pick another method"):
            fb.compile(imported(*resnet(nn.ReLU)), method="coefficient")
    assert len({plan.layers[0].cost for plan in plans}) == 1
    assert [type(step) for step in plans[0].steps[:4:2]] == [Bootstrap, Chebyshev]


@pytest.mark.parametrize(("lengths", "bits"), [((8, 8), 6), ((16, 16), 8), ((8, 8, 16), 9), ((16, 16, 16), 11)])
def test_composite_polynomials_give_relu_and_stay_within_one(lengths, bits):
    t, polynomials = np.linspace(-1, 1, 100_001), composite_step(lengths)
    assert np.abs(t * through(polynomials, t) - np.maximum(t, 0)).max() < 2.0**-bits
    assert all(np.abs(through(polynomials[:count], t)).max() < 1 for count in range(1, len(lengths)))
