"""What a report says of a network with staircases or max pools."""

from collections.abc import Sequence

from fewbits.report.wording import Advice, counted
from fiw.analysis import Report
from fiw.savings import Saving, channel_room, savings
from fiw.tables import Table

_WORTH_WIDENING = 1.25  # times the channels that a staircase has

_HEADLINES = {
    "gate": "Gated tables in place of digits",
    "plain": "Plain tables in place of gated ones",
    "channels": "Fewer channels",
    "stride": "Strides in place of max pools",
}
_REMEDIES = {
    "gate": "A span shrinks with fewer bits before the staircase, or with a larger gain in its BatchNorm.",
    "plain": "Each bit off the weights or the activations before a staircase about halves its range.",
    "channels": "The channels past that number leave their last call partly empty.",
    "stride": "A strided convolution takes no call. Nor does a sum pool, but it widens the next accumulator.",
}


def table_name(table: Table) -> str:
    return "none" if table.kind is None else f"{table.kind}, degree {table.degree}"


def overall_fill(widths: Report) -> float:
    """The share of all calls' slots that hold a value."""
    return sum(table.fill * table.calls for table in widths.tables) / max(widths.table_calls, 1)


def table_facts(widths: Report) -> list[tuple[str, str]]:
    widest = max((table.accumulator for table in widths.tables), key=lambda each: each.extent)
    longest = max((table.accumulator for table in widths.tables), key=lambda each: each.span)
    return [
        ("Table calls", f"{widths.table_calls:,} for one input, {overall_fill(widths):.0%} full, by each layer alone"),
        ("Widest accumulator", f"{counted(widest.bits, 'bit')}, in {widest.name}"),
        ("Widest span", f"{longest.span:,}, in {longest.name}"),
    ]


def table_advice(widths: Report) -> list[Advice]:
    """What must change, then what saves the most calls, and then what the calls have room for."""
    advice = [
        Advice(f"{name} cannot be made exact.", f"{cause[0].upper()}{cause[1:]}.")
        for name, cause in widths.obstacles.items()
    ]
    found = [saving for table in widths.tables for saving in savings(table)]
    by_change = [alike for change in _HEADLINES if (alike := [each for each in found if each.change == change])]
    for alike in sorted(by_change, key=_calls, reverse=True):
        change, total = alike[0].change, counted(widths.table_calls, "call")
        headline = f"{_HEADLINES[change]} would save {_calls(alike):,} of the {total}."
        advice.append(Advice(headline, f"{_grouped([(each.name, _step(each)) for each in alike])} {_REMEDIES[change]}"))
    return advice + _room(widths.tables)


def _calls(alike: Sequence[Saving]) -> int:
    return sum(saving.calls for saving in alike)


def _step(saving: Saving) -> str:
    limits = {
        "a range of at most {:,} integers": saving.max_extent,
        "a span of at most {:,}": saving.max_span,
        "a cut to {:,} channel(s)": saving.max_channels,
    }
    wanted = " and ".join(text.format(limit) for text, limit in limits.items() if limit is not None)
    return f"{wanted or 'a stride'} saves {counted(saving.calls, 'call')}"


def _room(tables: Sequence[Table]) -> list[Advice]:
    staircases = [table for table in tables if table.accumulator.kind == "staircase" and table.calls]
    steps = [
        (table.accumulator.name, f"{room:,} would fit in place of {channels:,}")
        for table in staircases
        if (room := channel_room(table)) >= _WORTH_WIDENING * (channels := len(table.accumulator.channels))
    ]
    caution = "Later layers may pay for it: their accumulators widen, and a max pool gets more values."
    headline = f"The calls of {counted(len(steps), 'staircase')} have room for more channels."
    return [Advice(headline, f"{_grouped(steps)} {caution}")] if steps else []


def _grouped(steps: Sequence[tuple[str, str]]) -> str:
    """A sentence for each distinct text, with the layers that share it.

    >>> _grouped([("a", "x holds"), ("b", "y holds"), ("c", "x holds")])
    'a, c: x holds, in each. b: y holds.'
    """
    names: dict[str, list[str]] = {}
    for name, text in steps:
        names.setdefault(text, []).append(name)
    return " ".join(
        f"{', '.join(layers)}: {text}{', in each' if layers[1:] else ''}." for text, layers in names.items()
    )
