"""The table calls that a network's staircases cost under encryption, and what stands in the way of any.

A call evaluates one function for each channel on a ciphertext full of integers, as a series of some degree. The number
of calls sets a deep network's time, far more than its bits do. docs/staircases.md has the method.
"""

import math
from dataclasses import dataclass
from typing import Literal, assert_never

import numpy as np
from numpy.typing import NDArray

from fewbits_base.errors import NetworkError
from fiw.accumulators import Accumulator, accumulators
from fiw.graph import Node, walk
from fiw.layers import Add, Concat, Linear, MaxPool, Reshape, Square, Staircase
from fiw.network import Network

PLAIN_VALUES, GATED_VALUES = 2**15, 2**14
"""The values of one call. A gate takes two slots for each."""

MAX_PLAIN_BITS, MAX_GATED_BITS, MAX_DIGIT_BITS = 11, 16, 22
MAX_ERROR = 2.0**-5
"""The most that a sum may be off its integer, where a table or the client reads it."""

_LEAST_DEGREE, _GATED_DEGREES = 32, (128, 256, 512, 1024)
_GUARD = 4.9  # a gate of degree d on a period p needs this many times p / d integers for its two edges
_TABLE_ERROR = 2.0**-19.5 / 15  # the deviation of a table's output, for each unit of its height
_TAIL = 20  # deviations: a table's errors have heavy tails

Deviations = NDArray[np.float64]


@dataclass(frozen=True)
class Table:
    """How one accumulator is looked up. `kind` is None where no table takes it.

    A plain table has a term for each integer of the range. A gated one has a term for each integer of the span, and a
    smooth gate for the rest. Digits split the accumulator in two, and take three calls in place of one.
    """

    accumulator: Accumulator
    kind: Literal["plain", "gated", "digits"] | None
    degree: int
    calls: int
    error: float  # the most that the accumulator is expected to be off its integer

    @property
    def fill(self) -> float:
        """The share of its calls' slots that hold a value."""
        room = {"plain": PLAIN_VALUES, "gated": GATED_VALUES, "digits": GATED_VALUES / 3, None: 0}[self.kind]
        return sum(self.accumulator.rounds) / (self.calls * room) if self.calls else 0.0


def max_span(bits: int, degree: int = _GATED_DEGREES[-1]) -> int:
    """The widest span that a gated table takes, on an accumulator of `bits` bits.

    >>> max_span(15), max_span(16), max_span(13, degree=256)
    (867, 710, 99)
    """
    return math.floor(degree - _GUARD * (1 << bits) / degree)


def tables(net: Network) -> list[Table]:
    """The cheapest table for each staircase and max pool."""
    found = accumulators(net)
    errors = _errors(net, found) if found else {}
    sources = {node.name: node.inputs[0] for node in net.nodes}
    return [_cheapest(each, errors[sources[each.name]] * (2 if each.kind == "max_pool" else 1)) for each in found]


def obstacles(net: Network) -> dict[str, str]:
    """The layers that cannot be made exact under encryption, each with the cause and the remedy."""
    causes = {table.accumulator.name: _obstacle(table) for table in tables(net)}
    return {name: cause for name, cause in causes.items() if cause}


def check_tables(net: Network) -> None:
    """Raise one error that names every such layer."""
    if found := obstacles(net):
        lines = "".join(f"\n  {name}: {cause}" for name, cause in found.items())
        raise NetworkError(f"{len(found)} layer(s) cannot be made exact under encryption:{lines}")


def _cheapest(accumulator: Accumulator, error: float) -> Table:
    def calls(values_each: int) -> int:
        return sum(math.ceil(values / values_each) for values in accumulator.rounds)

    if accumulator.bits <= MAX_PLAIN_BITS:
        return Table(accumulator, "plain", max(2**accumulator.bits, _LEAST_DEGREE), calls(PLAIN_VALUES), error)
    for degree in _GATED_DEGREES:
        if accumulator.span <= _gated_span(accumulator, degree):
            return Table(accumulator, "gated", degree, calls(GATED_VALUES), error)
    if accumulator.bits <= MAX_DIGIT_BITS and not _crowded(accumulator):
        return Table(accumulator, "digits", 2**MAX_PLAIN_BITS, 3 * calls(GATED_VALUES), error)
    return Table(accumulator, None, 0, 0, error)


def _gated_span(accumulator: Accumulator, degree: int) -> int:
    """The span that a gate leaves, or -1 where there is none. Its period must hold the range and both edges."""
    periods = range(accumulator.bits, MAX_GATED_BITS + 1)
    roomy = [bits for bits in periods if accumulator.extent + 2 + _GUARD * 2**bits / degree <= 2**bits]
    return max_span(roomy[0], degree) if roomy else -1


def _crowded(accumulator: Accumulator) -> list[int]:
    """The channels that no gate takes, and in which two thresholds can have the same high digit."""
    span, low_digit = _gated_span(accumulator, _GATED_DEGREES[-1]), 2 ** (accumulator.bits - MAX_PLAIN_BITS)
    channels = enumerate(accumulator.channels)
    return [index for index, each in channels if each.span > span and (each.gap or low_digit) < low_digit]


def _obstacle(table: Table) -> str | None:
    accumulator = table.accumulator
    if table.kind is None and accumulator.bits > MAX_DIGIT_BITS:
        cause = f"its accumulator has {accumulator.bits} bits and a table takes {MAX_DIGIT_BITS}"
        return f"{cause}; {_narrow_by(accumulator.bits - MAX_DIGIT_BITS)}"
    if table.kind is None:
        worst = max(_crowded(accumulator), key=lambda index: accumulator.channels[index].span)
        gap = accumulator.channels[worst].gap or 1
        return (
            f"the thresholds of channel {worst} span {accumulator.channels[worst].span:,} integers of a "
            f"{accumulator.bits}-bit accumulator, too many for one table, and lie as close as {gap}, too close for "
            f"digits; give this activation {accumulator.bits - MAX_PLAIN_BITS - gap.bit_length() + 1} bit(s) fewer"
        )
    if table.error > MAX_ERROR:
        return (
            f"the errors of the tables before it can add up to {table.error:.2g}, and {MAX_ERROR:.2g} is allowed; "
            + _narrow_by(math.ceil(math.log2(table.error / MAX_ERROR)))
        )
    return None


def _narrow_by(bits: int) -> str:
    return f"take {bits} bit(s) or more off the weights or the activations before it"


def _errors(net: Network, found: list[Accumulator]) -> dict[str, float]:
    """How far each node's values may be off their integers, by a model of the deviation of each value."""
    heights = {each.name: each.height for each in found}

    def deviations(node: Node, *inputs: Deviations) -> Deviations:
        layer, x, shape = node.layer, inputs[0], (*net.shapes[node.name], 1)
        match layer:
            case Linear():
                variances: Deviations = layer.matrix.astype(np.float64) ** 2 @ layer.patches(x**2)
                return np.sqrt(variances).reshape(shape)
            case Staircase():  # a table cleans the error of its input away
                return np.full(shape, _TABLE_ERROR * heights[node.name])
            case MaxPool():
                rounds = math.ceil(math.log2(math.prod(layer.kernel)))
                variances = layer.greatest(x**2) + rounds * (_TABLE_ERROR * heights[node.name]) ** 2
                return np.sqrt(variances)
            case Concat():
                return np.concatenate(inputs)
            case Square():
                proven = net.tight_intervals[node.inputs[0]].range
                return 2.0 * min(max(-proven.low, proven.high), 2**200) * x
            case Add():  # the two branches may share their errors
                return x + inputs[1]
            case Reshape():
                return x.reshape(shape)
            case _:
                assert_never(layer)

    with np.errstate(over="ignore"):
        values = walk(net.nodes, np.zeros((*net.input.shape, 1)), deviations)
        return {name: _TAIL * min(float(each.max()), 2.0**200) for name, each in values}
