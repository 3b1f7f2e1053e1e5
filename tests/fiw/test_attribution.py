import math
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from networks import networks, sequential

from fiw.analysis import analyze
from fiw.graph import Node
from fiw.histogram import Histogram
from fiw.layers import Add, Dense, Square


def costs(report):
    return {layer.name: layer.cost and layer.cost.bits for layer in report.layers}


def test_each_square_doubles_what_came_before():
    net = sequential((1,), (0, 2), Dense([[8]]), Square(), Dense([[4]]), Square(), Dense([[1024]]))
    report = analyze(net)
    assert costs(report) == {"input": 4, "dense1": 12, "square1": 0, "dense2": 4, "square2": 0, "dense3": 10}
    assert (report.costliest.name, report.costliest.cost.leverage) == ("dense1", 4)


def test_halving_a_layer_saves_its_leverage():
    def net(weight):
        return sequential((2,), (0, 3), Dense([[weight, -weight]]), Square(), Dense([[3]]), Square())

    wide = analyze(net(64))
    assert wide.proven_bits - analyze(net(32)).proven_bits == wide.costliest.cost.leverage == 4


def test_the_narrower_branch_of_an_add_costs_nothing():
    nodes = Node("narrow", Dense([[4]]), ["input"]), Node("wide", Dense([[12]]), ["input"])
    net = replace(sequential((1,), (0, 1), Square()), nodes=(*nodes, Node("sum", Add(), ["narrow", "wide"])))
    expected = {"input": 0, "narrow": None, "wide": math.log2(12), "sum": math.log2(16 / 12)}
    assert costs(analyze(net)) == pytest.approx(expected)


@settings(max_examples=40)
@given(networks(max_side=4))
def test_the_costs_add_up_to_the_proven_width(net):
    report = analyze(net)
    total = sum(filter(None, costs(report).values()))
    assert total + 1 - 1e-6 <= report.proven_bits <= total + 2 + 1e-6


@given(st.integers(0, 53).flatmap(lambda bits: st.lists(st.integers(-(2**bits), 2**bits), min_size=1, max_size=30)))
def test_a_histogram_counts_each_weight_once(weights):
    found = Histogram.of(np.array(weights))
    assert found.counts == tuple(sum(span.low <= weight <= span.high for weight in weights) for span in found.bins)
    assert sum(found.counts) == len(weights)
    assert (found.range.low, found.range.high) == (min(weights), max(weights))
    assert len(found.bins) <= 33
    assert max(map(abs, weights)) > 16 or all(span.low == span.high for span in found.bins)
