"""Which layers the final width comes from.

Take a layer's magnitude to be log2 of the largest absolute value that the proof allows it. A square doubles the
magnitude, and any other layer adds to it. So the logits' magnitude is a sum over the layers: what each adds, doubled
for every square after it. Where two branches meet, the wider one sets the width, and the sum follows that one. A
staircase starts afresh: its levels set its magnitude, and the layers before it add nothing.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import assert_never

from fiw.bounds import Range
from fiw.graph import INPUT, Node
from fiw.layers import Add, Concat, KnownLayer, Linear, MaxPool, Reshape, Square, Staircase


@dataclass(frozen=True)
class WidthCost:
    """A layer's part in the final width."""

    added_bits: float  # to its input's magnitude; for a square, beyond the doubling
    leverage: int  # the bits of final width that one bit here becomes

    @property
    def bits(self) -> float:
        return self.added_bits * self.leverage


def width_costs(nodes: Sequence[Node], ranges: Mapping[str, Range]) -> dict[str, WidthCost]:
    """The cost of the input and of each layer on the widest path to the logits, by name.

    >>> from fiw.graph import chain
    >>> from fiw.layers import Dense
    >>> ranges = {"input": Range(0, 4), "dense1": Range(-8, 0), "square1": Range(0, 64)}
    >>> {name: cost.bits for name, cost in width_costs(chain([Dense([[-2]]), Square()]), ranges).items()}
    {'square1': 0.0, 'dense1': 2.0, 'input': 4.0}
    """
    magnitudes = {name: math.log2(max(-each.low, each.high, 1)) for name, each in ranges.items()}
    costs, name, leverage = {}, nodes[-1].name, 1
    for node in reversed(nodes):
        if node.name == name:
            name, power = max(node.inputs, key=magnitudes.__getitem__), _degree(node.layer)
            added_bits = magnitudes[node.name] - power * magnitudes[name]
            costs[node.name] = WidthCost(round(added_bits, 9) + 0.0, leverage)  # no -0.0, and no dust from log2
            if not (leverage := leverage * power):
                return costs
    return costs | {INPUT: WidthCost(magnitudes[INPUT], leverage)}


def _degree(layer: KnownLayer) -> int:
    """The factor by which a layer multiplies its input's magnitude."""
    match layer:
        case Square():
            return 2
        case Staircase():
            return 0
        case Linear() | MaxPool() | Concat() | Add() | Reshape():
            return 1
        case _:
            assert_never(layer)
