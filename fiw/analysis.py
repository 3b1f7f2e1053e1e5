"""The widths: what each layer is proven to stay within, what a search reaches, and what given inputs reach."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fewbits_base.arrays import Shape
from fewbits_base.errors import InputError
from fiw import wide
from fiw.attribution import WidthCost, width_costs
from fiw.bounds import Range
from fiw.evaluate import activations
from fiw.graph import INPUT
from fiw.histogram import Histogram
from fiw.layers import Conv, Dense
from fiw.network import Network
from fiw.real.network import exact_only
from fiw.search import widest_input
from fiw.tables import Table, obstacles, tables


@dataclass(frozen=True)
class LayerReport:
    """One layer's values. Each range lies within the one before it.

    `found` covers the widest input that the search found and the given inputs; it is None without a search.
    `observed` is None without inputs; `zero_share` and `weights` for a layer without weights; and `cost` for a layer
    on the narrower branch of an add.
    """

    name: str
    kind: str
    shape: Shape
    interval: Range  # proven by plain interval arithmetic
    proven: Range
    found: Range | None
    observed: Range | None
    zero_share: float | None
    weights: Histogram | None = field(default=None, repr=False)
    cost: WidthCost | None = None


@dataclass(frozen=True)
class Report:
    """The input, then every layer in order. Widths are those of the logits, and count the sign bit.

    In a network with staircases or max pools the logits' width sets no cost, and `tables` has the widths that do.
    """

    layers: tuple[LayerReport, ...]
    widest_input: NDArray[np.int64] | None = field(default=None, repr=False, compare=False)
    """A batch of one valid input with a logit of `found_bits`, or None without a search."""
    tables: tuple[Table, ...] = ()
    """The accumulator and the table of each staircase and max pool."""
    obstacles: Mapping[str, str] = field(default_factory=dict, hash=False)
    """The cause and the remedy for each layer that tables cannot make exact."""

    @property
    def table_calls(self) -> int:
        """The table calls for one input, without those of accumulators that no table takes."""
        return sum(table.calls for table in self.tables)

    @property
    def interval_bits(self) -> int:
        """The width that plain interval arithmetic proves."""
        return self.layers[-1].interval.bits

    @property
    def proven_bits(self) -> int:
        """The final integer width: no valid input gives a wider logit."""
        return self.layers[-1].proven.bits

    @property
    def found_bits(self) -> int | None:
        """The widest logit that the search reached, or None without a search."""
        found = self.layers[-1].found
        return None if found is None else found.bits

    @property
    def observed_bits(self) -> int | None:
        """The widest logit on the given inputs, or None without any."""
        observed = self.layers[-1].observed
        return None if observed is None else observed.bits

    @property
    def costliest(self) -> LayerReport:
        """The layer that the most bits of the proven width come from. It may be the input."""
        return max(self.layers, key=lambda layer: -math.inf if layer.cost is None else layer.cost.bits)


def analyze(net: Network, x: ArrayLike | None = None, search: bool = False) -> Report:
    """Prove the range of every layer, and measure it on the integer inputs `x` if there are any.

    With `search`, also look for the valid input that gives the widest logit.
    """
    if not isinstance(exact_only(net), Network):
        raise InputError(f"analyze() takes an integer network, not a {type(net).__name__}; see from_torch() and load()")
    observed = {} if x is None else _measure(net, net.input.check(x), {})
    widest = widest_input(net, x) if search else None
    found = {} if widest is None else _measure(net, widest, observed)

    layers = {node.name: node.layer for node in net.nodes}
    proven = {name: intervals.range for name, intervals in net.tight_intervals.items()}
    costs, reports = width_costs(net.nodes, proven), []
    for name, shape in net.shapes.items():
        layer = layers.get(name)
        weight = layer.weight if isinstance(layer, Conv | Dense) else None
        reports.append(
            LayerReport(
                name=name,
                kind=INPUT if layer is None else layer.kind,
                shape=shape,
                interval=net.intervals[name].range,
                proven=proven[name],
                found=found.get(name),
                observed=observed.get(name),
                zero_share=None if weight is None else float(np.mean(weight == 0)),
                weights=None if weight is None else Histogram.of(weight),
                cost=costs.get(name),
            )
        )
    return Report(tuple(reports), widest, tuple(tables(net)), obstacles(net))


def _measure(net: Network, x: NDArray[np.int64], before: dict[str, Range]) -> dict[str, Range]:
    """The ranges `before`, widened to hold every layer's values on the batch `x`."""
    ranges = dict(before)
    for name, values in activations(net.nodes, net.shapes, x):
        low, high = wide.extremes(values)
        seen = ranges.get(name, Range(low, high))
        ranges[name] = Range(min(low, seen.low), max(high, seen.high))
    return ranges
