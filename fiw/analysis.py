"""The width report: what each layer can reach, and what it does reach on given inputs."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from fiw import wide
from fiw.bounds import Range
from fiw.checks import Shape
from fiw.errors import InputError
from fiw.evaluate import activations
from fiw.graph import INPUT
from fiw.layers import Conv, Dense
from fiw.network import Network


@dataclass(frozen=True)
class LayerReport:
    """One layer's values. `observed` is None without inputs; `zero_share` is None for a layer without weights."""

    name: str
    kind: str
    shape: Shape
    proven: Range
    observed: Range | None
    zero_share: float | None


@dataclass(frozen=True)
class Report:
    """The input, then every layer in order."""

    layers: tuple[LayerReport, ...]

    @property
    def proven_bits(self) -> int:
        """The final integer width: no valid input gives a wider logit. Counts the sign bit."""
        return self.layers[-1].proven.bits

    @property
    def observed_bits(self) -> int | None:
        """The widest logit on the given inputs, or None without any. Counts the sign bit."""
        observed = self.layers[-1].observed
        return None if observed is None else observed.bits


def analyze(net: Network, x: ArrayLike | None = None) -> Report:
    """Prove the range of every layer, and measure it on the integer inputs `x` if there are any."""
    if not isinstance(net, Network):
        raise InputError(f"analyze() takes an integer network, not a {type(net).__name__}; see from_torch() and load()")
    proven = {name: intervals.range for name, intervals in net.intervals.items()}
    observed: dict[str, Range] = {}
    if x is not None:
        for name, values in activations(net.nodes, net.shapes, net.input.check(x)):
            low, high = wide.extremes(values)
            seen = observed.get(name, Range(low, high))
            observed[name] = Range(min(low, seen.low), max(high, seen.high))

    layers = [LayerReport(INPUT, INPUT, net.input.shape, proven[INPUT], observed.get(INPUT), None)]
    for node in net.nodes:
        name, layer = node.name, node.layer
        zero_share = float(np.mean(layer.weight == 0)) if isinstance(layer, Conv | Dense) else None
        layers.append(LayerReport(name, layer.kind, net.shapes[name], proven[name], observed.get(name), zero_share))
    return Report(tuple(layers))
