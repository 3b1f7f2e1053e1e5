from itertools import product

import numpy as np
import pytest
from hypothesis import given, settings
from networks import networks, sample_inputs, sequential, ternary
from oracle import naive_logits

from fewbits_base.errors import InputError
from fiw.gradients import FloatNetwork
from fiw.layers import Conv, Dense, Reshape, Square
from fiw.search import widest_input


def reach(net, x):
    return max(max(v, -v - 1) for row in naive_logits(net, x) for v in row)


def small_cnn():
    layers = Conv(ternary(0, 3, 1, 3, 3), stride=2), Square(), Reshape((48,)), Dense(ternary(1, 4, 48)), Square()
    return sequential((1, 9, 9), (0, 3), *layers)


@settings(max_examples=25, deadline=None)
@given(networks(max_side=4, max_squares=3, weights=(1, 7, 2**53)))
def test_the_result_is_valid_and_as_wide_as_any_given_input(net):
    x = sample_inputs(net, 4)
    found = net.input.check(widest_input(net, x))
    assert len(found) == 1
    assert reach(net, found) >= reach(net, x)


@settings(max_examples=25, deadline=None)
@given(networks(max_side=3, max_channels=2, max_squares=1))
def test_the_gradient_points_the_way_of_exact_differences(net):
    # With one square a logit is quadratic, and central differences are twice its gradient exactly.
    x = sample_inputs(net, 1)
    nudges = np.eye(x.size, dtype=int).reshape(-1, *net.input.shape)
    above, below = (np.array(naive_logits(net, x + s * nudges), dtype=object).sum(axis=1) for s in (1, -1))
    expected = (above - below).astype(float)
    gradient = FloatNetwork(net).gradient(x.astype(float), np.ones((1, net.outputs))).ravel()
    if expected.any():
        np.testing.assert_allclose(gradient / np.abs(gradient).max(), expected / np.abs(expected).max(), atol=1e-6)


@pytest.mark.parametrize("squares", [1, 6, 9])
def test_the_widest_of_all_inputs_is_found_at_any_scale(squares):
    layers = Dense(ternary(0, 6, 5), [1, 0, -2, 0, 1, 0]), Square(), Dense(ternary(1, 3, 6)), *[Square()] * squares
    net = sequential((5,), (-1, 2), *layers, Dense([[-1, 1, -2]]))
    assert reach(net, widest_input(net)) == reach(net, list(product(range(-1, 3), repeat=5)))


def test_the_search_goes_well_beyond_random_inputs():
    net = small_cnn()
    assert reach(net, widest_input(net)) > 2 * reach(net, sample_inputs(net, 50))


def test_a_seed_fixes_the_result():
    assert widest_input(small_cnn(), seed=3).tolist() == widest_input(small_cnn(), seed=3).tolist()


def test_given_inputs_must_be_valid():
    with pytest.raises(InputError, match="outside the input range"):
        widest_input(small_cnn(), np.full((1, 1, 9, 9), 4))
