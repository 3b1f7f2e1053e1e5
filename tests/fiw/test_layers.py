import numpy as np
import pytest
from networks import sequential, ternary

from fewbits_base.errors import FewbitsError, NetworkError
from fiw.graph import Node
from fiw.layers import Add, Conv, Dense, Reshape, Square, SumPool
from fiw.network import Network
from fiw.processing import InputSpec, OutputSpec


def test_padding_is_top_bottom_left_right():
    net = sequential((1, 1, 1), (0, 9), Conv([[[[1]]]], padding=(1, 0, 0, 2)))
    assert net([[[[7]]]]).reshape(2, 3).tolist() == [[0, 0, 0], [7, 0, 0]]


@pytest.mark.parametrize(
    ("layer", "message"),
    [
        (Conv(ternary(0, 2, 3, 1, 1)), r"conv1: it takes 3 channel\(s\)"),
        (Conv(ternary(0, 2, 2, 3, 3), dilation=2), "conv1: its window spans"),
        (Dense(ternary(0, 2, 32)), "dense1: .*flatten"),
        (SumPool(5), "sum_pool1: its window spans"),
        (SumPool(2, padding=10**6), "over the limit"),
        (Reshape((31,)), "reshape1: .*keep the number"),
    ],
)
def test_a_layer_that_does_not_fit_is_named(layer, message):
    with pytest.raises(NetworkError, match=message):
        sequential((2, 4, 4), (0, 3), layer)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: Dense([[0.5]]), "quantise it first"),
        (lambda: Dense([[np.nan]]), "NaN"),
        (lambda: Dense([[2**60]]), "fewer bits"),
        (lambda: Dense([[1], [1]], [1, 2, 3]), "each of 2 outputs"),
        (lambda: Conv(ternary(0, 3, 1, 1, 1), groups=2), "2 groups"),
        (lambda: Conv(ternary(0, 1, 1, 1, 1), stride=0), "stride"),
        (lambda: Node("sum", Add(), ("input",)), "takes 2 input"),
    ],
)
def test_a_malformed_layer_is_refused(build, message):
    with pytest.raises(FewbitsError, match=message):
        build()


@pytest.mark.parametrize(
    ("nodes", "output", "message"),
    [
        ([], OutputSpec(), "no layers"),
        ([Node("a", Square(), ("b",))], OutputSpec(), "not defined before"),
        ([Node("input", Square(), ("input",))], OutputSpec(), "is taken"),
        ([Node("a", Square(), ("input",))], OutputSpec(task="binary"), "one logit"),
        ([Node("a", Square(), ("input",))], OutputSpec(class_names=("x",)), "give 2"),
    ],
)
def test_a_malformed_graph_is_refused(nodes, output, message):
    with pytest.raises(NetworkError, match=message):
        Network(InputSpec((2,), (0, 3)), nodes, output)


def test_weights_cannot_change_under_a_proof():
    weight = np.ones((1, 1), dtype=np.int64)
    net = sequential((1,), (0, 3), Dense(weight))
    weight[0, 0] = 100
    assert net([[3]]).tolist() == [[3]]
    with pytest.raises(ValueError, match="read-only"):
        net.nodes[0].layer.weight[0, 0] = 100
