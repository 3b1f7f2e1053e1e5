"""Concatenations and shortcuts decrypt exactly."""

import pytest
from hypothesis import given, settings
from networks import deep_networks, sample_inputs, ternary
from oracle import naive_logits
from runs import GOALS, logits_of

from bfv_runtime.compiler.compile import compile
from bfv_runtime.compiler.methods import METHODS
from fiw.graph import INPUT, Node
from fiw.layers import Add, Concat, Conv, Dense, Reshape, Shortcut, Square
from fiw.network import Network
from fiw.processing import InputSpec


def block(activation, side=4):
    """A residual block that halves the image, joined with its own shortcut twice and with a branch that is constant."""
    half = (side + 1) // 2
    nodes = (
        Node("conv", Conv(ternary(0, 4, 2, 3, 3), [1, 0, -1, 2], (2, 2), (1, 1, 1, 1)), (INPUT,)),
        Node("activation", activation, ("conv",)),
        Node("shortcut", Shortcut((2, 2), (1, 1)), (INPUT,)),
        Node("sum", Add(), ("activation", "shortcut")),
        Node("constant", Conv(0 * ternary(0, 1, 4, 1, 1), [3]), ("sum",)),
        Node("joined", Concat(), ("shortcut", "sum", "constant", "shortcut")),
        Node("flat", Reshape((13 * half**2,)), ("joined",)),
        Node("head", Dense(ternary(1, 3, 13 * half**2), [0, 1, 2]), ("flat",)),
    )
    return Network(InputSpec((2, side, side), (-2, 3)), nodes)


def assert_exact(net, backend, **options):
    x = sample_inputs(net, 2)
    assert logits_of(compile(net, **options), x, backend) == naive_logits(net, x)


@pytest.mark.parametrize("goal", GOALS)
@settings(max_examples=25)
@given(net=deep_networks(max_side=4, weights=(1, 7), tables=False))
def test_random_networks_with_concatenations_and_shortcuts(goal, net):
    assert_exact(net, "clear", goal=goal)


@pytest.mark.parametrize("goal", GOALS)
def test_a_block_under_encryption(goal):
    assert_exact(block(Square()), "native", goal=goal)


@pytest.mark.parametrize("method", METHODS)
def test_a_block_by_every_method(method):
    assert_exact(block(Reshape((4, 3, 3)) if method == "coefficient" else Square(), side=5), "clear", method=method)


def test_a_concatenation_too_large_to_be_sampled():
    nodes = Node("square", Square(), (INPUT,)), Node("joined", Concat(), (INPUT, "square"))
    assert_exact(Network(InputSpec((2**13 + 1,), (0, 3)), nodes), "clear")


@pytest.mark.parametrize("method", METHODS)
def test_every_method_takes_an_input_with_edges(method):
    spec = InputSpec((1, 4, 4), (0, 1), edges=[[-9, 0.1, 9]])
    assert_exact(Network(spec, [Node("conv", Conv(ternary(0, 2, 1, 3, 3)), (INPUT,))]), "clear", method=method)
