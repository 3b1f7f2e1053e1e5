from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from networks import networks, sample_inputs, sequential
from oracle import naive_logits, naive_values

from fewbits_base.errors import InputError
from fiw.analysis import analyze
from fiw.bounds import Range
from fiw.layers import Dense, Square


@pytest.fixture
def net():
    """(x + y)^2 + (x - y)^2, which reaches 100."""
    return sequential((2,), (-5, 5), Dense([[1, 1], [1, -1], [0, 0]]), Square(), Dense([[1, 1, 1]]))


def test_a_report_without_inputs_holds_only_proofs(net):
    report = analyze(net)
    assert [(layer.name, layer.kind, layer.shape, layer.interval, layer.zero_share) for layer in report.layers] == [
        ("input", "input", (2,), Range(-5, 5), None),
        ("dense1", "dense", (3,), Range(-10, 10), 1 / 3),
        ("square1", "square", (3,), Range(0, 100), None),
        ("dense2", "dense", (1,), Range(0, 200), 0),
    ]
    assert (report.interval_bits, report.proven_bits) == (9, 8)
    assert (report.found_bits, report.observed_bits, report.widest_input) == (None, None, None)


def test_the_search_reports_its_input(net):
    report = analyze(net, [[1, 2]], search=True)
    assert naive_logits(net, report.widest_input) == [[100]]
    assert (report.observed_bits, report.found_bits, report.proven_bits) == (5, 8, 8)


@settings(max_examples=25, deadline=None)
@given(networks(max_side=4, weights=(1, 7, 2**53)))
def test_observed_is_exact_and_the_ranges_nest(net):
    x = sample_inputs(net, 3)
    runs = [naive_values(net, one) for one in x]
    report = analyze(net, x, search=True)
    for layer in report.layers:
        values = np.stack([run[layer.name] for run in runs])
        assert layer.observed == Range(values.min(), values.max())
        for inner, outer in pairwise([layer.observed, layer.found, layer.proven, layer.interval]):
            assert outer.low <= inner.low <= inner.high <= outer.high
    (logits,) = naive_logits(net, report.widest_input)
    assert Range(min(logits), max(logits)).bits == report.found_bits
    assert report.layers[-1].proven == net.proven_range


def test_observed_covers_every_chunk_of_a_batch():
    net = sequential((2**15,), (0, 99), Dense(np.eye(1, 2**15, dtype=int)))
    x = np.full((20, 2**15), 50)
    x[0, 0], x[-1, 0] = 7, 93
    assert analyze(net, x).layers[-1].observed == Range(7, 93)


def test_an_empty_batch_observes_nothing(net):
    report = analyze(net, np.zeros((0, 2), dtype=int), search=True)
    assert (report.observed_bits, report.found_bits) == (None, 8)


def test_bad_arguments_are_refused(net):
    with pytest.raises(InputError, match="takes an integer network, not a str"):
        analyze("model.fbn")
    with pytest.raises(InputError, match="outside the input range"):
        analyze(net, [[6, 0]])
