"""Which table an accumulator gets, how many calls that takes, and the refusals, whose remedies must work."""

import re

import numpy as np
import pytest
from networks import sequential

from fiw.layers import Conv, Dense, MaxPool, Square, Staircase
from fiw.tables import max_span, obstacles, tables


def lone(extent, thresholds, values=1):
    return sequential((values,), (0, extent - 1), Staircase(thresholds))


@pytest.mark.parametrize(
    ("extent", "span", "kind", "degree"),
    [
        (16, 14, "plain", 32),
        (256, 200, "plain", 256),
        (2048, 2000, "plain", 2048),
        (3900, 176, "gated", 256),
        (8000, 98, "gated", 256),
        (16000, 354, "gated", 512),
        (32000, 198, "gated", 512),
        (32000, 866, "gated", 1024),
        (32700, 866, "digits", 2048),  # the gate's edges push the period to 16 bits
        (65000, 710, "gated", 1024),
        (65000, 711, "digits", 2048),
        (2**22, 2**21, "digits", 2048),
        (2**22 + 1, 2**21, None, 0),
    ],
)
def test_the_cheapest_table_is_chosen(extent, span, kind, degree):
    (table,) = tables(lone(extent, [1, 1 + span]))
    assert (table.kind, table.degree) == (kind, degree)


@pytest.mark.parametrize(
    ("extent", "values", "calls", "fill"),
    [(256, 2**15, 1, 1), (256, 2**15 + 1, 2, 0.5), (2**14, 2**15, 2, 1), (2**14, 2**12, 1, 0.25), (2**20, 2**14, 3, 1)],
)
def test_calls_follow_the_number_of_values(extent, values, calls, fill):
    (table,) = tables(lone(extent, [5], values))
    assert (table.calls, table.fill) == (calls, pytest.approx(fill, abs=1e-3))


def test_thresholds_that_can_share_a_high_digit_take_slots_each():
    calls = [tables(lone(2**18, [1, 1 + gap, 2**17], 2**13))[0].calls for gap in (128, 64, 32)]
    assert calls == [3, 3, 6]


def test_a_factor_common_to_a_logits_weights_adds_no_error():
    def net(*weights):
        return sequential((2,), (0, 255), Staircase(range(1, 16)), Dense([weights]))

    assert (list(obstacles(net(2**20, 2**21))), list(obstacles(net(2**20, 1)))) == ([], ["dense1"])


def test_a_gate_needs_a_whole_number_of_integers_for_each_edge():
    spans = {(11, 128): 48, (12, 256): 176, (13, 256): 98, (14, 512): 354, (15, 512): 198, (15, 1024): 866}
    assert {each: max_span(*each) for each in spans} == spans


def test_a_max_pool_on_wide_values_is_told_to_move():
    pool, activation = MaxPool(2), Staircase(np.arange(1, 2**10))
    assert "behind a quantised activation of 10 bits" in obstacles(sequential((1, 2, 2), (0, 9999), pool))["max_pool1"]
    assert tables(sequential((1, 2, 2), (0, 2000), activation, pool))[1].kind == "plain"


def test_a_max_pool_takes_a_call_for_each_halving():
    assert [table.calls for table in tables(sequential((2, 8, 8), (0, 15), MaxPool(8)))] == [6]


def test_a_network_of_squares_has_no_table():
    net = sequential((2,), (0, 3), Dense([[1, -1]]), Square())
    assert (tables(net), obstacles(net)) == ([], {})


def test_the_error_follows_the_length_of_the_weights_and_the_height_before_them():
    net = sequential((2,), (0, 499), Staircase(range(1, 31)), Dense([[3, -4]]), Staircase([0]))
    assert [table.error for table in tables(net)] == [0, pytest.approx(20 * 5 * 2 * 2**-19.5)]


def bits_to_drop(net):
    ((_, cause),) = obstacles(net).items()
    return int(re.search(r"(\d+) bit\(s\)", cause)[1])


def eight_bit_block(activation_bits):
    weight = np.random.default_rng(0).integers(-31, 32, (1, 64, 3, 3))
    return sequential((64, 3, 3), (0, 999), Staircase(range(1, 2**activation_bits)), Conv(weight), Staircase([0]))


@pytest.mark.parametrize(
    ("make", "bits"),
    [
        (lambda bits: sequential((1,), (0, 255), Dense([[2**bits]]), Staircase([9])), 17),
        (eight_bit_block, 8),
        (lambda bits: sequential((1,), (0, 99), Staircase(range(1, 16)), Dense([[2**bits]]), Staircase([9])), 22),
        (lambda bits: sequential((2,), (0, 255), Staircase(range(1, 16)), Dense([[2**bits, 1]])), 15),
    ],
)
def test_the_remedy_works_and_asks_for_no_more_than_it_must(make, bits):
    drop = bits_to_drop(make(bits))
    assert not obstacles(make(bits - drop))
    assert obstacles(make(bits - drop + 1))


def test_every_layer_in_the_way_is_named():
    net = sequential((1,), (0, 2**30), Staircase([5], [0, 2**30]), Staircase([7]), Staircase([1]))
    assert list(found := obstacles(net)) == ["staircase1", "staircase2"]
    assert found["staircase1"].startswith("its accumulator has 31 bits")
