"""A network with quantised activations exports to one that gives the same activations."""

import numpy as np
import pytest

from fewbits_base.errors import NetworkError
from fiw.graph import INPUT
from fiw.layers import Add, Concat, MaxPool, Reshape, Shortcut
from fiw.processing import InputSpec
from fiw.real.activations import RELU, ROUNDINGS, Activation, Quantiser
from fiw.real.floatnet import SQUARE, FloatNet, FloatNode, FloatPool, ScaleShift, Weighted
from qat.export.integer import export
from qat.export.scaled import Scaled, common_scale, exact

SPEC = InputSpec((2, 6, 6), (-4, 11))
GAINS = np.array([0.83, -1.21, 0.0, 0.47])


def quantiser(scale=0.37, zero=0, low=0, high=15, **options):
    return Quantiser(*(np.atleast_1d(v).astype(float) for v in (scale, zero, low, high)), **options)


def conv(inputs, outputs=4, step=0.043, groups=1, stride=1):
    rng, step = np.random.default_rng(inputs), np.resize(step, outputs)
    weight = rng.integers(-7, 8, (outputs, inputs // groups, 3, 3)) * step[:, None, None, None]
    return Weighted(weight, rng.normal(size=outputs), (stride, stride), (1, 1, 1, 1), groups=groups, step=step)


def norm(gains=GAINS):
    return ScaleShift(gains, np.linspace(0.31, 1.7, len(gains)))


def network(*steps):
    """Each step is an op on the node before, or an op and the numbers of the nodes that it reads."""
    nodes = []
    for index, step in enumerate(steps):
        op, *sources = step if isinstance(step, tuple) else (step, index - 1)
        nodes.append(FloatNode(f"n{index}", op, tuple(f"n{i}" if i >= 0 else INPUT for i in sources)))
    return FloatNet(SPEC.shape, tuple(nodes))


def exported(*steps):
    """The export, once its scores have been compared with those of the network over the reals."""
    net = network(*steps)
    result = export(net, SPEC, fold_bits=30, bias_bits=30)
    x = np.random.default_rng(0).integers(*SPEC.range, (100, *SPEC.shape), endpoint=True)
    x[0], x[1] = SPEC.range
    expected = net(x)
    assert expected.std(axis=0).any()
    np.testing.assert_allclose(result.network.dequantize(result.network(x)), expected, atol=1e-5)
    return result


def kinds(result):
    return " ".join(node.layer.kind for node in result.network.nodes)


@pytest.mark.parametrize("rounding", ROUNDINGS)
def test_a_chain_is_one_staircase_on_the_bare_accumulator(rounding):
    result = exported(conv(2), norm(), quantiser(0.11, 0, -99, 99), norm(), quantiser(low=-8, rounding=rounding))
    assert kinds(result) == "conv staircase"
    first = result.network.nodes[0].layer
    assert abs(first.weight).max() == 7
    assert not first.bias.any()


@pytest.mark.parametrize(
    "op",
    [RELU, Activation("tanh"), Activation("sigmoid"), Activation("clip", -1, 2), Activation("leaky_relu", slope=0.1)],
)
def test_activations(op):
    exported(conv(2), norm(), op, quantiser(0.07, low=-8))


@pytest.mark.parametrize("zero", [5, [1, 2, 3, 4], 2.5])
def test_padding_behind_a_zero_point_is_a_real_zero(zero):
    assert kinds(exported(conv(2), quantiser(zero=zero), conv(4), quantiser())) == "conv staircase conv staircase"


def test_a_shortcut_of_whole_steps_is_one_more_tap():
    gains = 1 / (0.043 * np.array([3, -20, 1, 57]))
    result = exported(conv(2), quantiser(), conv(4), norm(gains), (Add(), 3, 1), RELU, quantiser(2.9))
    layers = {node.name: node.layer for node in result.network.nodes}
    assert abs(layers["n2"].weight).max() == 7
    assert layers["n1.align"].weight.ravel().tolist() == [3, 20, 1, 57]
    assert not result.uneven


def test_branches_in_no_simple_ratio_get_fine_multipliers():
    steps = conv(2), quantiser(), conv(4, 6, stride=2), norm(np.sin(np.arange(6))), (Shortcut((2, 2), (1, 1)), 1)
    assert exported(*steps, (Add(), 3, 4), quantiser()).uneven == ("n5",)


def test_a_branch_of_tiny_steps_and_wide_integers_counts_in_an_add():
    by_channel = quantiser(np.sqrt([0.1, 0.2, 0.3, 0.5]))
    exported(conv(2), by_channel, conv(4), (Add(), 2, 0))


def test_a_channel_of_tiny_steps_and_wide_integers_keeps_its_multiplier():
    zeros, high = np.zeros(2, dtype=object), np.array([2**52, 2], dtype=object)
    _, (multipliers,) = common_scale([Scaled("x", exact(np.array([2.0**-50, 1]), 2), zeros, zeros, high)], 24)
    assert multipliers.tolist() == [1, 2**50]


def test_a_branch_of_a_vanishing_gain_needs_no_fine_multipliers():
    assert not exported(conv(2), quantiser(), conv(4), norm(np.full(4, 1e-15)), (Add(), 3, 1), quantiser()).uneven


def test_scales_by_channel_cost_nothing_ahead_of_a_depthwise_layer():
    by_channel = quantiser(np.sqrt([0.1, 0.2, 0.3, 0.5]))
    assert not exported(conv(2), by_channel, conv(4, 8, groups=4), quantiser()).uneven
    assert exported(conv(2), by_channel, conv(4), quantiser()).uneven == ("n2",)


def test_a_chain_overtakes_max_pools_and_reshapes():
    pool = MaxPool((3, 3), (2, 2), (1, 1, 1, 1))
    result = exported(conv(2), norm(), RELU, pool, norm(GAINS[::-1]), Reshape((36,)), quantiser(low=-8))
    assert kinds(result).startswith("conv staircase max_pool reshape")


def test_a_chain_splits_over_a_concatenation():
    exported(conv(2, 1), RELU, (conv(2, 3), -1), (Concat(), 1, 2), norm(), quantiser())


def test_requantising_to_finer_steps_needs_no_table():
    result = exported(conv(2), quantiser(0.5), quantiser(0.125, high=255), (Add(), 1, 2), quantiser(0.7))
    assert kinds(result).count("staircase") == 2


def test_a_relu_behind_a_quantiser_needs_no_other():
    assert kinds(exported(conv(2), quantiser(zero=6), RELU)) == "conv staircase"


def test_squares_and_pools_among_staircases():
    pool = FloatPool((2, 2), (2, 2), factor=0.25)
    exported(conv(2), quantiser(), SQUARE, pool, quantiser(0.7331), MaxPool((2, 2)), conv(4, step=[0.1, 0.17]))


@pytest.mark.parametrize("before", [(), (quantiser(),)])
@pytest.mark.parametrize("reader", [conv(4), SQUARE, FloatPool((2, 2), (2, 2), (1, 1, 1, 1))])
def test_a_gain_of_zero_leaves_only_the_shift(before, reader):
    exported(conv(2), *before, norm(), reader)


def test_an_activation_with_no_quantiser_is_refused():
    with pytest.raises(NetworkError, match="n1: no quantiser follows"):
        export(network(conv(2), RELU, conv(4), quantiser()), SPEC)
