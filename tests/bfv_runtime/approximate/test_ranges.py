"""Inputs that leave the ranges of an approximate network."""

import pickle

import numpy as np
import pytest
from float_nets import Quadratic, decrypted, imported, mlp, own_scores, pixels, toy_rings
from torch import nn

import fewbits as fb


def one_value(activation):
    """A network whose sample, 123 and 133, gives its one activation the range 128 +- 20."""
    model = nn.Sequential(nn.Linear(1, 1), activation(), nn.Linear(1, 1))
    for layer in model[::2]:
        nn.init.ones_(layer.weight), nn.init.zeros_(layer.bias)
    return model, imported(model, (1,), sample=np.tile([[123], [133]], (32, 1)), headroom=1)


@pytest.mark.parametrize("backend", ["native", "clear"])
def test_a_value_just_past_its_range_is_flagged_and_the_others_keep_their_scores(backend):
    model, net = one_value(nn.ReLU)
    raw = np.array([[128], [140], [149], [160], [100], [115]])
    with toy_rings():
        plan = fb.compile(net, method="series", precision=1e-4)
    with pytest.raises(fb.RangeError, match=r"3 of 6 input\(s\), the first at index 2, .* more headroom") as caught:
        decrypted(plan, raw, backend)
    error = pickle.loads(pickle.dumps(caught.value))
    assert error.flagged.tolist() == [False, False, True, True, True, False]
    assert np.allclose(net.dequantize(error.logits), own_scores(model, raw) * ~error.flagged[:, None], atol=0.003)


@pytest.mark.filterwarnings("ignore::fewbits.ApproximationWarning")  # these inputs are unlike the sample
def test_values_far_out_are_missed_as_often_as_the_plan_says_and_the_simulation_counts_them():
    _, net = one_value(nn.ReLU)
    raw = np.arange(256)[:, None]
    with toy_rings():
        found = fb.simulate(net, raw, method="series", precision=1e-4)
    distance = np.abs(raw[:, 0] - 128)
    assert (found.left == (distance > 20))[distance != 20].all()
    assert found.flagged[(distance > 20) & (distance < 35)].all()
    assert found.plan.miss_chance == pytest.approx(2 / 2.75)
    assert (~found.flagged[(distance > 20) & (distance <= 75)]).mean() == pytest.approx(
        found.plan.miss_chance, abs=0.05
    )
    with pytest.raises(fb.RangeError) as caught:
        decrypted(found.plan, raw, "clear")
    assert (caught.value.flagged == found.flagged).all()


def test_the_empty_places_of_a_batch_set_off_no_alarm():
    model, net = one_value(Quadratic)  # a zero lies far outside its range
    with toy_rings():
        plan = fb.compile(net, method="series", batch_size=8)
    assert net.dequantize(decrypted(plan, [[130]])) == pytest.approx(own_scores(model, np.array([[130]])), abs=0.002)


def test_without_a_bootstrap_wild_scores_are_flagged():
    model, shape = mlp(fb.Square, 3)
    model[0].weight.data *= 2
    net = imported(model, shape, sample=pixels(shape, 64, low=120, high=136))
    raw = np.array([[128] * 6, [255, 0, 255, 0, 0, 255]])
    assert np.abs(own_scores(model, raw)[1]).max() > 8 * net.survey.largest_score
    with toy_rings():
        found = fb.simulate(net, raw)
    with pytest.raises(fb.RangeError) as caught:
        decrypted(found.plan, raw)
    assert caught.value.flagged.tolist() == found.flagged.tolist() == found.left.tolist() == [False, True]
    assert found.accuracy(own_scores(model, raw).argmax(axis=1)) == 0.5
