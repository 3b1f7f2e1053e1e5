"""Staircases, max pools, concatenations and shortcuts, against plain loops."""

import math
from itertools import product
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from networks import deep_networks, sample_inputs, sequential, staircases, ternary
from oracle import naive_logits, naive_values

from fewbits_base.errors import FileError, NetworkError
from fewbits_base.files import read_format
from fiw.accumulators import accumulators
from fiw.analysis import analyze
from fiw.bounds import Range
from fiw.format_v1 import V1
from fiw.gradients import FloatNetwork
from fiw.graph import Node
from fiw.layers import Add, Concat, Conv, Dense, MaxPool, Reshape, Shortcut, Square, Staircase
from fiw.network import Network, load
from fiw.processing import InputSpec
from fiw.search import widest_input

VERSION_2 = Path(__file__).parents[1] / "data" / "network-v2.fbn"


def every_new_layer():
    """The network that network-v2.fbn holds."""
    nodes = (
        Node("conv", Conv(ternary(0, 3, 2, 3, 3), [1, 0, -2], (2, 2), 1), ("input",)),
        Node("shortcut", Shortcut((2, 2), (0, 1)), ("input",)),
        Node("add", Add(), ("conv", "shortcut")),
        Node(
            "stairs",
            Staircase([[-3, 0, 4], [1, 1, 2**40], [0, 1, 2]], [[0, 1, 2, 3], [1, 0, -1, -2], [5] * 4]),
            ("add",),
        ),
        Node("concat", Concat(), ("stairs", "shortcut")),
        Node("pool", MaxPool((2, 2), (1, 2), (1, 0, 0, 1)), ("concat",)),
    )
    return Network(InputSpec((2, 4, 5), (-4, 3), edges=[[-9, -3.5, -2, -1, 0, 0, 1.5, 3, 9]]), nodes)


@settings(max_examples=200)
@given(deep_networks())
def test_evaluation_equals_naive_loops_and_stays_within_the_proof(net):
    x = sample_inputs(net, 4)
    assert net(x).tolist() == naive_logits(net, x)
    for values in (naive_values(net, each) for each in x):
        for name, proven in net.tight_intervals.items():
            assert ((proven.low <= values[name]) & (values[name] <= proven.high)).all(), name


@given(staircases(channels=2, reach=6), st.integers(-8, 7), st.integers(1, 8))
def test_the_bounds_of_a_staircase_are_reached(layer, low, length):
    net = sequential((2,), (low, low + length), layer)
    outputs = np.array(naive_logits(net, [[value] * 2 for value in range(low, low + length + 1)]))
    proven = net.intervals["staircase1"]
    assert (proven.low.tolist(), proven.high.tolist()) == (outputs.min(axis=0).tolist(), outputs.max(axis=0).tolist())


def test_values_of_any_width_are_compared_exactly():
    weight = np.array([[[[2**53]]], [[[-(2**53)]]]])
    wide = [Conv(weight, [1, 0]), Square(), Conv(np.array([[[[1]], [[-1]]]]))]  # 2^54 x + 1, from 113-bit squares
    for last in (MaxPool((1, 2)), Staircase([2**54 + 1, 2**54 + 2, 2**60])):
        net, x = sequential((1, 1, 2), (-9, 99), *wide, last), [[[[1, -9]]], [[[63, 64]]]]
        assert net(x).tolist() == naive_logits(net, x)


def test_a_staircase_stops_the_growth_of_the_width():
    block = [Dense([[7, -7], [7, 7]]), Square(), Staircase([1, 50, 900])]
    report = analyze(sequential((2,), (0, 3), *block * 30, Dense([[4, 4]])))
    assert report.layers[-1].proven == Range(0, 4 * 2 + 4 * 3)  # 21^2 reaches two thresholds, and 42^2 three
    assert [layer.name for layer in report.layers if layer.cost] == ["staircase30", "dense31"]
    assert sum(layer.cost.bits for layer in report.layers if layer.cost) == pytest.approx(math.log2(20))


@settings(max_examples=25)
@given(deep_networks(max_side=4))
def test_the_search_gives_a_valid_input_within_the_proof(net):
    report = analyze(net, sample_inputs(net, 2), search=True)
    assert report.observed_bits <= report.found_bits <= report.proven_bits


def test_the_search_climbs_through_rising_and_falling_staircases_and_pools():
    weight = np.random.default_rng(0).choice([-1, 1], (1, 1, 1, 24))
    stairs = Staircase([np.arange(-70, 71, 5)] * 2, [np.arange(30), -np.arange(30)])
    layers = Conv(np.concatenate([weight, -weight])), stairs, MaxPool(1), Reshape((2,)), Dense([[1, 1]])
    net = sequential((1, 1, 24), (-3, 3), *layers)
    assert abs(net(widest_input(net))).max() == 29 > abs(net(sample_inputs(net, 200))).max()


def test_gradients_go_to_the_greatest_value_and_to_the_right_branch():
    nodes = (
        Node("negated", Conv([[[[-1]]]]), ("input",)),
        Node("both", Concat(), ("input", "negated")),
        Node("pool", MaxPool((1, 3), padding=(0, 0, 0, 1), stride=3), ("both",)),
    )
    floats = FloatNetwork(Network(InputSpec((1, 1, 3), (-9, 9)), nodes))
    gradient = floats.gradient(np.array([[[[2.0, 7.0, 1.0]]]] * 2), np.eye(2))
    assert np.sign(gradient).reshape(2, 3).tolist() == [[0, 1, 0], [0, 0, -1]]


@given(staircases(channels=3, reach=20))
def test_an_accumulator_is_what_every_input_shows(layer):
    net = sequential((2,), (-2, 2), Dense([[1, 5], [-1, 1], [0, 0]], [0, 9, 3]), layer)
    runs = [naive_values(net, x) for x in product(range(-2, 3), repeat=2)]
    steps = [dict(sorted((run["dense1"][c], run["staircase1"][c]) for run in runs)) for c in range(3)]
    crossed = [[x for x in each if each.get(x - 1, each[x]) != each[x]] for each in steps]
    (found,) = accumulators(net)
    assert (found.rounds, found.proven, found.extent, found.bits) == ((3,), Range(-12, 13), 25, 5)
    assert [each.span for each in found.channels] == [each[-1] - each[0] if each else 0 for each in crossed]
    assert [each.gap for each in found.channels] == [min(np.diff(each), default=None) for each in crossed]
    assert found.height == max(max(each.values()) - min(each.values()) for each in steps)


def test_a_max_pool_counts_as_its_comparisons():
    (found,) = accumulators(sequential((4, 6, 6), (0, 15), MaxPool(3)))
    assert (found.rounds, found.proven, found.bits) == ((4 * 16, 2 * 16, 16, 16), Range(-15, 15), 5)


@settings(max_examples=40)
@given(deep_networks())
def test_a_saved_network_computes_the_same_and_takes_the_oldest_version(tmp_path_factory, net):
    net.save(path := tmp_path_factory.getbasetemp() / "deep.fbn")
    x, is_old = sample_inputs(net, 2), all(node.layer.kind in V1.layer_types for node in net.nodes)
    assert load(path)(x).tolist() == naive_logits(net, x)
    assert read_format(path).version == (1 if is_old else 2)


def test_version_2_opens_whole():
    net, x = every_new_layer(), sample_inputs(every_new_layer(), 6)
    assert load(VERSION_2)(x).tolist() == naive_logits(net, x)
    assert load(VERSION_2).input == net.input
    assert net.to_bytes() == VERSION_2.read_bytes()


def test_version_1_holds_no_new_layer():
    net = every_new_layer()
    with pytest.raises(FileError, match="no place for a Shortcut"):
        V1.encode(InputSpec((2, 4, 5), (-4, 3)), net.nodes, net.output, net.notes)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Staircase([[0, 1], [3, 2]]), "channel 1 fall"),
        (lambda: Staircase([0, 1], [0, 1]), "one level more"),
        (lambda: Staircase([[0], [1]], [[0, 1]] * 3), "one level more"),
        (lambda: Staircase([]), "give 1 to 65,536"),
        (lambda: Staircase([2**61]), "larger than 2"),
        (lambda: sequential((3,), (0, 1), Staircase([[0], [1]])), "staircase1: it has 2 channels"),
        (lambda: MaxPool(2, padding=2), "leaves a window"),
        (lambda: sequential((3,), (0, 1), Shortcut()), "reshape the tensor first"),
        (lambda: sequential((3,), (0, 1), Concat()), "takes 2 to 1024 input"),
        (lambda: Concat().output_shape((1, 2, 2), (1, 2, 3)), "first axis only"),
    ],
)
def test_a_malformed_layer_is_refused(make, message):
    with pytest.raises(NetworkError, match=message):
        make()
