"""A change that is said to save table calls saves them when it is made, and a smaller change does not."""

import pytest
from networks import sequential

from fiw.layers import MaxPool, Staircase
from fiw.savings import channel_room, savings
from fiw.tables import tables


def table(max_extent, max_span, max_channels):
    """Of one staircase on channels of 1,000 values."""
    thresholds = [1, min(1 + max_span, max_extent - 1)]
    return tables(sequential((max_channels, 10, 100), (0, max_extent - 1), Staircase(thresholds)))[0]


@pytest.mark.parametrize(
    ("layer", "changes"),
    [
        ({"max_extent": 30_000, "max_span": 5000, "max_channels": 3}, ["gate"]),
        ({"max_extent": 2**20, "max_span": 5000, "max_channels": 17}, ["gate", "channels"]),
        ({"max_extent": 5000, "max_span": 100, "max_channels": 20}, ["plain", "channels"]),
        ({"max_extent": 5000, "max_span": 100, "max_channels": 16}, []),
        ({"max_extent": 200, "max_span": 100, "max_channels": 33}, ["channels"]),
    ],
)
def test_each_saving_is_true_and_its_limits_are_the_widest(layer, changes):
    before = table(**layer)
    assert [saving.change for saving in savings(before)] == changes
    for saving in savings(before):
        limits = {name: limit for name in layer if (limit := getattr(saving, name)) is not None}
        assert table(**layer | limits).calls == before.calls - saving.calls
        for name, limit in limits.items():
            assert table(**layer | limits | {name: limit + 1}).calls > before.calls - saving.calls


@pytest.mark.parametrize(("extent", "span"), [(200, 100), (5000, 100), (2**20, 5000)])
def test_the_room_for_channels_is_all_that_the_calls_hold(extent, span):
    room = channel_room(before := table(extent, span, 5))
    assert table(extent, span, room).calls == before.calls < table(extent, span, room + 1).calls


def test_a_stride_saves_all_calls_of_a_max_pool():
    (pool,) = tables(sequential((1, 4, 4), (0, 15), MaxPool(4)))
    assert [(saving.change, saving.calls) for saving in savings(pool)] == [("stride", 4)]
