"""Soundness, against every input of tiny networks, and the gain over plain intervals."""

import math
from itertools import product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from networks import networks, sample_inputs, sequential, ternary
from oracle import naive_values

from fiw.bounds import Range
from fiw.graph import Node
from fiw.layers import Add, Conv, Dense, Reshape, Square, SumPool
from fiw.network import Network
from fiw.processing import InputSpec
from fiw.proof import relaxation, tighten
from fiw.proof.certificate import certify
from fiw.proof.forms import Terms
from fiw.search import widest_input


def every_input(net):
    low, high = net.input.range
    return np.reshape(list(product(range(low, high + 1), repeat=math.prod(net.input.shape))), (-1, *net.input.shape))


def assert_sound(net, inputs):
    runs = [naive_values(net, x) for x in inputs]
    for name, plain in net.intervals.items():
        tight, values = net.tight_intervals[name], np.stack([run[name] for run in runs])
        assert (plain.low <= tight.low).all(), name
        assert (tight.low <= values.min(axis=0)).all(), name
        assert (values.max(axis=0) <= tight.high).all(), name
        assert (tight.high <= plain.high).all(), name


def gain_bits(net):
    plain, tight = net.intervals[net.nodes[-1].name].range, net.proven_range
    return math.log2(plain.high - plain.low) - math.log2(tight.high - tight.low)


def mlp(draw):
    return sequential((3,), (-1, 2), Dense(*draw(6, 3)), Square(), Dense(*draw(2, 6)))


def two_squares(draw):
    return sequential((3,), (0, 3), Dense(*draw(5, 3)), Square(), Dense(*draw(9, 5)), Square(), Dense(*draw(2, 9)))


def padded(draw):
    first, second = Conv(*draw(3, 1, 1, 3), padding=(0, 0, 1, 1)), Conv(*draw(2, 3, 1, 3), padding=(0, 0, 1, 1))
    return sequential((1, 1, 6), (0, 1), first, Square(), second)


def padded_without_zero(draw):
    first, second = Conv(*draw(4, 1, 1, 3), padding=(0, 0, 2, 1)), Conv(*draw(2, 4, 1, 2))
    return sequential((1, 1, 6), (-2, -1), first, Square(), second)


def pooled(draw):
    first, pool = Conv(*draw(3, 1, 2, 2), padding=1), SumPool(2, stride=1, padding=(1, 0, 0, 1))
    return sequential((1, 2, 3), (-1, 0), first, Square(), pool, Conv(*draw(2, 3, 2, 2), stride=2))


def grouped(draw):
    first, second = Conv(*draw(8, 1, 1, 2), groups=2), Conv(*draw(2, 4, 1, 2), groups=2, dilation=2, padding=1)
    return sequential((2, 1, 3), (0, 1), first, Square(), second)


def reshaped(draw):
    layers = Conv(*draw(4, 1, 1, 2)), Reshape((2, 2, 3)), Square(), Reshape((3, 2, 2)), Conv(*draw(2, 3, 2, 1))
    return sequential((1, 1, 4), (-1, 1), *layers)


def residual(draw):
    nodes = (
        Node("a", Dense(*draw(6, 3)), ("input",)),
        Node("b", Square(), ("a",)),
        Node("c", Dense(*draw(3, 6)), ("b",)),
        Node("d", Add(), ("c", "input")),
        Node("e", Dense(*draw(5, 3)), ("d",)),
        Node("f", Square(), ("e",)),
        Node("g", Dense(*draw(3, 5)), ("f",)),
        Node("h", Add(), ("g", "c")),
    )
    return Network(InputSpec((3,), (-2, 1)), nodes)


SHAPES = [mlp, two_squares, padded, padded_without_zero, pooled, grouped, reshaped, residual]


def build(shape, seed, largest):
    rng = np.random.default_rng(seed)
    return shape(
        lambda *size: (rng.integers(-largest, largest + 1, size), rng.integers(-largest, largest + 1, size[0]))
    )


def mnist_sized():
    first, second = Conv(ternary(0, 5, 1, 5, 5), stride=2), Conv(ternary(1, 50, 5, 5, 5), stride=2)
    return sequential(
        (1, 28, 28), (0, 3), first, Square(), second, Square(), Reshape((800,)), Dense(ternary(2, 10, 800))
    )


@pytest.mark.parametrize("shape", SHAPES)
@settings(max_examples=8, deadline=None)
@given(seed=st.integers(0, 2**32), largest=st.sampled_from([1, 7, 2**20, 2**53]))
def test_no_input_leaves_the_bounds(shape, seed, largest):
    net = build(shape, seed, largest)
    assert_sound(net, every_input(net))


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("largest", [7, 2**53])
def test_quadratic_forms_tighten_each_of_those_shapes(shape, largest, monkeypatch):
    gain = gain_bits(build(shape, 0, largest))
    monkeypatch.setattr(tighten, "MAX_WORK", 0)
    without = build(shape, 0, largest)
    assert gain > gain_bits(without) + 0.05
    assert_sound(without, sample_inputs(without, 4))


@settings(max_examples=60, deadline=None)
@given(networks(max_side=2, max_channels=1, max_squares=3, weights=(1, 7, 2**53), ranges=((0, 1), (-2, 0), (3, 4))))
def test_no_input_leaves_the_bounds_of_any_tiny_graph(net):
    assert_sound(net, every_input(net))


@settings(max_examples=40, deadline=None)
@given(networks(max_side=5, weights=(1, 7, 2**53)))
def test_wide_inputs_stay_within_the_bounds_of_any_graph(net):
    assert_sound(net, np.concatenate([sample_inputs(net, 2), widest_input(net)]))


@pytest.mark.parametrize("factor", [0.0, 0.5, -1.0, math.nan, math.inf])
def test_a_wrong_proposal_proves_nothing_false(factor, monkeypatch):
    propose = relaxation.propose

    def spoiled(*arguments):
        proposal = propose(*arguments)
        return relaxation.Proposal(proposal.weights, proposal.diagonals * factor)

    monkeypatch.setattr(relaxation, "propose", spoiled)
    net = build(two_squares, 0, 7)
    assert_sound(net, every_input(net))


@pytest.mark.parametrize(("size", "span"), [(9, 8), (200, 40), (600, 500)])
def test_the_check_accepts_a_diagonal_only_above_the_top_eigenvalue(size, span):
    rng, windows, rows, taps = np.random.default_rng(0), 12, 5, span // 2
    starts = np.linspace(0, size - 1 - span, windows).astype(int)
    variables = np.array([[*(start + rng.permutation(span)[:taps]), size - 1] for start in starts])
    matrix, weights = rng.normal(size=(windows, rows, taps + 1)), rng.normal(size=(windows, rows))
    q = np.zeros((size, size))
    for read, b, c in zip(variables, matrix, weights, strict=True):
        q[np.ix_(read, read)] += b.T @ np.diag(c) @ b
    top = np.linalg.eigvalsh(q)[-1]
    terms = Terms(matrix, variables, size, np.abs(matrix).sum(axis=2))
    above, below = certify(terms, np.stack([weights] * 2, axis=2), np.outer(np.ones(size), [top * 1.001, top * 0.999]))
    assert size * top * 1.001 < above < size * top * 1.002
    assert below == math.inf


def test_a_form_of_many_tiles_is_bounded_closely():
    # Each of 299 pairs of neighbours adds (x - y)^2 + 2 (x + y)^2, which is largest where all are 5.
    conv, weights = Conv([[[[1, -1]]], [[[1, 1]]]]), np.repeat([[1, 2]], 299, axis=1)
    net = sequential((1, 1, 300), (-5, 5), conv, Square(), Reshape((598,)), Dense(weights))
    assert 200 * 299 <= net.proven_range.high < 210 * 299


def test_squares_that_cancel_are_seen_to():
    # (x + y)^2 + (x - y)^2 = 2 x^2 + 2 y^2, where intervals allow twice as much.
    net = sequential((2,), (-100, 100), Dense([[1, 1], [1, -1]]), Square(), Dense([[1, 1]]))
    assert net.intervals["dense2"].range == Range(0, 80_000)
    assert 40_000 <= net.proven_range.high < 41_000


def test_adjacent_linear_layers_are_composed():
    net = sequential((2,), (0, 9), Dense([[1, 1], [1, -1]], [5, 2]), Dense([[1, -1]], [1]))
    assert net.proven_range == Range(4, 22)


def test_what_floats_round_away_stays_in_the_bounds():
    # The composed weight is (2^53 - 1)^2 - 2^53 (2^53 - 2) = 1, and float64 makes it 0.
    net = sequential((1,), (0, 3), Dense([[2**53 - 1], [2**53]]), Dense([[2**53 - 1, 2 - 2**53]]))
    assert_sound(net, every_input(net))


@pytest.mark.parametrize("squares", [7, 8, 9, 10])
def test_values_beyond_floats_keep_their_intervals(squares):
    layers = Dense([[2**53, 1], [3, -(2**53)]]), Square(), Dense([[2**53, -(2**53)]]), Dense([[2**53]])
    net = sequential((2,), (0, 3), *[Square()] * squares, *layers)
    assert_sound(net, every_input(net))


def test_an_mnist_network_gains_two_bits_and_the_same_every_time():
    net = mnist_sized()
    assert gain_bits(net) > 2
    assert net.proven_range == mnist_sized().proven_range
    assert_sound(net, widest_input(net))


def test_a_layer_too_large_for_the_proof_keeps_its_intervals():
    net = sequential((1, 128, 128), (0, 3), Conv([[[[1, -1]]], [[[1, 1]]]]), Square(), Conv(np.ones((1, 2, 1, 1))))
    assert net.proven_range == net.intervals["conv2"].range


def test_evaluation_does_not_wait_for_the_tight_proof(monkeypatch):
    monkeypatch.setattr("fiw.network.tighten", None)
    net = build(mlp, 0, 7)
    assert net(every_input(net)).dtype == net.logit_dtype == np.int64
