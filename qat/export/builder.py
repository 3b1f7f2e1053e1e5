"""Put an integer graph together, node by node."""

import math
from collections.abc import Iterable
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from fewbits_base.arrays import Shape
from fewbits_base.errors import WidthError
from fiw.graph import INPUT, Node, unused
from fiw.layers import MAX_FAN_IN, MAX_WEIGHT, Conv, Dense, KnownLayer, Reshape, Staircase, SumPool
from fiw.real.channels import by_channel

Exact = NDArray[np.object_]
"""Python ints or Fractions, one for each channel."""


def fits(weight: NDArray[np.int64], multipliers: Exact) -> bool:
    """Whether the weights can be multiplied by any of the multipliers."""
    return bool(max(1, int(np.abs(weight).max())) * np.abs(multipliers).max() <= MAX_WEIGHT)


class Builder:
    """A growing integer graph. The layers that it adds of its own take none of the `reserved` names."""

    def __init__(self, input_shape: Shape, reserved: Iterable[str]) -> None:
        self.shapes = {INPUT: input_shape}
        self._nodes: dict[str, Node] = {}
        self._reserved = set(reserved)

    def add(self, name: str, layer: KnownLayer, *inputs: str) -> str:
        """Append a node, and return its name."""
        self._nodes[name] = node = Node(name, layer, inputs)
        self.shapes[name] = node.output_shape(*(self.shapes[source] for source in inputs))
        return name

    def name_after(self, source: str, role: str) -> str:
        """A new name for a node that serves `source`."""
        return unused(f"{source}.{role}", self._reserved | self._nodes.keys())

    def rescale(self, name: str, multipliers: Exact, addends: Exact, *, in_place: bool) -> str:
        """The name of a node that gives multipliers * x + addends per channel, where node `name` gives x.

        With `in_place`, nothing else needs x, so a linear layer or a staircase that gives it is changed and none
        is added.
        """
        if (multipliers == 1).all() and not addends.any():
            return name
        layer = self._nodes[name].layer if in_place and name != INPUT else None
        if isinstance(layer, SumPool):
            ones = np.ones((len(multipliers), 1, *layer.kernel), dtype=np.int64)
            layer = Conv(ones, stride=layer.stride, padding=layer.padding, groups=len(ones))
        if isinstance(layer, Conv | Dense) and fits(layer.weight, multipliers):
            weight = layer.weight * by_channel(multipliers.astype(np.int64), layer.weight.ndim)
            changed = replace(layer, weight=weight, bias=layer.bias * multipliers + addends)
            return self.add(name, changed, *self._nodes[name].inputs)
        if isinstance(layer, Staircase) and fits(layer.levels, np.abs(multipliers) + np.abs(addends)):
            levels = layer.levels * by_channel(multipliers, 2) + by_channel(addends, 2)
            return self.add(name, replace(layer, levels=levels), *self._nodes[name].inputs)
        while np.abs(multipliers).max() > MAX_WEIGHT:
            if (factor := _weight_sized_factor(math.gcd(*multipliers))) == 1:
                raise WidthError(f"{name}: its channels' scales lie more than 2^53 apart; bring them closer together")
            name = self._diagonal(name, np.full(len(addends), factor, dtype=object), addends * 0)
            multipliers = multipliers // factor
        return self._diagonal(name, multipliers, addends)

    def finish(self) -> tuple[Node, ...]:
        """The nodes. A graph with none gets one that copies the input."""
        if not self._nodes:
            self._append(INPUT, "copy", Reshape(self.shapes[INPUT]))
        return tuple(self._nodes.values())

    def _diagonal(self, name: str, multipliers: Exact, addends: Exact) -> str:
        shape = self.shapes[name]
        layer = Conv(by_channel(multipliers, 4), addends, groups=shape[0])
        if len(shape) == 3:
            return self._append(name, "align", layer)
        image = self._append(name, "image", Reshape((shape[0], 1, math.prod(shape[1:]))))
        return self._append(self._append(image, "align", layer), "back", Reshape(shape))

    def _append(self, source: str, role: str, layer: KnownLayer) -> str:
        return self.add(self.name_after(source, role), layer, source)


def _weight_sized_factor(number: int) -> int:
    """A large divisor of `number` that a weight can hold. Scales come from powers of two and from pools' sizes."""
    factor = 1
    for divisor in range(2, MAX_FAN_IN + 1):
        if factor * divisor > min(number, MAX_WEIGHT):
            break
        while number % (factor * divisor) == 0 and factor * divisor <= MAX_WEIGHT:
            factor *= divisor
    return factor
