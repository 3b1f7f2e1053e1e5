"""Changes to one staircase or max pool that save table calls. Each is worked out by choosing its table again."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal

from fiw.accumulators import Accumulator
from fiw.tables import MAX_GATED_BITS, MAX_PLAIN_BITS, Table, cheapest_table, gated_span, max_gated_extent, max_span


@dataclass(frozen=True)
class Saving:
    """The layer `name` takes `calls` fewer once it keeps to the limits that are set. A stride replaces a max pool."""

    name: str
    change: Literal["gate", "plain", "channels", "stride"]
    calls: int
    max_extent: int | None = None  # how many integers a channel's accumulator can be
    max_span: int | None = None
    max_channels: int | None = None


def savings(table: Table) -> list[Saving]:
    """The changes that each save calls on their own. They do not add up."""
    if table.accumulator.kind == "max_pool":
        return [Saving(table.accumulator.name, "stride", table.calls)] if table.calls else []
    found = (replace(saving, calls=table.calls - _calls_after(table.accumulator, saving)) for saving in _limits(table))
    return [saving for saving in found if saving.calls > 0]


def channel_room(table: Table) -> int:
    """How many channels of its present size a staircase's calls could take."""
    return table.room // _values_per_channel(table.accumulator)


def _limits(table: Table) -> Iterator[Saving]:
    accumulator, name = table.accumulator, table.accumulator.name
    if table.kind == "digits" and (span := gated_span(accumulator)) >= 0:
        yield Saving(name, "gate", 0, max_span=span)
    elif table.kind == "digits":
        yield Saving(name, "gate", 0, max_gated_extent(MAX_GATED_BITS), max_span(MAX_GATED_BITS))
    if table.kind == "gated":
        yield Saving(name, "plain", 0, max_extent=2**MAX_PLAIN_BITS)
    channels = (table.room - table.values_per_pass) // _values_per_channel(accumulator)
    if channels > 0 and sum(accumulator.rounds) < table.room:
        yield Saving(name, "channels", 0, max_channels=channels)


def _calls_after(accumulator: Accumulator, saving: Saving) -> int:
    extent = accumulator.extent if saving.max_extent is None else saving.max_extent
    span = accumulator.span if saving.max_span is None else saving.max_span
    kept = accumulator.channels[: saving.max_channels]
    channels = tuple(each._replace(extent=min(each.extent, extent), span=min(each.span, span)) for each in kept)
    rounds = (len(channels) * _values_per_channel(accumulator),)
    return cheapest_table(replace(accumulator, rounds=rounds, channels=channels)).calls


def _values_per_channel(accumulator: Accumulator) -> int:
    return accumulator.rounds[0] // len(accumulator.channels)
