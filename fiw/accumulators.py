"""What a staircase or a max pool has to tell apart. In a network that has them, these are the widths that matter."""

import math
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, assert_never

import numpy as np

from fiw.bounds import Intervals, Range
from fiw.graph import Node
from fiw.layers import Add, Concat, Linear, MaxPool, Reshape, Square, Staircase
from fiw.network import Network


class Channel(NamedTuple):
    """One channel of an accumulator. Only the thresholds that it can cross, and that change the output, count."""

    extent: int  # how many integers it can be
    span: int  # from its first threshold to its last
    gap: int | None  # the least distance between two thresholds


@dataclass(frozen=True)
class Accumulator:
    """The integers that go into one staircase or max pool.

    A max pool counts as the comparisons max(a, b) = b + relu(a - b) that it takes, with a - b as their accumulator.
    """

    name: str
    kind: Literal["staircase", "max_pool"]
    rounds: tuple[int, ...]  # how many values are looked up; a pool halves its windows round after round
    proven: Range  # over all channels
    height: int  # the most that lies between a channel's least output and its greatest
    channels: tuple[Channel, ...] = field(repr=False)

    @property
    def extent(self) -> int:
        """The largest extent of a channel."""
        return max(channel.extent for channel in self.channels)

    @property
    def bits(self) -> int:
        """The bits that tell that many integers apart."""
        return (self.extent - 1).bit_length()

    @property
    def span(self) -> int:
        """The largest span of a channel."""
        return max(channel.span for channel in self.channels)


def table_nodes(net: Network) -> list[str]:
    """The names of the staircases and max pools. It takes no proof."""
    return [node.name for node in net.nodes if isinstance(node.layer, Staircase | MaxPool)]


def accumulators(net: Network) -> list[Accumulator]:
    """The accumulator of every staircase and max pool, in the network's order, by the proof.

    >>> from fiw.graph import chain
    >>> from fiw.layers import Dense
    >>> from fiw.processing import InputSpec
    >>> net = Network(InputSpec((2,), (0, 15)), chain([Dense([[7, -7]]), Staircase([-500, 0, 20, 30])]))
    >>> (found,) = accumulators(net)
    >>> found.proven, found.bits, found.span, found.height
    (Range(low=-105, high=105), 8, 30, 3)
    """
    return [found for node in net.nodes if (found := _accumulator(node, net)) is not None]


def _accumulator(node: Node, net: Network) -> Accumulator | None:
    match node.layer:
        case Staircase():
            return _of_staircase(
                node.name, node.layer, net.tight_intervals[node.inputs[0]], net.tight_intervals[node.name]
            )
        case MaxPool():
            outputs = math.prod(net.shapes[node.name])
            return _of_max_pool(node.name, node.layer, net.tight_intervals[node.inputs[0]], outputs)
        case Linear() | Concat() | Square() | Add() | Reshape():
            return None
        case _:
            assert_never(node.layer)


def _of_staircase(name: str, layer: Staircase, x: Intervals, y: Intervals) -> Accumulator:
    channels = []
    for index, each in enumerate(_by_channel(x)):
        thresholds, levels = (rows[index % len(rows)] for rows in (layer.thresholds, layer.levels))
        distinct, first = np.unique(thresholds, return_index=True)
        crossed = [at for at in distinct[np.diff(levels[[*first, -1]]) != 0].tolist() if each.low < at <= each.high]
        gaps = np.diff(crossed).tolist()
        channels.append(Channel(each.high - each.low + 1, sum(gaps), min(gaps, default=None)))
    height = max(each.high - each.low for each in _by_channel(y))
    return Accumulator(name, "staircase", (x.low.size,), x.range, height, tuple(channels))


def _of_max_pool(name: str, layer: MaxPool, x: Intervals, outputs: int) -> Accumulator:
    height = max(each.high - each.low for each in _by_channel(x))
    rounds, left = [], math.prod(layer.kernel)
    while left > 1:
        rounds.append(left // 2 * outputs)
        left -= left // 2
    channel = Channel(extent=2 * height + 1, span=max(height - 1, 0), gap=1)
    return Accumulator(name, "max_pool", tuple(rounds), Range(-height, height), height, (channel,))


def _by_channel(x: Intervals) -> list[Range]:
    rows = (ends.reshape(len(ends), -1) for ends in (x.low, x.high))
    return [Range(low.min(), high.max()) for low, high in zip(*rows, strict=True)]
