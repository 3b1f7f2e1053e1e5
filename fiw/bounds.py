"""Proven bounds on every value of a network, by interval arithmetic on exact integers."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import assert_never

import numpy as np
from numpy.typing import NDArray

from fewbits_base.arrays import Shape, signed_bits
from fewbits_base.errors import WidthError
from fiw import wide
from fiw.evaluate import multiply
from fiw.graph import Node, walk
from fiw.layers import Add, Concat, Linear, MaxPool, Reshape, Square, Staircase

MAX_WIDTH_BITS = 8192


@dataclass(frozen=True)
class Range:
    """The integers from `low` to `high`, both included."""

    low: int
    high: int

    @property
    def bits(self) -> int:
        """The width that holds them, sign bit included."""
        return signed_bits(self.low, self.high)


@dataclass(frozen=True, eq=False)
class Intervals:
    """For each value of a tensor, Python ints that it never leaves."""

    low: NDArray[np.object_]
    high: NDArray[np.object_]

    @property
    def range(self) -> Range:
        """The range of the tensor as a whole."""
        return Range(self.low.min(), self.high.max())


def prove(nodes: Sequence[Node], input_shape: Shape, input_range: tuple[int, int]) -> dict[str, Intervals]:
    """Intervals for the input and for each node that hold for every input within `input_range`."""
    start = Intervals(*(np.full(input_shape, end, dtype=object) for end in input_range))
    return dict(walk(nodes, start, propagate))


def propagate(node: Node, *inputs: Intervals) -> Intervals:
    """The intervals of one node, given those of its inputs."""
    layer, x = node.layer, inputs[0]
    match layer:
        case Linear():
            result = _bound_linear(layer, x)
        case Staircase():
            result = _bound_staircase(layer, x)
        case MaxPool():
            result = Intervals(*(layer.greatest(end[..., None])[..., 0] for end in (x.low, x.high)))
        case Concat():
            result = Intervals(
                np.concatenate([each.low for each in inputs]), np.concatenate([each.high for each in inputs])
            )
        case Square():
            nearest = np.maximum(np.maximum(x.low, -x.high), 0)  # the distance from zero to the interval
            result = Intervals(nearest**2, np.maximum(-x.low, x.high) ** 2)
        case Add():
            result = Intervals(x.low + inputs[1].low, x.high + inputs[1].high)
        case Reshape():
            result = Intervals(x.low.reshape(layer.shape), x.high.reshape(layer.shape))
        case _:
            assert_never(layer)
    if (bits := result.range.bits) > MAX_WIDTH_BITS:
        raise WidthError(
            f"{node.name}: the network is too deep: values here can be {bits:,} bits wide and the limit is "
            f"{MAX_WIDTH_BITS:,}; each square doubles the width, so remove a square at or before this layer"
        )
    return result


def _bound_linear(layer: Linear, x: Intervals) -> Intervals:
    """W x lies within W (high + low) / 2 -+ |W| (high - low) / 2, and reaches both ends."""

    def times(matrix: NDArray[np.int64], values: NDArray[np.object_]) -> NDArray[np.object_]:
        return wide.to_ints(multiply(layer, matrix, wide.from_ints(values[..., None])))[..., 0]

    middle, spread = times(layer.matrix, x.high + x.low), times(np.abs(layer.matrix), x.high - x.low)
    bias = layer.bias.reshape(-1, *[1] * (middle.ndim - 1))
    return Intervals((middle - spread) // 2 + bias, (middle + spread) // 2 + bias)


def _bound_staircase(layer: Staircase, x: Intervals) -> Intervals:
    """The least and the greatest of the levels that each interval covers. Levels need not rise."""
    first, last = layer.reached(x.low), layer.reached(x.high)
    low, high = np.empty((2, *first.shape), dtype=object)
    for channel, (thresholds, levels) in enumerate(zip(layer.thresholds, layer.levels, strict=True)):
        occurs = np.concatenate([[True], np.diff(thresholds) > 0, [True]])  # none lies between equal thresholds
        ends, which = np.unique([first[channel], last[channel] + 1], axis=1, return_inverse=True)
        covered = [levels[start:stop][occurs[start:stop]] for start, stop in ends.T]
        low[channel], high[channel] = np.array([(each.min(), each.max()) for each in covered])[which].T.astype(object)
    return Intervals(low.reshape(x.low.shape), high.reshape(x.low.shape))
